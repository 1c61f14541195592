//! Storing what a plan step has found.

use std::{fs::File, path::Path};

use anyhow::{Context as _, Result};
use lifecycle::{Findings, PendingChanges, Plan, Purpose, Shelf};
use project::{Planned, Settings};
use protocol::status::Finding;
use runner::Results;
use terraform::{
    Mask, Module, PlanDetails, Remote, files,
    providers::{LOCK_FILE, read_lock},
};

use super::{
    collect::with_nulls,
    context::{Context, StackContext},
    watch::Exit,
};
use crate::{Worker, blocking};

fn file_in(stack: &StackContext, results: &Results, name: &str) -> Result<Option<String>> {
    let wanted = Path::new(&stack.settings.folder).join(name);
    Ok(results.workspace_files(|path| path == wanted)?.remove(&wanted))
}

/// A pinned module can call one that is not, and that shows only once it has been downloaded.
fn has_unpinned_module(stack: &StackContext, results: &Results) -> Result<bool> {
    let Some(index) = file_in(stack, results, terraform::MODULE_INDEX)? else { return Ok(false) };
    let folders = Vec::from_iter(
        terraform::downloaded_modules(&index)
            .map(|folder| Path::new(&stack.settings.folder).join(folder)),
    );
    let is_code = |path: &Path| {
        [".tf", ".tofu", ".tf.json"].iter().any(|kind| path.to_string_lossy().ends_with(kind))
    };
    let mut calls = Module::default();
    for (path, text) in results.workspace_files(|path| {
        is_code(path) && folders.iter().any(|folder| path.parent() == Some(folder))
    })? {
        calls.add_file(&path.to_string_lossy(), &text);
    }
    Ok(calls.remote_modules == Remote::Unpinned)
}

/// The settings, with the providers fixed as the plan's lock file has them.
fn planned_settings(stack: &StackContext, exit: &Exit, results: &Results) -> Result<Settings> {
    let lock = file_in(stack, results, LOCK_FILE)?;
    let locked = lock.as_deref().map_or(Some(Vec::new()), read_lock);
    let mut providers = Vec::new();
    for mut provider in locked.iter().flatten().cloned() {
        if !provider.hashes.is_disjoint(&stack.launchers) {
            provider.hashes = &provider.hashes - &stack.launchers;
            providers.push(provider);
        }
    }
    let needs_init = locked.is_none_or(|locked| locked.len() > providers.len());
    let planned =
        Planned { engine_version: exit.transcript.summary().engine_version.clone(), needs_init };
    Ok(Settings { providers, planned: Some(planned), ..stack.settings.clone() })
}

impl Worker {
    pub(super) async fn collect_plan(
        &self,
        context: &Context,
        stack: &StackContext,
        exit: &Exit,
        results: &Results,
    ) -> Result<Plan> {
        let mut plan = Plan {
            settings: self
                .store
                .put_json(Shelf::Private, &planned_settings(stack, exit, results)?)
                .await?,
            fingerprint: if has_unpinned_module(stack, results)? {
                None
            } else {
                stack.fingerprint
            },
            pending: None,
            outputs: None,
            json: None,
            diff: None,
            findings: None,
            resources: None,
        };
        if results.file(files::CHANGED).is_some() {
            let file = results.file(files::PLAN).context("the engine wrote no plan")?;
            let file = self.store.put_file(Shelf::Private, &file).await?;
            plan.pending =
                Some(PendingChanges { file, changes: exit.transcript.summary().planned });
        }
        if let Some(json) = results.file(files::PLAN_JSON) {
            plan.json = Some(self.store.put_file(Shelf::Private, &json).await?);
            let details = blocking(move || PlanDetails::read(File::open(json)?)).await?;
            self.add_details(&mut plan, &details, context, stack).await?;
        }
        if plan.pending.is_none() {
            let state = self
                .current_state(context, stack, results)
                .await?
                .context("cannot read the backend's state")?;
            plan.resources = stack.settings.own_backend.as_ref().map(|_| state.resource_count());
            plan.outputs =
                Some(self.put_outputs(context, stack, with_nulls(stack, state.outputs)).await?);
        }
        Ok(plan)
    }

    async fn add_details(
        &self,
        plan: &mut Plan,
        details: &PlanDetails,
        context: &Context,
        stack: &StackContext,
    ) -> Result<()> {
        if plan.pending.is_none() {
            return Ok(());
        }
        let mask = Mask::new(context.hidden().chain(&details.sensitive_values()));
        plan.diff = Some(self.store.put_json(Shelf::Shown, &details.diff(&mask)).await?);
        plan.outputs = Some(self.put_outputs(context, stack, details.outputs()).await?);

        let known: Vec<Finding> = match (stack.purpose, &stack.unconverged) {
            (Purpose::Deploy | Purpose::Destroy, _) => return Ok(()),
            (Purpose::Drift, Some(unconverged)) => self.store.get_json(unconverged).await?,
            _ => Vec::new(),
        };
        let findings = details.findings(&known, &mask);
        if !findings.is_empty() {
            let list = self.store.put_json(Shelf::Shown, &findings).await?;
            plan.findings = Some(Findings { list, count: findings.len().try_into()? });
        }
        Ok(())
    }
}
