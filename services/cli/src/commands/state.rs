//! `ebb state`.

use std::{collections::BTreeSet, io::Read, path::PathBuf};

use anyhow::{Context, Result, ensure};
use lifecycle::{Environment, Input, Writer};
use protocol::{Timestamp, limits};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Session, environment, shown_outputs};
use crate::{arguments::StackTarget, print};

impl Session {
    pub(super) async fn pull_state(
        &self,
        StackTarget { target, stack }: StackTarget,
        version: Option<u64>,
    ) -> Result<()> {
        let (store, name) = (self.connect().await?, &target.environment);
        let state = if let Some(version) = version {
            let found = store
                .state_versions(name, &stack)
                .await?
                .into_iter()
                .find(|kept| kept.version == version);
            found
                .with_context(|| format!("stack {stack} of {name} has no version {version}"))?
                .state
        } else {
            let environment = environment(&store, name).await?;
            let stored = environment.stacks.get(&stack);
            ensure!(
                stored.is_none_or(|stored| stored.backend().is_none()),
                "{stack} keeps its state in its own backend"
            );
            let state = stored.map(|stored| &stored.state).or(environment.abandoned.get(&stack));
            state
                .cloned()
                .flatten()
                .with_context(|| format!("{name} has no state for a stack {stack}"))?
        };
        // Nothing is printed before the hash has been checked.
        let copy = NamedTempFile::new()?;
        store.get_file(&state.file, copy.path()).await?;
        std::io::copy(&mut copy.reopen()?, &mut std::io::stdout())?;
        Ok(())
    }

    pub(super) async fn push_state(
        &self,
        StackTarget { target, stack }: StackTarget,
        file: Option<PathBuf>,
        force: bool,
    ) -> Result<()> {
        let input: Box<dyn Read> = match file.filter(|path| path.as_os_str() != "-") {
            Some(path) => Box::new(
                std::fs::File::open(&path)
                    .with_context(|| format!("cannot open {}", path.display()))?,
            ),
            None => Box::new(std::io::stdin()),
        };
        let mut copy = NamedTempFile::new()?;
        let length = std::io::copy(&mut input.take(limits::STATE + 1), &mut copy)?;
        ensure!(length <= limits::STATE, "the state is over the limit of 256 MiB");
        let file = worker::state::read(copy.path()).await?;

        let (store, name) = (self.connect().await?, &target.environment);
        let before = store
            .environment(name)
            .await?
            .unwrap_or_else(|| Environment::new(name.clone(), Timestamp::now()));
        before.check_push(&stack)?;
        let current = before.stacks.get(&stack).and_then(|stored| stored.state.as_ref());
        ensure!(
            force || current.is_none_or(|current| current.lineage == file.lineage || current.resources == 0),
            "this state has another lineage than that of {stack}, whose resources it would drop\n  hint: pass --force if that is meant"
        );

        let (state, ids) = (worker::state::put(&store, copy.path(), &file).await?, file.ids());
        // An output can be withheld for a secret in it that only its step was told of.
        let (mut outputs, shown) = (
            file.outputs,
            shown_outputs(&store, &before).await?.remove(&stack).unwrap_or_default(),
        );
        for (name, output) in &mut outputs {
            output.sensitive |= shown.get(name).is_some_and(|shown| shown.sensitive);
        }
        let writer =
            Writer::Push(worker::outputs::put(&store, outputs, &BTreeSet::new(), None).await?);
        let after = store
            .decide(
                name,
                Input::SaveState { stack: stack.clone(), writer, state: state.clone(), ids },
            )
            .await?;
        ensure!(
            after.stacks.get(&stack).is_some_and(|stored| stored.state.as_ref() == Some(&state)),
            "a run began meanwhile; nothing was pushed"
        );
        print::note(format!(
            "{stack} of {name} now holds {}",
            print::count(state.resources, "resource")
        ));
        Ok(())
    }

    pub(super) async fn state_history(
        &self,
        StackTarget { target, stack }: StackTarget,
    ) -> Result<()> {
        let store = self.connect().await?;
        environment(&store, &target.environment).await?;
        let versions = store.state_versions(&target.environment, &stack).await?;
        if self.json {
            let entry = |kept: &lifecycle::StateVersion| {
                let lifecycle::State { serial, lineage, resources, .. } = &kept.state;
                json!({"version": kept.version, "saved_at": kept.saved_at, "saved_by": kept.saved_by,
                       "serial": serial, "lineage": lineage, "resources": resources})
            };
            return print::json(&versions.iter().map(entry).collect::<Vec<_>>());
        }
        let mut rows =
            vec![["VERSION", "SAVED", "BY", "SERIAL", "RESOURCES"].map(String::from).to_vec()];
        for kept in versions {
            let (serial, resources) =
                (kept.state.serial.to_string(), kept.state.resources.to_string());
            rows.push(vec![
                kept.version.to_string(),
                kept.saved_at.to_string(),
                kept.saved_by,
                serial,
                resources,
            ]);
        }
        print::data(print::table(&rows))
    }
}
