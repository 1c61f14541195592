//! A copy of an image's engine, in a volume.

use crate::Engine;

/// Where the volume is mounted.
pub const MOUNT: &str = "/ebb/engine";

/// A copy lies under this at its original's path, so a step with another `PATH` does not take it.
pub const COPIES: &str = "/ebb/engine/copies";

/// `draft` is a folder's name that no other container uses.
pub fn script(engine: Engine, draft: &str) -> String {
    format!(
        "engine={engine} copies={COPIES} draft={COPIES}/{draft}\n{}",
        include_str!("copy-engine.sh")
    )
}
