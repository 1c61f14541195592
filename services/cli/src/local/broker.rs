//! The local stack's NATS server: the one on the PATH, or else a container.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result};
use runner::{Container, Runner};
use tokio::process::{Child, Command};

use super::{Address, Home, daemon::first_present};

const IMAGES: [&str; 2] = ["ebb-nats:local", "nats:2.12-alpine"];
const NAME: &str = "broker";

pub enum Broker {
    Process(Child),
    Container(Container),
}

/// Paths are relative to the stack's folder, so that none has to be quoted.
fn configuration(Address { broker_port, password, .. }: &Address) -> String {
    format!(
        "listen: \"127.0.0.1:{broker_port}\"\nlog_file: \"{NAME}.log\"\npid_file: \"{NAME}.pid\"\n\
         authorization {{ user: ebb, password: \"{password}\" }}\n\
         jetstream {{ store_dir: \"store\", sync_interval: always }}\n"
    )
}

impl Broker {
    /// A stack that was killed leaves its broker behind, and two on one store would ruin it.
    pub async fn end_orphan(home: &Home, runner: &Runner) -> Result<()> {
        if let Some(container) = runner.find(NAME).await? {
            Self::Container(container).stop(home).await?;
        }
        home.end_holder(NAME).await
    }

    pub async fn start(home: &Home, runner: &Runner, address: &Address) -> Result<Self> {
        let arguments = ["nats-server", "--config", "broker.conf"];
        fs::write(home.folder.join(arguments[2]), configuration(address))?;
        // As its standard input, the lock is held for as long as the server lives.
        let lock = home.lock_file(NAME)?;
        lock.lock()?;
        match Command::new(arguments[0])
            .args(&arguments[1..])
            .current_dir(&home.folder)
            .stdin(lock)
            .process_group(0)
            .spawn()
        {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let image = runner
                    .pin(first_present(runner, IMAGES).await)
                    .await
                    .context("there is no nats-server on the PATH")?;
                Ok(Self::Container(
                    runner.start_service(NAME, image, &arguments, &home.folder).await?,
                ))
            }
            spawned => Ok(Self::Process(spawned.context("cannot run nats-server")?)),
        }
    }

    pub async fn exit(&mut self) {
        match self {
            Self::Process(child) => drop(child.wait().await),
            Self::Container(container) => drop(container.wait().await),
        }
    }

    pub async fn stop(self, home: &Home) -> Result<()> {
        match self {
            Self::Process(_) => home.end_holder(NAME).await,
            Self::Container(container) => {
                container.interrupt().await?;
                container.wait().await?;
                Ok(container.remove().await?)
            }
        }
    }
}
