//! Finding, pulling and pinning images.

use bollard::{auth::DockerCredentials, query_parameters::CreateImageOptions};
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;

use crate::{Error, Result, Runner};

impl Runner {
    /// Pulls the image if it is missing, and gives a reference that can mean no other: its
    /// registry digest, which any engine can pull, or else its id.
    pub async fn pin(&self, image: &str) -> Result<String> {
        self.pin_with(image, true).await
    }

    /// The same, for an image that is here already.
    pub async fn pin_if_present(&self, image: &str) -> Option<String> {
        self.pin_with(image, false).await.ok()
    }

    async fn pin_with(&self, image: &str, may_pull: bool) -> Result<String> {
        let no_image = |cause: String| Error::NoImage { image: image.to_owned(), cause };
        // The name becomes part of a URL.
        if image.is_empty()
            || image.contains("..")
            || !image.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-".contains(c))
        {
            return Err(no_image("this is not an image's name".into()));
        }
        let found = match self.docker.inspect_image(image).await.map_err(Error::from) {
            Err(Error::NotFound(_)) if image.starts_with("sha256:") => {
                return Err(no_image("it was built locally".into()));
            }
            Err(Error::NotFound(_)) if may_pull => {
                self.pull(image).await.map_err(|error| no_image(error.to_string()))?;
                self.docker.inspect_image(image).await?
            }
            found => found?,
        };
        let repository = format!("{}@", split(image).0);
        let digest =
            found.repo_digests.into_iter().flatten().find(|digest| digest.starts_with(&repository));
        Ok(digest.or(found.id).unwrap_or_else(|| image.to_owned()))
    }

    async fn pull(&self, image: &str) -> Result<()> {
        let (repository, version) = split(image);
        let registry = registry_of(repository).to_owned();
        // bollard does not call credential helpers.
        let credentials = tokio::task::spawn_blocking(move || credentials_for(&registry))
            .await
            .map_err(std::io::Error::from)?;
        let options = CreateImageOptions {
            from_image: Some(repository.into()),
            tag: Some(version.into()),
            ..Default::default()
        };
        Ok(self
            .docker
            .create_image(Some(options), None, credentials)
            .try_for_each(|_| async { Ok(()) })
            .await?)
    }
}

/// The repository, and its digest or tag. With no tag Docker would pull every one.
fn split(image: &str) -> (&str, &str) {
    let (name, digest) =
        image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
    let (repository, tag) =
        name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
    (repository, digest.unwrap_or(tag))
}

fn registry_of(repository: &str) -> &str {
    match repository.split_once('/') {
        Some((host, _))
            if host != "docker.io" && (host.contains(['.', ':']) || host == "localhost") =>
        {
            host
        }
        _ => "https://index.docker.io/v1/",
    }
}

fn credentials_for(registry: &str) -> Option<DockerCredentials> {
    let base = DockerCredentials { serveraddress: Some(registry.to_owned()), ..Default::default() };
    Some(match docker_credential::get_credential(registry).ok()? {
        DockerCredential::IdentityToken(token) => {
            DockerCredentials { identitytoken: Some(token), ..base }
        }
        DockerCredential::UsernamePassword(user, password) => {
            DockerCredentials { username: Some(user), password: Some(password), ..base }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_no_tag_and_a_digest_beats_one() {
        assert_eq!(split("host:5000/a"), ("host:5000/a", "latest"));
        assert_eq!(split("host:5000/a:1"), ("host:5000/a", "1"));
        assert_eq!(split("a:1@sha256:f"), ("a", "sha256:f"));
        assert_eq!(registry_of("host:5000/a"), "host:5000");
    }
}
