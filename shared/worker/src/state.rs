//! Reading and storing a state file.

use std::{fs::File, path::Path};

use anyhow::Result;
use lifecycle::{Shelf, State};
use store::Store;
use terraform::StateFile;

pub async fn read(path: &Path) -> Result<StateFile> {
    let file = File::open(path)?;
    crate::blocking(move || StateFile::read(file)).await
}

/// `file` is what [`read`] made of `path`.
pub async fn put(store: &Store, path: &Path, file: &StateFile) -> Result<State> {
    Ok(State {
        file: store.put_file(Shelf::Private, path).await?,
        serial: file.serial,
        lineage: file.lineage.clone(),
        resources: file.resource_count(),
    })
}
