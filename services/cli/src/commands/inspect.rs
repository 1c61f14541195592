//! The commands that read environments.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use lifecycle::{Environment, Findings};
use protocol::{
    EnvironmentName, PlanId, Shape, StackName, Value,
    report::StepHistory,
    status::{EnvironmentStatus, Finding, Status},
};
use store::Store;
use terraform::OutputMap;

use super::{Session, environment};
use crate::{arguments::DiffFormat, print, render};

pub async fn status_of(store: &Store, environment: &Environment) -> Result<EnvironmentStatus> {
    let load = async |findings: &Option<Findings>| -> Result<Vec<Finding>> {
        let Some(findings) = findings else { return Ok(Vec::new()) };
        Ok(store.get_json(&findings.list).await?)
    };
    let mut status = environment.describe();
    for (stack, shown) in environment.stacks.values().zip(status.stacks.values_mut()) {
        (shown.unconverged, shown.drifted) =
            (load(&stack.unconverged).await?, load(&stack.drifted).await?);
    }
    Ok(status)
}

/// Sensitive ones come without a value.
pub async fn shown_outputs(
    store: &Store,
    environment: &Environment,
) -> Result<BTreeMap<StackName, OutputMap>> {
    let mut all = BTreeMap::new();
    for (name, stack) in &environment.stacks {
        let outputs = match &stack.outputs {
            Some(outputs) => store.get_json(&outputs.shown).await?,
            None => OutputMap::new(),
        };
        all.insert(name.clone(), outputs);
    }
    Ok(all)
}

async fn one_output(store: &Store, environment: &Environment, name: &str) -> Result<Value> {
    let (stack, output) = name.split_once('.').context("name an output as STACK.OUTPUT")?;
    let outputs = environment.stacks.get(&stack.parse()?).and_then(|stack| stack.outputs.as_ref());
    let outputs =
        outputs.with_context(|| format!("{} has no applied stack {stack}", environment.name))?;
    let mut shown: OutputMap = store.get_json(&outputs.shown).await?;
    match shown.remove(output).map(|output| output.value) {
        Some(Some(value)) => Ok(value),
        Some(None) => {
            let mut all: OutputMap =
                store.get_json(&outputs.all).await.context("cannot read a sensitive output")?;
            Ok(all.remove(output).and_then(|output| output.value).unwrap_or_else(Value::null))
        }
        None => bail!(
            "stack {stack} has no output {output}; it has: {}",
            Vec::from_iter(shown.into_keys()).join(", ")
        ),
    }
}

impl Session {
    pub(super) async fn status(&self, name: &EnvironmentName) -> Result<()> {
        let store = self.connect().await?;
        print::either(
            self.json,
            &status_of(&store, &environment(&store, name).await?).await?,
            render::status,
        )
    }

    pub(super) async fn list(&self, labels: &[(String, String)]) -> Result<()> {
        let store = self.connect().await?;
        let (environments, unreadable) = store.environments().await?;
        let mut listed = Vec::new();
        for environment in
            environments.iter().filter(|environment| environment.status() != Status::Destroyed)
        {
            if labels.iter().all(|(key, value)| environment.lifetime.labels.get(key) == Some(value))
            {
                listed.push(status_of(&store, environment).await?);
            }
        }
        print::either(self.json, &listed, |listed| render::list(listed))?;
        unreadable
            .into_iter()
            .next()
            .map_or(Ok(()), |error| Err(error).context("the list is incomplete"))
    }

    pub(super) async fn output(
        &self,
        name: &EnvironmentName,
        output: Option<String>,
        raw: bool,
    ) -> Result<()> {
        let store = self.connect().await?;
        let environment = environment(&store, name).await?;
        if let Some(output) = output {
            let value = one_output(&store, &environment, &output).await?;
            return match value.shape() {
                Shape::String(text) if raw => print::raw(text.as_bytes()),
                _ if raw => print::raw(value.json().as_bytes()),
                _ => print::json(&value),
            };
        }
        let outputs = shown_outputs(&store, &environment).await?;
        if !self.json {
            return print::data(render::outputs(&outputs, usize::MAX));
        }
        let values = |outputs: OutputMap| {
            outputs.into_iter().filter_map(|(name, output)| Some((name, output.value?)))
        };
        print::json(&BTreeMap::from_iter(
            outputs
                .into_iter()
                .map(|(stack, outputs)| (stack, BTreeMap::from_iter(values(outputs)))),
        ))
    }

    pub(super) async fn show(
        &self,
        name: &EnvironmentName,
        plan: Option<PlanId>,
        format: DiffFormat,
    ) -> Result<()> {
        let store = self.connect().await?;
        let environment = environment(&store, name).await?;
        let plan = plan.or(environment.newest_plan().cloned());
        let plan = plan.with_context(|| {
            format!("{name} has no saved plan\n  hint: `ebb plan {name}` makes one")
        })?;
        let diff = render::load_diff(&store, &environment, plan).await?;
        match format {
            DiffFormat::Text if !self.json => print::data(render::diff_text(&diff)),
            DiffFormat::Markdown if !self.json => print::data(render::diff_markdown(&diff)),
            _ => print::json(&diff),
        }
    }

    pub(super) async fn history(&self, name: &EnvironmentName) -> Result<()> {
        let store = self.connect().await?;
        // A run moves from the record to the history, so in this order none is missed.
        let record = store
            .environment(name)
            .await?
            .with_context(|| format!("there is no environment named {name}"))?;
        let mut runs = store.past_runs(name).await?;
        let open: Vec<_> = record
            .open_runs()
            .filter(|open| runs.iter().all(|run| run.report.run != open.report.run))
            .collect();
        runs.extend(open);
        runs.sort_by_key(|run| run.requested_at);

        let mut steps: BTreeMap<_, BTreeMap<_, StepHistory>> = BTreeMap::new();
        for event in store.events(name).rest().await? {
            let data = event.data;
            let (Some(run), Some(id), Some(step), Some(attempt)) =
                (data.run, data.step_id, data.step, data.attempt)
            else {
                continue;
            };
            let worker = data.worker.unwrap_or_default();
            let started = StepHistory {
                stack: data.stack,
                step,
                attempt,
                worker,
                started_at: event.time,
                finished_at: None,
            };
            let step = steps.entry(run).or_default().entry((id, attempt)).or_insert(started);
            step.finished_at = step.finished_at.or(data.outcome.map(|_| event.time));
        }
        for run in &mut runs {
            run.steps = steps.remove(&run.report.run).unwrap_or_default().into_values().collect();
        }
        print::either(self.json, &runs, |runs| render::history(runs))
    }
}
