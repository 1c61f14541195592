//! A stack's settings in the form that is stored and that steps are run from.

use std::collections::{BTreeMap, BTreeSet};

use lifecycle::HookOutline;
use protocol::{Period, StackName};
use serde::{Deserialize, Serialize};
use terraform::{Engine, Values, Variable};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The stack's folder within the source bundle.
    pub folder: String,
    /// The same folder as the user knows it: relative to the manifest.
    pub path: String,
    pub engine: Engine,
    pub image: Option<String>,
    pub timeout: Period,
    pub env: BTreeMap<String, String>,
    pub secrets: BTreeSet<String>,
    pub var_files: Vec<String>,
    pub declared: BTreeMap<String, Variable>,
    pub outputs: BTreeSet<String>,
    /// From the manifest and the request and, once planned, from `inputs`.
    pub values: Values,
    pub inputs: BTreeMap<String, Input>,
    /// Text that must not be shown, though the module may not mark it.
    pub sensitive: BTreeSet<String>,
    pub hooks: Vec<Hook>,
    /// The `backend_config` of a stack with `state: own`.
    pub own_backend: Option<BTreeMap<String, String>>,
    /// Each image by the name it has in the manifest, or `""` for the default, once it is pinned.
    pub pinned: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    EnvironmentName,
    Output { stack: StackName, output: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hook {
    pub outline: HookOutline,
    pub run: String,
    pub image: Option<String>,
    pub timeout: Option<Period>,
}
