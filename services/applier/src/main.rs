use std::process::ExitCode;

use clap::Parser;
use worker::{Role, Settings};

/// Takes apply and cancel requests, and runs applies and their hooks.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

fn main() -> ExitCode {
    worker::main(Role::Applier, worker::process::parse::<Arguments>().settings)
}
