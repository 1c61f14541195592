//! `ebb logs`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Session, environment};
use crate::{
    arguments::Logs,
    follow::{LogReader, Pause, patient},
    print,
};

impl Session {
    pub(super) async fn logs(&self, Logs { target, stack, run, follow }: Logs) -> Result<()> {
        let (store, name) = (self.connect().await?, &target.environment);
        let record = environment(&store, name).await?;
        let run = run
            .or(record.describe().run.map(|report| report.run))
            .with_context(|| format!("{name} has had no run"))?;
        ensure!(
            record.recalls(run) || store.past_request(name, run).await?.is_some(),
            "{name} has no run {run} in its history"
        );

        let store = if follow { patient(store) } else { store };
        let (mut reader, mut pause, mut is_empty) =
            (LogReader::new(&store, name, run, stack.as_ref()), Pause::default(), true);
        loop {
            // A step's log is stored before its result, so what is read after the end is whole.
            let is_over = !follow
                || !store.environment(name).await?.is_some_and(|record| record.has_run(run));
            while let Some(batch) = reader.next().await? {
                let origin = batch.stack.as_ref().map_or("source", |stack| stack.as_str());
                let line = |line: &String| match self.json {
                    true => format!(
                        "{}\n",
                        json!({"run": run, "stack": batch.stack, "step": batch.step, "line": line})
                    ),
                    false => print::inert(&format!("{origin} {} | {line}\n", batch.step)),
                };
                if !print::while_read(batch.lines.iter().map(line).collect::<String>().as_bytes())?
                {
                    return Ok(());
                }
                (pause, is_empty) = (Pause::default(), false);
            }
            if is_over {
                if is_empty {
                    print::note(format!(
                        "run {run} has no such log; `ebb history {name}` lists the others"
                    ));
                }
                return Ok(());
            }
            pause.wait().await;
        }
    }
}
