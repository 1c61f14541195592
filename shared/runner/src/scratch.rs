//! A volume for all of a step's files, since through FUSE each file of a source is dear.

use bollard::{
    models::{Mount, MountType, MountVolumeOptions},
    query_parameters::RemoveVolumeOptions,
};

use crate::{Error, INSTALLATION_LABEL, Result, Runner};

const SCRATCH_LABEL: &str = "ebb.scratch";

impl Runner {
    /// It has no name, so it is removed with its container.
    pub(crate) fn scratch_mount(&self) -> Mount {
        let labels = [(INSTALLATION_LABEL, self.installation.as_str()), (SCRATCH_LABEL, "")];
        let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
        Mount {
            typ: Some(MountType::VOLUME),
            target: Some("/ebb".into()),
            volume_options: Some(MountVolumeOptions { labels, ..Default::default() }),
            ..Default::default()
        }
    }

    /// A plain `docker rm` of a step leaves its volume, with the step's secrets in it.
    pub async fn remove_stray_scratch(&self) -> Result<()> {
        let ours = format!("{INSTALLATION_LABEL}={}", self.installation);
        let stray = [("label", &[&ours, SCRATCH_LABEL][..]), ("dangling", &["true"])];
        for volume in self.volumes(&stray).await? {
            let removed = self.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
            match removed.await.map_err(Error::from) {
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
