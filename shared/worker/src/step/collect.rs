//! Reading the result out of a container that has exited.

use std::{fs::File, path::Path};

use anyhow::{Context as _, Result};
use lifecycle::{Action, Attempt, Input, Outcome, Refused, Shelf, StepResult, Writer};
use protocol::{EnvironmentName, StackName, Value, report::Refusal, status::Unaccounted};
use runner::{Container, Results};
use tempfile::NamedTempFile;
use terraform::{Mask, Output, OutputMap, StateFile, files};

use super::{
    context::{Context, StackContext, Subject},
    watch::{Exit, creations},
};
use crate::{Worker, blocking};

async fn read_state(path: &Path) -> Result<StateFile> {
    let file = File::open(path)?;
    blocking(move || StateFile::read(file)).await
}

/// What a journal has and a state does not.
pub fn missing_from(state: &StateFile, mut journal: Vec<Unaccounted>) -> Vec<Unaccounted> {
    let ids = state.ids();
    journal.retain(|resource| !lifecycle::is_in_state(resource, &ids));
    journal
}

/// State leaves out an output that is null.
pub fn with_nulls(stack: &StackContext, mut outputs: OutputMap) -> OutputMap {
    for name in &stack.settings.outputs {
        outputs
            .entry(name.clone())
            .or_insert(Output { value: Some(Value::null()), sensitive: false });
    }
    outputs
}

/// None if the step succeeded.
fn failure_of(context: &Context, exit: &Exit, results: &Results) -> Option<Outcome> {
    let (step, transcript) = (context.action.name(), &exit.transcript);
    let errors =
        || transcript.errors().map_or_else(|| transcript.tail(), |errors| format!("\n{errors}"));
    let own_lock = || {
        let (id, host) = transcript.blocking_lock()?;
        Some((id.to_owned(), Attempt::parse(host.strip_prefix(&context.host_prefix)?)?))
    };
    Some(match transcript.errors() {
        // A hook that catches the interrupt and exits with 0 has still not done its work.
        _ if exit.code == 0
            && !(matches!(context.action, Action::Hook(..)) && results.was_interrupted()) =>
        {
            return None;
        }
        _ if results.has_timed_out() => {
            Outcome::Failed(format!("the {step} step passed its timeout of {}", context.timeout))
        }
        _ if results.was_interrupted() => Outcome::Interrupted,
        _ if exit.out_of_memory => Outcome::Failed(format!(
            "the {step} step ran out of memory; see EBB_STEP_MEMORY{}",
            errors()
        )),
        _ if results.file(files::OCCUPIED).is_some() => {
            let reason = "its backend already holds resources that ebb did not create; pass --adopt to take them over";
            let stack = context.log.stack.as_ref().map(StackName::as_str).unwrap_or_default();
            Outcome::Refused(Refused::new(Refusal::Unsafe, format!("stack {stack}: {reason}")))
        }
        Some(errors) if transcript.only_data_sources_failed() => Outcome::DataSourceFailed(errors),
        Some(error) => match own_lock() {
            Some((id, holder)) => Outcome::Locked { id, holder, error },
            None if transcript.summary().has_looked_up => Outcome::FailedAfterLookup(error),
            None => Outcome::Failed(error),
        },
        None if exit.code == 137 && results.workspace().is_none() => Outcome::Killed,
        None if matches!(context.action, Action::Hook(..)) => Outcome::Failed(format!(
            "the {step} hook exited with {}{}",
            exit.code,
            transcript.tail()
        )),
        None => Outcome::Failed(format!(
            "the {step} step exited with {}{}",
            exit.code,
            transcript.tail()
        )),
    })
}

impl Worker {
    pub(super) async fn collect(
        &self,
        container: &Container,
        context: &Context,
        exit: Exit,
    ) -> Result<StepResult> {
        let results = container.download("/ebb/out").await?;
        let failure = failure_of(context, &exit, &results);
        let stack = match (&context.subject, &failure) {
            (Subject::Stack(stack), _) => stack,
            (Subject::Source(source), None) => return self.collect_fetch(source, results).await,
            (Subject::Source(_), Some(failure)) => return Ok(failure.clone().into()),
        };

        let mut result = StepResult::from(failure.unwrap_or(Outcome::Succeeded));
        if context.action.writes_state() {
            self.collect_state(container, context, stack, &exit, &results, &mut result).await?;
        } else if context.action == Action::Plan && matches!(result.outcome, Outcome::Succeeded) {
            result.outcome = Outcome::Planned(Box::new(
                self.collect_plan(context, stack, &exit, &results).await?,
            ));
            result.note = (!stack.news.is_empty())
                .then(|| format!("it changes its {}", stack.news.join(", ")));
        }
        if let Some(workspace) = results.workspace() {
            result.workspace = Some(self.store.put_file(Shelf::Private, &workspace).await?);
        }
        Ok(result)
    }

