use std::process::ExitCode;

use clap::Parser;
use ebb_server::{Settings, listen, serve};
use store::BrokerSettings;
use worker::process;

/// Serves managed state, the HTTP API, the dashboard and webhooks. It keeps nothing itself, so any
/// number can run.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    broker: BrokerSettings,
}

fn main() -> ExitCode {
    let Arguments { settings, broker } = process::parse();
    process::run(async {
        serve(listen(settings.listen).await?, settings, broker, process::termination()?).await
    })
}
