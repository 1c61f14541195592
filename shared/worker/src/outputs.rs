//! Storing a stack's outputs: whole for its dependents, and without the sensitive ones for people.

use std::collections::BTreeSet;

use anyhow::Result;
use lifecycle::{Outputs, Shelf};
use store::Store;
use terraform::{Mask, Output, OutputMap};

/// A shorter secret inside an output is more likely a coincidence, such as a port or a name.
const TELLING_LENGTH: usize = 8;

/// An output that holds one of `secrets` counts as sensitive, even if its module does not say so.
pub async fn put(
    store: &Store,
    mut all: OutputMap,
    secrets: &BTreeSet<String>,
    previous: Option<&Outputs>,
) -> Result<Outputs> {
    let telling = Mask::new(secrets.iter().filter(|secret| secret.len() >= TELLING_LENGTH));
    for output in all.values_mut() {
        let leaves = output.value.iter().flat_map(|value| value.leaves());
        output.sensitive |= leaves
            .into_iter()
            .any(|leaf| telling.finds(&leaf) || (leaf.len() >= 4 && secrets.contains(&leaf)));
    }
    let withhold = |output: &Output| Output {
        value: output.value.clone().filter(|_| !output.sensitive),
        ..*output
    };
    let shown: OutputMap =
        all.iter().map(|(name, output)| (name.clone(), withhold(output))).collect();
    Ok(Outputs {
        all: store
            .put_json_unless(Shelf::Private, &all, previous.map(|outputs| &outputs.all))
            .await?,
        shown: store
            .put_json_unless(Shelf::Shown, &shown, previous.map(|outputs| &outputs.shown))
            .await?,
    })
}

pub(crate) fn sensitive_text(outputs: &OutputMap) -> impl Iterator<Item = String> {
    outputs
        .values()
        .filter(|output| output.sensitive)
        .flat_map(|output| &output.value)
        .flat_map(|value| value.leaves())
}