    async fn collect_state(
        &self,
        container: &Container,
        context: &Context,
        stack: &StackContext,
        exit: &Exit,
        results: &Results,
        result: &mut StepResult,
    ) -> Result<()> {
        result.changes = exit.transcript.summary().done;
        let mut is_saved = results.file(files::ENDED).is_some();
        if exit.code != 0 {
            match self.rescue(container, context, stack).await? {
                Rescue::Needless => {}
                Rescue::Stored => {
                    is_saved = stack.settings.own_backend.is_none();
                    result.note = Some("the engine could not save its state, and ebb rescued it; see `ebb state history`".into());
                }
                Rescue::Unreadable => is_saved = false,
            }
        }

        // A backend that cannot be read leaves what ebb knows of it as it was.
        let state = self.current_state(context, stack, results).await?;
        let unsaved = if is_saved {
            Vec::new()
        } else {
            creations(&exit.transcript, &Mask::new(context.hidden()))
        };
        result.unaccounted =
            Some(missing_from(state.as_ref().unwrap_or(&StateFile::default()), unsaved));
        let Some(state) = state else { return Ok(()) };
        result.resources = stack.settings.own_backend.as_ref().map(|_| state.resource_count());
        result.in_state = state.ids();
        // A destroy that fails part way drops every output, and its hooks will want them again.
        if context.action == Action::Apply {
            let all = if exit.code == 0 { with_nulls(stack, state.outputs) } else { state.outputs };
            result.outputs = Some(self.put_outputs(context, stack, all).await?);
        }
        Ok(())
    }

    /// After a failed last save, `errored.tfstate` is the only true state.
    async fn rescue(
        &self,
        container: &Container,
        context: &Context,
        stack: &StackContext,
    ) -> Result<Rescue> {
        let files = container
            .download(&format!("/ebb/{}/{}", stack.settings.folder, files::ERRORED_STATE))
            .await?;
        let path = files
            .file(files::ERRORED_STATE)
            .filter(|path| path.metadata().is_ok_and(|file| file.len() > 0));
        let Some(path) = path else { return Ok(Rescue::Needless) };
        let (environment, attempt) = (&context.log.environment, context.log.attempt);
        let (file, writer, rescue) = match read_state(&path).await {
            Ok(file) => (file, Writer::Step(attempt), Rescue::Stored),
            Err(_) => (StateFile::default(), Writer::Unreadable(attempt), Rescue::Unreadable),
        };
        let state = self.store.put_state(&path, &file).await?;
        let save = Input::SaveState { stack: stack.name.clone(), writer, state, ids: file.ids() };
        if self.store.decide(environment, save).await?.access(attempt) == lifecycle::Access::Later {
            return Err(
                store::Error::Unavailable("a later step is writing this state".into()).into()
            );
        }
        tracing::warn!("rescued errored.tfstate");
        Ok(rescue)
    }

    pub(super) async fn current_state(
        &self,
        context: &Context,
        stack: &StackContext,
        results: &Results,
    ) -> Result<Option<StateFile>> {
        if stack.settings.own_backend.is_none() {
            let name = if context.action.writes_state() { &stack.name } else { &stack.home };
            return self.managed_state(&context.log.environment, name).await.map(Some);
        }
        Ok(match results.file(files::STATE) {
            // The engine prints nothing for a backend that has no state yet.
            Some(path) if path.metadata()?.len() <= 1 => Some(StateFile::default()),
            Some(path) => read_state(&path).await.ok(),
            None => None,
        })
    }

    pub(crate) async fn managed_state(
        &self,
        environment: &EnvironmentName,
        stack: &StackName,
    ) -> Result<StateFile> {
        let environment = self
            .store
            .environment(environment)
            .await?
            .context("the environment's record is gone")?;
        let Some(state) = environment.stacks.get(stack).and_then(|stack| stack.state.as_ref())
        else {
            return Ok(StateFile::default());
        };
        let file = NamedTempFile::new()?;
        self.store.get_file(&state.file, file.path()).await?;
        read_state(file.path()).await
    }

    pub(super) async fn put_outputs(
        &self,
        context: &Context,
        stack: &StackContext,
        all: OutputMap,
    ) -> Result<lifecycle::Outputs> {
        Ok(self.store.put_outputs(all, &context.secrets, stack.outputs.as_ref()).await?)
    }
}

enum Rescue {
    Needless,
    Stored,
    Unreadable,
}
