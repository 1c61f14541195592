//! A copy of an image's engine, in a volume.

use crate::Engine;

/// Where the volume is mounted.
pub const MOUNT: &str = "/ebb/engine";

/// A copy lies under this at its original's path, so a step with another `PATH` does not take it.
pub const COPIES: &str = "/ebb/engine/copies";

/// `draft` is a file name that no other container uses. A wrapper that finds the real engine by its
/// own place would not work as a copy, and is left out.
pub fn script(engine: Engine, draft: &str) -> String {
    format!(
        "export CHECKPOINT_DISABLE=1\n\
original=$(command -v {engine}) draft={COPIES}/{draft}/{engine}\n\
mkdir -p \"${{draft%/*}}\" \"{COPIES}${{original%/*}}\" && cp \"$original\" \"$draft\" &&\n\
[ \"$(\"$draft\" version)\" = \"$({engine} version)\" ] && mv \"$draft\" \"{COPIES}$original\"\n\
rm -rf \"${{draft%/*}}\"\n"
    )
}
