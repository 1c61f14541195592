//! The commands that look after an installation.

use anyhow::{Context, Result};
use serde_json::json;

use super::Session;
use crate::print;

impl Session {
    pub(super) async fn setup(&self, replicas: Option<u8>) -> Result<()> {
        let store = store::setup(&self.broker, replicas.map(usize::from)).await?;
        let id = store.installation_id();
        print::either(self.json, &json!({"installation": id, "format": store::FORMAT}), |_| {
            format!("installation {id} is set up")
        })
    }

    pub(super) async fn gc(&self, settings: &gc::Settings, dry_run: bool) -> Result<()> {
        let store = self.connect().await?;
        let (environments, unreadable) = store.environments().await?;
        let mut tasks = settings.chores(&environments);
        tasks.extend(settings.old_messages(&store).await?);
        if unreadable.is_empty() {
            tasks.extend(settings.unused(&store, &environments).await?);
        }

        let mut problems: Vec<anyhow::Error> = unreadable.into_iter().map(Into::into).collect();
        for task in tasks.iter().filter(|_| !dry_run) {
            problems.extend(task.carry_out(&store).await.err());
        }
        if tasks.is_empty() {
            print::note("nothing is due");
        }
        let line = |task: &gc::Task| {
            let target = task
                .environment
                .as_ref()
                .map(ToString::to_string)
                .or(task.target.clone())
                .unwrap_or_default();
            format!(
                "{}{} {target}: {}\n",
                if dry_run { "would " } else { "" },
                task.action,
                task.reason
            )
        };
        print::either(self.json, &tasks, |tasks| tasks.iter().map(line).collect())?;
        problems.into_iter().next().map_or(Ok(()), Err).context("the pass is incomplete")
    }
}
