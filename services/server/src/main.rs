mod backend;

use std::{net::SocketAddr, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, extract::State, http::StatusCode, routing::get};
use clap::Parser;
use futures_util::FutureExt;
use store::{BrokerSettings, Patience, Store};
use tokio::net::TcpListener;
use worker::process;

/// How long saves in progress may take after SIGTERM. The engine sends one that fails again.
const DRAIN: Duration = Duration::from_secs(5);

/// Serves managed state to steps. It keeps nothing itself, so any number can run.
#[derive(Parser)]
#[command(version)]
struct Settings {
    /// The address to listen on
    #[arg(long, env = "EBB_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    #[command(flatten)]
    broker: BrokerSettings,
}

fn main() -> ExitCode {
    process::run(serve(process::parse()))
}

async fn serve(Settings { listen, broker }: Settings) -> Result<()> {
    // A save waits for the broker to come back: an error would halt the apply.
    let store = Store::connect(&broker, Patience::Forever).await?;
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/state/{environment}/{stack}", get(backend::read).post(backend::write))
        .with_state(store);

    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let termination = process::termination()?.shared();
    tracing::info!(address = %listener.local_addr()?, "ready");
    tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(termination.clone()) => Ok(served?),
        () = termination.then(|()| tokio::time::sleep(DRAIN)) => Ok(()),
    }
}

async fn health(State(store): State<Store>) -> (StatusCode, &'static str) {
    if store.is_connected() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no connection to the broker\n")
    }
}
