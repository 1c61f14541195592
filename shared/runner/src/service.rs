//! A container that is no step: the local stack's broker.

use std::{os::unix::fs::MetadataExt, path::Path};

use bollard::{
    models::{ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType},
    query_parameters::CreateContainerOptions,
};

use crate::{Container, Result, Runner};

const FOLDER: &str = "/ebb";

impl Runner {
    /// Runs a command on the host's network, in a folder of this host and as that folder's owner.
    pub async fn start_service(
        &self,
        name: &str,
        image: String,
        command: &[&str],
        folder: &Path,
    ) -> Result<Container> {
        let owner = folder.metadata()?;
        let mount = Mount {
            typ: Some(MountType::BIND),
            source: Some(folder.display().to_string()),
            target: Some(FOLDER.into()),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            image: Some(image),
            entrypoint: Some(command.iter().map(|word| (*word).to_owned()).collect()),
            user: Some(format!("{}:{}", owner.uid(), owner.gid())),
            working_dir: Some(FOLDER.into()),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            host_config: Some(HostConfig {
                network_mode: Some("host".into()),
                mounts: Some(vec![mount]),
                ..Default::default()
            }),
            ..Default::default()
        };
        let options =
            CreateContainerOptions { name: Some(self.full_name(name)), ..Default::default() };
        let container = self.container(self.docker.create_container(Some(options), body).await?.id);
        if let Err(error) = container.start().await {
            container.remove().await?;
            return Err(error);
        }
        Ok(container)
    }
}
