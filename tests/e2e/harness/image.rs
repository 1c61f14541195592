//! Images that a test builds.

use std::{
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use super::{Ebb, STEP_IMAGE, docker, run};

/// An image made from the step image, and removed when dropped.
pub struct Image {
    pub name: String,
    pub id: String,
}

impl Image {
    pub fn build(ebb: &Ebb, instructions: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self::build_as(
            format!("ebb-test-{}:{}", ebb.installation(), COUNT.fetch_add(1, Ordering::Relaxed)),
            instructions,
        )
    }

    pub fn build_as(name: String, instructions: &str) -> Self {
        let folder = tempfile::TempDir::new().unwrap();
        std::fs::write(
            folder.path().join("Dockerfile"),
            format!("FROM {STEP_IMAGE}\n{instructions}\nLABEL test={name}"),
        )
        .unwrap();
        let id = docker(&[
            "build",
            "--quiet",
            "--network=none",
            "--tag",
            &name,
            folder.path().to_str().unwrap(),
        ]);
        Self { name, id }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        run(Command::new("docker").args(["rmi", "--force", &self.id]));
    }
}
