use std::process::ExitCode;

use clap::Parser;
use worker::{Role, Settings};

/// Takes destroy requests, waits for the cancel to be acked, and runs destroys and their hooks.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

fn main() -> ExitCode {
    worker::main(Role::Destroyer, worker::process::parse::<Arguments>().settings)
}
