use std::{process::ExitCode, time::Instant};

use anyhow::Result;
use clap::Parser;
use ebb_gc::Task;
use lifecycle::Environment;
use protocol::Period;
use worker::{Worker, process};

/// Finishes what dead workers left, asks for destroys that are due, and removes what is old.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The pause between passes
    #[arg(long, env = "EBB_GC_INTERVAL", value_name = "DURATION", default_value = "1m")]
    gc_interval: Period,
    #[command(flatten)]
    gc: ebb_gc::Settings,
    #[command(flatten)]
    worker: worker::Settings,
}

fn main() -> ExitCode {
    let Arguments { gc_interval, gc, worker } = process::parse();
    process::run(async {
        // Like every worker, it also removes this installation's dead containers and their volumes.
        let worker = Worker::connect(None, worker).await?;
        worker.serve(repeat(&worker, &gc, gc_interval)).await
    })
}

async fn repeat(worker: &Worker, gc: &ebb_gc::Settings, interval: Period) -> Result<()> {
    let mut next_sweep = Instant::now();
    loop {
        let is_sweep = Instant::now() >= next_sweep;
        if is_sweep {
            next_sweep = Instant::now() + gc.object_grace() / 24;
        }
        log_failure(pass(worker, gc, is_sweep).await, "a pass");
        tokio::time::sleep(interval.0).await;
    }
}

async fn pass(worker: &Worker, gc: &ebb_gc::Settings, is_sweep: bool) -> Result<()> {
    let (environments, unreadable) = worker.store.environments().await?;
    for error in unreadable {
        log_failure(Err(error.into()), "reading a record");
    }
    for environment in &environments {
        log_failure(finish_leftovers(worker, environment).await, environment.name.as_str());
    }
    carry_out(worker, gc.chores(&environments)).await;
    carry_out(worker, gc.old_messages(&worker.store).await?).await;
    if is_sweep {
        carry_out(worker, gc.unused(&worker.store, &environments).await?).await;
    }
    Ok(())
}

async fn finish_leftovers(worker: &Worker, environment: &Environment) -> Result<()> {
    if !environment.outbox.is_empty() {
        worker.store.flush(&environment.name).await?;
    }
    worker.look_after(environment).await
}

/// One that fails never holds up the rest.
async fn carry_out(worker: &Worker, tasks: Vec<Task>) {
    for task in tasks {
        if let Some(environment) = &task.environment {
            tracing::info!(%environment, reason = task.reason, "{}", task.action);
        }
        log_failure(task.carry_out(&worker.store).await, task.action);
    }
}

fn log_failure(outcome: Result<()>, what: &str) {
    if let Err(error) = outcome {
        tracing::error!(error = format!("{error:#}"), "{what} failed");
    }
}
