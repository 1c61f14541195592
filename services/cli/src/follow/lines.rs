//! A run's log with each line once, though two workers may have stored the same ones.

use std::collections::HashMap;

use anyhow::Result;
use protocol::{EnvironmentName, RunId, StackName, log::LogBatch};
use store::{Store, Tail};

pub struct LogReader {
    batches: Tail<LogBatch>,
    /// Lines read, by step and attempt.
    read: HashMap<(u64, u32), u64>,
}

impl LogReader {
    pub fn new(
        store: &Store,
        environment: &EnvironmentName,
        run: RunId,
        stack: Option<&StackName>,
    ) -> Self {
        Self { batches: store.logs(environment, run, stack), read: HashMap::new() }
    }

    /// None once it has caught up.
    pub async fn next(&mut self) -> Result<Option<LogBatch>> {
        let Some(mut batch) = self.batches.next().await? else { return Ok(None) };
        let read = self.read.entry((batch.step_id, batch.attempt)).or_default();
        let end = batch.offset + batch.lines.len() as u64;
        let repeated = (*read).clamp(batch.offset, end) - batch.offset;
        batch.lines.drain(..repeated as usize);
        *read = end.max(*read);
        Ok(Some(batch))
    }
}
