//! Modules that `init` downloads.

use serde_json::Value as Json;

/// How firmly a call fixes the code that it gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remote {
    #[default]
    None,
    /// To one version, a commit or a release's tag.
    Pinned,
    Unpinned,
}

impl Remote {
    pub(crate) fn of(source: &str, version: Option<&str>) -> Self {
        let is_release = |text: &str| {
            let numbers = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
            let parts: Vec<_> = numbers.split('.').collect();
            parts.len() == 3
                && parts.iter().all(|part| part.parse::<u64>().is_ok())
                && !text.contains(',')
        };
        let is_commit =
            |text: &str| text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let reference = source.split(['?', '&']).find_map(|part| part.strip_prefix("ref="));
        let is_pinned = version.is_some_and(|version| is_release(version.trim_matches(['=', ' '])))
            || reference.is_some_and(|reference| is_release(reference) || is_commit(reference));
        if is_pinned { Self::Pinned } else { Self::Unpinned }
    }
}

/// Where `init` lists the modules that it has found.
pub const MODULE_INDEX: &str = ".terraform/modules/modules.json";

/// The folders, within a stack's, of those that it had to download.
pub fn downloaded_modules(index: &str) -> impl Iterator<Item = String> + use<> {
    let index: Json = serde_json::from_str(index).unwrap_or_default();
    let folders = Vec::from_iter(
        index["Modules"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|module| Some(module["Dir"].as_str()?.to_owned())),
    );
    folders.into_iter().filter(|folder| folder.starts_with(".terraform/"))
}
