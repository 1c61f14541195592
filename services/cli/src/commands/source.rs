//! A request's source and variables: checked first, and only then uploaded.

use std::{fs, io::BufWriter, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use api::Client;
use axum::{body::Body, http::Method};
use project::{Project, bundle};
use protocol::{
    EnvironmentName, limits,
    request::{self, Upload, VarFile, Variables},
};
use tempfile::NamedTempFile;
use tokio_util::io::ReaderStream;

use crate::arguments;

/// More than this is uploaded, and does not lie in the stream of requests.
const INLINE_VARIABLES: usize = 256 * 1024;

pub struct Checked {
    archive: Option<NamedTempFile>,
    source: request::Source,
    variables: Variables,
}

pub fn body_of(file: &NamedTempFile) -> Result<Body> {
    Ok(Body::from_stream(ReaderStream::with_capacity(
        tokio::fs::File::from_std(file.reopen()?),
        256 * 1024,
    )))
}

async fn upload(client: &Client, body: Body) -> Result<Upload> {
    Client::read(client.call(Method::POST, "/uploads", body).await?).await
}

fn read_var_file(path: &Path) -> Result<VarFile> {
    let name = path.display().to_string();
    let too_large = path.metadata().is_ok_and(|file| file.len() > limits::VARIABLES);
    ensure!(!too_large, "{name} is over the limit of 16 MiB of variables");
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {name} as UTF-8 text"))?;
    terraform::parse_var_file(&name, &text)?;
    Ok(VarFile { name, text })
}

fn head_commit(folder: &Path) -> Option<String> {
    let output = Command::new("git")
        .arg("-C")
        .arg(folder)
        .args(["rev-parse", "--verify", "HEAD"])
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

impl Checked {
    pub fn new(environment: &EnvironmentName, arguments: arguments::Source) -> Result<Self> {
        let arguments::Source { dir, git, reference, path, var, var_file, .. } = arguments;
        let var_file = var_file.iter().map(|path| read_var_file(path)).collect::<Result<_>>()?;
        let variables =
            Variables { var: var.into_iter().collect(), var_file, ..Variables::default() };
        ensure!(
            serde_json::to_vec(&variables)?.len() as u64 <= limits::VARIABLES,
            "the variables are over the limit of 16 MiB"
        );
        if git.is_some() {
            return Ok(Self {
                archive: None,
                source: request::Source { git, reference, path, ..Default::default() },
                variables,
            });
        }
        Self::folder(environment, dir.as_deref().unwrap_or(Path::new(".")), variables)
    }

    pub fn folder(
        environment: &EnvironmentName,
        folder: &Path,
        variables: Variables,
    ) -> Result<Self> {
        let mut project = Project::open(folder)?;
        project.bind(environment, &variables)?;
        project.warnings().for_each(|warning| crate::print::note(format!("warning: {warning}")));
        let archive = NamedTempFile::new()?;
        let path = Some(bundle::pack(&project, BufWriter::new(&archive))?);
        let source = request::Source { path, commit: head_commit(folder), ..Default::default() };
        Ok(Self { archive: Some(archive), source, variables })
    }

    pub async fn upload(
        self,
        client: &Client,
        name: &EnvironmentName,
    ) -> Result<(request::Source, Variables, Option<Upload>)> {
        let Self { archive, mut source, variables } = self;
        if let Some(archive) = archive {
            let known =
                format!("/environments/{name}/sources/{}", bundle::hash_file(archive.path())?);
            source.bundle = Some(match client.find(&known).await? {
                Some(known) => known,
                None => upload(client, body_of(&archive)?).await?,
            });
        }
        let json = serde_json::to_vec(&variables)?;
        if json.len() <= INLINE_VARIABLES {
            return Ok((source, variables, None));
        }
        Ok((source, Variables::default(), Some(upload(client, json.into()).await?)))
    }
}
