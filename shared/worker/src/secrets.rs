//! Secrets, read from their files for each step so that a rotated one takes effect at once.

use std::{collections::BTreeMap, io::ErrorKind, path::Path};

use anyhow::{Context, Result};
use protocol::EnvironmentName;

use crate::Worker;

/// Less the one line ending that editors and `echo` add. None where there is no such file.
pub async fn read(folder: Option<&Path>, name: &str) -> Result<Option<String>> {
    let Some(folder) = folder else { return Ok(None) };
    match tokio::fs::read_to_string(folder.join(name)).await {
        Ok(text) => {
            let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
            Ok(Some(line.trim_start_matches('\u{feff}').to_owned()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read the secret {name}")),
    }
}

impl Worker {
    /// The values of a stack's secrets, less those that policy keeps from this kind of step.
    pub(crate) async fn secrets_of(
        &self,
        environment: &EnvironmentName,
        settings: &project::Settings,
        is_planning: bool,
    ) -> Result<BTreeMap<String, String>> {
        let mut secrets = BTreeMap::new();
        for name in &settings.secrets {
            let file = match self.rule(environment)? {
                Some(rule) => rule.secret_file(name, is_planning)?,
                None => Some(name.clone()),
            };
            let Some(file) = file else { continue };
            let missing =
                || format!("{} has no file {file} in its EBB_SECRETS_DIR", self.holder.worker);
            secrets.insert(name.clone(), self.optional_secret(&file).await?.with_context(missing)?);
        }
        Ok(secrets)
    }

    pub(crate) async fn optional_secret(&self, name: &str) -> Result<Option<String>> {
        read(self.settings.secrets_dir.as_deref(), name).await
    }
}
