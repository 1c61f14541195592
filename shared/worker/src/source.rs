//! Turning a request's source and variables into a blueprint.

use std::{collections::BTreeMap, io::BufReader, path::Path};

use anyhow::{Context, Result, bail, ensure};
use lifecycle::{Blueprint, GitRef, Object, Refused, Shelf, Source};
use project::{Provenance, bundle};
use protocol::{
    Digest, EnvironmentName, RunId, limits,
    report::Refusal,
    request::{self, Upload, Variables},
};
use serde::{Deserialize, Serialize};
use store::BackendClaim;
use tempfile::{NamedTempFile, TempDir};

use crate::{Worker, blocking, step::Repository};

/// The request that a source came with.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub environment: EnvironmentName,
    pub run: RunId,
    pub sequence: u64,
    pub is_plan: bool,
    /// Whether it is worth working out fingerprints.
    pub may_skip: bool,
    /// Sources that the environment has stored already.
    #[serde(skip)]
    pub known_sources: Vec<Object>,
}

impl Origin {
    fn known_source(&self, sha256: Digest) -> Option<&Object> {
        self.known_sources.iter().find(|known| known.sha256 == sha256)
    }
}

/// What a fetch step is to get, and what to do with it.
#[derive(Serialize, Deserialize)]
pub(crate) struct GitSource {
    pub origin: Origin,
    pub url: String,
    pub reference: String,
    pub path: String,
    pub variables: Variables,
}

/// A bundle on the worker's disk.
pub(crate) struct Code {
    pub archive: NamedTempFile,
    pub sha256: Digest,
    /// The manifest's folder within it.
    pub path: String,
    pub git: Option<GitRef>,
    pub commit: Option<String>,
}

fn uploaded(upload: Upload) -> Object {
    Object { name: upload.name, shelf: Shelf::Upload, sha256: upload.sha256 }
}

impl Worker {
    pub(crate) async fn variables(
        &self,
        inline: Variables,
        upload: Option<Upload>,
    ) -> Result<Variables> {
        let Some(upload) = upload else { return Ok(inline) };
        let has_inline = inline.variables.len() + inline.var.len() + inline.var_file.len() > 0;
        ensure!(!has_inline, "`uploaded_variables` stands for all of a request's variables");
        let mut json = Vec::new();
        self.store
            .get(&uploaded(upload), limits::VARIABLES, &mut json)
            .await
            .context("cannot read the variables")?;
        serde_json::from_slice(&json).ok().context("the uploaded variables are not in their format")
    }

    pub(crate) async fn read_source(
        &self,
        origin: &Origin,
        source: request::Source,
        variables: Variables,
    ) -> Result<Source> {
        let path = source.path.unwrap_or_default();
        ensure!(
            !Path::new(&path).is_absolute() && path.len() <= 4096,
            "`path` must be a folder within the source"
        );
        ensure!(
            source.commit.as_ref().is_none_or(|commit| commit.len() <= 64),
            "`commit` is not a commit's hash"
        );
        let allow = |source: Provenance<'_>| {
            self.check_policy(&origin.environment, |rule| rule.check_source(source, origin.is_plan))
        };
        match (source.git, source.bundle, source.reference) {
            (Some(url), None, reference) => {
                let reference = reference.unwrap_or_else(|| "HEAD".into());
                Repository::check(&url, &reference)?;
                allow(Provenance::Git { url: &url, reference: &reference })?;
                let git = GitSource { origin: origin.clone(), url, reference, path, variables };
                Ok(Source::Git(self.store.put_json(Shelf::Private, &git).await?))
            }
            (None, Some(bundle), None) => {
                allow(Provenance::Upload)?;
                let known = origin.known_source(bundle.sha256).cloned();
                let archive = NamedTempFile::new()?;
                let file = tokio::fs::File::from_std(archive.reopen()?);
                let object = known.unwrap_or_else(|| uploaded(bundle));
                self.store
                    .get(&object, bundle::ARCHIVE_LIMIT, file)
                    .await
                    .context("cannot read the source")?;
                let code =
                    Code { archive, sha256: object.sha256, path, git: None, commit: source.commit };
                self.blueprint(origin, code, variables).await.map(Box::new).map(Source::Ready)
            }
            _ => bail!("a source takes either `git`, with `ref`, or `bundle`"),
        }
    }

    pub(crate) async fn blueprint(
        &self,
        origin: &Origin,
        Code { archive, sha256, path, git, commit }: Code,
        variables: Variables,
    ) -> Result<Blueprint> {
        let (file, environment, told) =
            (archive.reopen()?, origin.environment.clone(), commit.clone());
        let project = blocking(move || {
            let folder = TempDir::new()?;
            bundle::unpack(BufReader::new(file), folder.path())?;
            let mut project = bundle::open(folder.path(), &path)?;
            project.bind(&environment, &variables)?;
            project.survey(sha256, told.as_deref())?;
            Ok(project)
        })
        .await?;
        let settings: BTreeMap<_, _> =
            project.stacks.iter().map(|(name, stack)| (name, &stack.settings)).collect();
        self.check_stacks(&origin.environment, settings.values().copied(), origin.is_plan)?;
        let source = match origin.known_source(sha256) {
            Some(known) => known.clone(),
            // Whoever could upload it can also add to it, so a checked copy is kept.
            None => self.store.put_file(Shelf::Private, archive.path()).await?,
        };
        let fingerprints = match origin.may_skip {
            true => self.fingerprints(&origin.environment, &project).await?,
            false => BTreeMap::new(),
        };
        let blueprint = Blueprint {
            source,
            fingerprints,
            git,
            settings: self.store.put_json(Shelf::Private, &settings).await?,
            commit,
            ttl: project.ttl,
            drift: project.drift,
            approval: project.approval,
            stacks: project.stacks.into_iter().map(|(name, stack)| (name, stack.outline)).collect(),
        };
        self.claim_backends(origin, &blueprint).await?;
        Ok(blueprint)
    }

    pub(crate) async fn claim_backends(
        &self,
        origin: &Origin,
        blueprint: &Blueprint,
    ) -> Result<()> {
        let Origin { environment, run, sequence, .. } = origin.clone();
        for (stack, outline) in &blueprint.stacks {
            let Some(address) = outline.backend else { continue };
            let claim = BackendClaim {
                address,
                environment: environment.clone(),
                stack: stack.clone(),
                run,
                sequence,
            };
            if let Some(owner) = self.store.claim_backend(&claim).await? {
                let reason = format!(
                    "the backend address of stack {stack} belongs to stack {} of {}; put ${{environment}} in its `backend_config`",
                    owner.stack, owner.environment
                );
                bail!(Refused::new(Refusal::Unsafe, reason));
            }
        }
        Ok(())
    }
}
