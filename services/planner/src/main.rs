use std::process::ExitCode;

use clap::Parser;
use worker::{Role, Settings};

/// Takes up, plan and drift requests, and runs fetches, plans and their hooks.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

fn main() -> ExitCode {
    worker::main(Role::Planner, worker::process::parse::<Arguments>().settings)
}
