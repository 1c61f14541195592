//! `ebb local`.

use anyhow::{Result, ensure};
use protocol::status::{EnvironmentStatus, Status};
use serde_json::json;

use super::Session;
use crate::{arguments::Local, connection::through_broker, local::Home, print};

impl Session {
    pub(super) async fn local(&self, command: Local) -> Result<()> {
        let home = Home::find()?;
        match (command, home.running()?) {
            (Local::Start, _) => drop(home.start().await?),
            (Local::Stop, running) if home.exists() => {
                // With the broker gone, nothing can be at work.
                if let Some(running) = running
                    && let Ok(client) = through_broker(&running.broker()).await
                {
                    check_idle(&client.get::<Vec<_>>("/environments").await?)?;
                }
                home.stop().await?;
            }
            _ => {}
        }
        let url = home.running()?.map(|running| running.server_url());
        let status = json!({"running": url.is_some(), "url": url, "data": home.folder});
        print::either(self.json, &status, |_| {
            let state = if url.is_some() {
                "running"
            } else if home.exists() {
                "stopped"
            } else {
                "not created"
            };
            let rows = [
                ("local stack", Some(state.into())),
                ("dashboard", url.clone()),
                ("sign in", url.map(|_| "ebb token create me --role admin".into())),
                ("data", Some(home.folder.display().to_string())),
            ];
            render::table(&Vec::from_iter(
                rows.into_iter().filter_map(|(name, value)| Some(vec![name.into(), value?])),
            ))
        })
    }
}

fn check_idle(environments: &[EnvironmentStatus]) -> Result<()> {
    for EnvironmentStatus { environment, status, .. } in environments {
        let is_busy = matches!(status, Status::Deploying | Status::Cancelling | Status::Destroying);
        ensure!(
            !is_busy,
            "{environment} is {status}\n  hint: wait for it, or run `ebb cancel {environment}`"
        );
    }
    Ok(())
}
