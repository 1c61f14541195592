//! A stack's settings for one step, with the values that it reads from upstream.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use lifecycle::{Code, Object, StackAssignment, Upstream};
use project::{Input, Settings};
use protocol::{StackName, Value};
use terraform::{Output, OutputMap, Setting};

use crate::Worker;

pub enum Resolved {
    Known(Box<Settings>),
    /// On these outputs, as `STACK.OUTPUT`.
    Waiting(Vec<String>),
    /// An upstream output is no longer what the plan was made with.
    Outdated,
}

impl Worker {
    /// `verify` compares a plan's inputs with what upstream has really produced.
    pub(super) async fn resolve(
        &self,
        assignment: &StackAssignment,
        verify: bool,
    ) -> Result<Resolved> {
        let mut settings = match &assignment.code {
            Code::Fixed(object) => self.store.get_json(object).await?,
            Code::Source(source) => self.settings_in(source, &assignment.name).await?,
            Code::Mended { source, snapshot } => {
                let mut mended = self.settings_in(source, &assignment.name).await?;
                let applied: Settings = self.store.get_json(snapshot).await?;
                mended.values.extend(applied.values);
                mended.sensitive.extend(applied.sensitive);
                Settings { pinned: applied.pinned, ..mended }
            }
        };
        let wanted = settings
            .inputs
            .iter()
            .filter(|(variable, _)| verify || !settings.values.contains_key(*variable));
        let wanted: Vec<_> =
            wanted.map(|(variable, input)| (variable.clone(), input.clone())).collect();

        let (mut upstream, mut unknown) = (BTreeMap::new(), Vec::new());
        for (variable, input) in wanted {
            let Input::Output { stack, output } = input else { continue };
            if !upstream.contains_key(&stack) {
                upstream
                    .insert(stack.clone(), self.outputs_of(assignment.upstream.get(&stack)).await?);
            }
            // State leaves out an output that is null.
            let null = Output { value: Some(Value::null()), sensitive: false };
            let found = upstream[&stack]
                .as_ref()
                .map(|outputs| outputs.get(&output).cloned().unwrap_or(null));
            let Some(Output { value: Some(value), sensitive }) = found else {
                unknown.push(format!("{stack}.{output}"));
                continue;
            };
            if sensitive
                || settings.declared.get(&variable).is_some_and(|variable| variable.sensitive)
            {
                settings.sensitive.extend(value.leaves());
            }
            let value = Setting::Json(value);
            if settings
                .values
                .insert(variable, value.clone())
                .is_some_and(|planned| planned != value)
            {
                return Ok(Resolved::Outdated);
            }
        }
        Ok(if unknown.is_empty() {
            Resolved::Known(Box::new(settings))
        } else {
            Resolved::Waiting(unknown)
        })
    }

    async fn settings_in(&self, source: &Object, stack: &StackName) -> Result<Settings> {
        let mut all: BTreeMap<StackName, Settings> = self.store.get_json(source).await?;
        all.remove(stack).with_context(|| format!("the source has no stack {stack}"))
    }

    /// None while nothing is known of them.
    async fn outputs_of(&self, upstream: Option<&Upstream>) -> Result<Option<OutputMap>> {
        Ok(match upstream {
            Some(Upstream::Unknown) => None,
            Some(Upstream::Outputs(Some(object))) => Some(self.store.get_json(object).await?),
            Some(Upstream::Outputs(None)) | None => Some(OutputMap::new()),
        })
    }
}
