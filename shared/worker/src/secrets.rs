//! Secrets, read from their files for each step so that a rotated one takes effect at once.

use std::io::ErrorKind;

use anyhow::{Context, Result};

use crate::Worker;

impl Worker {
    pub(crate) async fn secret(&self, name: &str) -> Result<String> {
        let secret = self.optional_secret(name).await?;
        secret.with_context(|| {
            format!("{} has no file {name} in its EBB_SECRETS_DIR", self.holder.worker)
        })
    }

    /// Less the one line ending that editors and `echo` add.
    pub(crate) async fn optional_secret(&self, name: &str) -> Result<Option<String>> {
        let Some(folder) = &self.settings.secrets_dir else { return Ok(None) };
        match tokio::fs::read_to_string(folder.join(name)).await {
            Ok(text) => {
                let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
                Ok(Some(line.trim_start_matches('\u{feff}').to_owned()))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read the secret {name}")),
        }
    }
}
