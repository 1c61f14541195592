//! Volumes that outlive steps. Each image has its own, so that no image can fill another's.

use std::collections::HashMap;

use bollard::{
    models::VolumeCreateRequest,
    query_parameters::{ListVolumesOptions, RemoveVolumeOptions},
};

use crate::{Error, INSTALLATION_LABEL, Result, Runner};

const IMAGE_LABEL: &str = "ebb.image";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cache {
    volume: String,
    /// Tells the volume from an earlier one of its name, which someone has removed.
    created_at: Option<String>,
}

pub struct CacheMount {
    pub cache: Cache,
    pub path: &'static str,
    pub is_writable: bool,
}

impl CacheMount {
    pub(crate) fn bind(&self) -> String {
        format!(
            "{}:{}:{},nocopy",
            self.cache.volume,
            self.path,
            if self.is_writable { "rw" } else { "ro" }
        )
    }
}

impl Cache {
    /// Unique to the image within the installation.
    pub fn short_name(&self) -> &str {
        self.volume.rsplit('-').next().unwrap_or_default()
    }
}

impl Runner {
    /// The cache of a pinned image. It is created if this engine has none.
    pub async fn cache_of(&self, image: &str) -> Result<Cache> {
        let hash = image.rsplit(':').next().unwrap_or(image);
        let labels = [(INSTALLATION_LABEL, self.installation.as_str()), (IMAGE_LABEL, image)];
        let request = VolumeCreateRequest {
            name: Some(self.full_name(&format!("cache-{hash}"))),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            ..Default::default()
        };
        let volume = self.docker.create_volume(request).await?;
        Ok(Cache { volume: volume.name, created_at: volume.created_at })
    }

    /// Removes the caches of images that this engine no longer has.
    pub async fn remove_unused_caches(&self) -> Result<()> {
        let filters = HashMap::from([(
            "label".to_owned(),
            vec![format!("{INSTALLATION_LABEL}={}", self.installation)],
        )]);
        let listed =
            self.docker.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await?;
        for volume in listed.volumes.unwrap_or_default() {
            let Some(image) = volume.labels.get(IMAGE_LABEL) else { continue };
            if let Err(Error::NotFound(_)) =
                self.docker.inspect_image(image).await.map_err(Error::from)
            {
                self.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await?;
            }
        }
        Ok(())
    }
}
