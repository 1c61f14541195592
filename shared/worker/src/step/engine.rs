//! Sparing steps the reading of their engine through FUSE, which costs more than a small plan.
//!
//! The copy is only a short cut. No step waits for it, and one that finds none runs the original.

use anyhow::Result;
use runner::{Cache, CacheMount, Inputs};
use terraform::{
    Engine,
    engine_copy::{self, COPIES, MOUNT},
};
use uuid::Uuid;

use crate::Worker;

impl Worker {
    pub(super) async fn supply_engine(
        &self,
        image: &str,
        engine: Engine,
    ) -> Result<Option<CacheMount>> {
        if !self.runner.is_on_fuse {
            return Ok(None);
        }
        let (cache, is_new) = self.runner.cache_of_program(image, &engine.to_string()).await?;
        if is_new {
            let (worker, image, cache) = (self.clone(), image.to_owned(), cache.clone());
            self.steps.spawn(async move {
                if let Err(error) = worker.copy_engine(&image, engine, cache).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot copy the engine");
                }
            });
        }
        Ok(Some(cache.at(MOUNT)))
    }

    async fn copy_engine(&self, image: &str, engine: Engine, cache: Cache) -> Result<()> {
        let (name, mut inputs) = (format!("copy-{}", Uuid::new_v4().simple()), Inputs::new()?);
        inputs.add_writable_folder(COPIES);
        inputs.set_script("", &Default::default(), &engine_copy::script(engine, &name))?;
        let container =
            self.runner.create(self.filler_spec(name, image, cache.writable_at(MOUNT))).await?;
        Ok(container.run_to_end(inputs).await.map(drop)?)
    }
}
