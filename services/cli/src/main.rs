mod arguments;
mod commands;
mod exit;
mod follow;
mod print;
mod render;

use std::process::ExitCode;

use exit::Exit;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let exit = commands::run(worker::process::parse()).await.unwrap_or_else(|error| {
        print::note(format!("error: {error:#}"));
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}
