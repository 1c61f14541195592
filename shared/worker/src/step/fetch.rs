//! Fetching a git source in a step, with the credentials that the operator bound to its host.

use std::{collections::BTreeSet, fs::File};

use anyhow::{Context as _, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use lifecycle::{Environment, GitRef, Object, Outcome, Step, StepResult};
use project::{Boundary, Project, bundle};
use protocol::Period;
use runner::{Inputs, Results};
use tempfile::{NamedTempFile, TempDir};
use url::Url;

use super::{
    Preparation, Prepared,
    context::{Context, Subject},
    prepare::variables,
};
use crate::{
    Worker,
    ask::refusal_of,
    blocking, is_transient,
    source::{Code, GitSource},
};

const TIMEOUT: Period = Period::seconds(15 * 60);

/// Where a git URL leads.
pub struct Repository(Url);

impl Repository {
    fn parse(text: &str) -> Result<Self> {
        let as_url = match text.split_once(':') {
            Some((host, path)) if !text.contains("://") && !host.contains('/') => {
                format!("ssh://{host}/{path}")
            }
            _ => text.to_owned(),
        };
        // git and this parser must not disagree about the host that gets the credentials.
        let names_helper = text.split_once(':').is_some_and(|(_, rest)| rest.starts_with(':'));
        let is_plain = text.len() <= 2048 && !text.starts_with('-') && !names_helper;
        let is_plain = is_plain
            && !text.contains(|c: char| c.is_whitespace() || c.is_control() || "\\#?".contains(c));
        let url = Url::parse(&as_url).ok().filter(|url| {
            is_plain && url.has_host() && matches!(url.scheme(), "https" | "http" | "ssh" | "git")
        });
        url.map(Self)
            .context("`git` must be an https, http, ssh or git URL, or of the form user@host:path")
    }

    pub fn check(url: &str, reference: &str) -> Result<()> {
        let is_name =
            !reference.is_empty() && reference.len() <= 1024 && !reference.starts_with(['-', '+']);
        let is_name = is_name
            && !reference
                .contains(|c: char| c.is_whitespace() || c.is_control() || ":*".contains(c));
        ensure!(is_name, "`ref` must be a branch, a tag or a commit");
        Self::parse(url).map(drop)
    }

    /// Over http a user's name can be a token too.
    fn without_credentials(mut self, text: &str) -> String {
        if self.0.password().is_none() && (self.0.username().is_empty() || self.0.scheme() == "ssh")
        {
            return text.to_owned();
        }
        let _ = (self.0.set_username(""), self.0.set_password(None));
        self.0.into()
    }

    /// The folder that `git clone` would make.
    fn name(&self) -> &str {
        let last = self
            .0
            .path()
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_end_matches(".git");
        if last.is_empty() || last.starts_with('.') { "repository" } else { last }
    }
}

impl Worker {
    pub(super) async fn prepare_fetch(
        &self,
        environment: &Environment,
        step: &Step,
        object: Object,
    ) -> Result<Preparation> {
        let source: GitSource = self.store.get_json(&object).await?;
        let repository = Repository::parse(&source.url)?;
        let (url, inputs) = (&repository.0, Inputs::new()?);
        let host = url.host_str().unwrap_or_default().to_lowercase();
        let mut secrets = BTreeSet::from_iter(url.password().map(str::to_owned));
        let mut env = variables([
            ("EBB_ENVIRONMENT", environment.name.to_string()),
            ("EBB_STACK", String::new()),
            ("EBB_RUN", step.run.to_string()),
            ("EBB_COMMIT", String::new()),
            ("EBB_STEP", step.action.name().to_owned()),
            ("SECRETS", format!("git.{host}.token, .ca, .ssh-key and .known-hosts")),
            ("URL", source.url),
            ("REF", source.reference),
            ("NAME", repository.name().to_owned()),
            ("ORIGIN", url.origin().ascii_serialization()),
        ]);

        // A manifest cannot name these files, since a secret's name has no dots.
        let kinds: &[&str] = match url.scheme() {
            "https" => &["token", "ca"],
            "ssh" => &["ssh-key", "known-hosts"],
            _ => &[],
        };
        for kind in kinds {
            let Some(secret) = self.optional_secret(&format!("git.{host}.{kind}")).await? else {
                continue;
            };
            if *kind == "token" {
                let (user, token) = secret.split_once(':').unwrap_or(("x-access-token", &secret));
                env.insert("AUTHORIZATION".into(), STANDARD.encode(format!("{user}:{token}")));
                secrets.insert(token.to_owned());
            } else {
                inputs.write(kind, format!("{}\n", secret.replace("\r\n", "\n")))?;
                secrets.extend((*kind == "ssh-key").then_some(secret));
            }
        }
        inputs.set_script("", &env, include_str!("fetch.sh"))?;

        let image =
            self.named_or_default(self.settings.fetch_image.as_deref().unwrap_or_default())?;
        let context = Context {
            secrets,
            ..self.new_context(environment, step, TIMEOUT, Subject::Source(object))
        };
        Ok(Preparation::Ready(Box::new(Prepared {
            image: self.runner.pin(image).await?,
            inputs,
            context,
            caches: Vec::new(),
        })))
    }

    pub(super) async fn collect_fetch(
        &self,
        source: &Object,
        results: Results,
    ) -> Result<StepResult> {
        let GitSource { origin, url, reference, path, variables } =
            self.store.get_json(source).await?;
        let commit =
            tokio::fs::read_to_string(results.file("commit").context("git named no commit")?)
                .await?;
        let git =
            Some(GitRef { url: Repository::parse(&url)?.without_credentials(&url), reference });
        let blueprint = async {
            let code =
                blocking(move || bundle_checkout(&results, Repository::parse(&url)?.name(), &path))
                    .await?;
            self.blueprint(
                &origin,
                Code { git, commit: Some(commit.trim().to_owned()), ..code },
                variables,
            )
            .await
        };
        match blueprint.await {
            Ok(blueprint) => Ok(Outcome::Fetched(blueprint.into()).into()),
            Err(error) if is_transient(&error) => Err(error),
            Err(error) => Ok(Outcome::Refused(refusal_of(error)).into()),
        }
    }
}

/// Makes the same bundle that the CLI would make of a checkout.
fn bundle_checkout(results: &Results, name: &str, path: &str) -> Result<Code> {
    let (folder, archive) = (TempDir::new()?, NamedTempFile::new()?);
    bundle::unpack(File::open(results.workspace().context("git left no files")?)?, folder.path())?;
    let checkout = folder.path().canonicalize()?.join(bundle::ROOT).join(name);
    ensure!(!checkout.is_symlink(), "the checkout is a link");
    let project = Project::load(&checkout.join(path), Boundary::at(&checkout)?)?;
    let path = bundle::pack(&project, std::io::BufWriter::new(&archive))?;
    Ok(Code { sha256: bundle::hash_file(archive.path())?, archive, path, git: None, commit: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_network_urls_and_plain_refs_reach_git() {
        for url in ["https://example.com/a.git", "git@example.com:a/b.git", "ssh://git@[::1]:22/a"]
        {
            assert!(Repository::check(url, "pr/42").is_ok(), "{url}");
        }
        for url in
            ["/etc", "file:///etc", "ext::sh", "-ox:y", "https://good.example\\@bad.example/"]
        {
            assert!(Repository::check(url, "main").is_err(), "{url}");
        }
        assert!(Repository::check("https://example.com/a", "--upload-pack=x").is_err());
    }
}
