//! Storing what a plan step has found.

use std::{fs::File, path::Path};

use anyhow::{Context as _, Result};
use lifecycle::{Findings, PendingChanges, Plan, Purpose, Shelf};
use project::{Planned, Settings};
use protocol::status::Finding;
use runner::{Results, text_files};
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

/// What `init` has left in the stack's folder.
struct Installed {
    lock: Option<String>,
    /// A pinned module can call one that is not, and that shows only once it has been downloaded.
    has_unpinned_module: bool,
}

impl Installed {
    fn read(workspace: &Path, folder: &Path) -> Result<Self> {
        let (lock, index) = (folder.join(LOCK_FILE), folder.join(terraform::MODULE_INDEX));
        let files = text_files(workspace, |path| path == lock || path == index)?;
        let downloaded =
            files.get(&index).into_iter().flat_map(|index| terraform::downloaded_modules(index));
        let downloaded = Vec::from_iter(downloaded.map(|module| folder.join(module)));
        let is_downloaded = |path: &Path| {
            Module::is_code(&path.to_string_lossy())
                && downloaded.iter().any(|module| path.parent() == Some(module))
        };
        let mut calls = Module::default();
        if !downloaded.is_empty() {
            for (path, text) in text_files(workspace, is_downloaded)? {
                calls.add_file(&path.to_string_lossy(), &text);
            }
        }
        Ok(Self {
            lock: files.get(&lock).cloned(),
            has_unpinned_module: calls.remote_modules == Remote::Unpinned,
        })
    }
}

/// The settings, with the providers fixed as the plan's lock file has them.
fn planned_settings(stack: &StackContext, exit: &Exit, lock: Option<&str>) -> Settings {
    let locked = lock.map_or(Some(Vec::new()), read_lock);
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
    Settings { providers, planned: Some(planned), ..stack.settings.clone() }
}

impl Worker {
    pub(super) async fn collect_plan(
        &self,
        context: &Context,
        stack: &StackContext,
        exit: &Exit,
        results: &Results,
    ) -> Result<Plan> {
        let workspace = results.workspace().context("the step left no working directory")?;
        let folder = stack.settings.folder.clone();
        let installed = blocking(move || Installed::read(&workspace, folder.as_ref())).await?;
        let settings = planned_settings(stack, exit, installed.lock.as_deref());
        let mut plan = Plan {
            settings: self.store.put_json(Shelf::Private, &settings).await?,
            fingerprint: stack.fingerprint.filter(|_| !installed.has_unpinned_module),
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
