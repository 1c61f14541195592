//! What the rules need to know of a source. The rest stays in objects.

use std::collections::{BTreeMap, BTreeSet};

use protocol::{Digest, Period, StackName};
use serde::{Deserialize, Serialize};

use crate::Object;

/// A source that has been checked and stored, with the request's variables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    /// The files, as a tar archive.
    pub source: Object,
    /// Each stack's settings and values.
    pub settings: Object,
    /// None for an upload.
    pub git: Option<GitRef>,
    pub commit: Option<String>,
    pub ttl: Option<Period>,
    pub drift: Option<Period>,
    pub approval: Approval,
    /// Acyclic, and closed under `upstream`.
    pub stacks: BTreeMap<StackName, Outline>,
    /// What a plan would now give as each stack's fingerprint, for those that could be skipped.
    pub fingerprints: BTreeMap<StackName, Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitRef {
    /// Without credentials.
    pub url: String,
    pub reference: String,
}

/// The parts of a stack's settings that decide which steps run, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub upstream: BTreeSet<StackName>,
    /// The upstreams that it may use in ways that no input shows.
    pub depends_on: BTreeSet<StackName>,
    pub renamed_from: Option<StackName>,
    pub converge: Converge,
    pub hooks: Vec<HookOutline>,
    /// A hash of the address of the stack's own backend. None where ebb keeps the state.
    pub backend: Option<Digest>,
}

/// Which plans wait for a person, from the loosest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    #[default]
    Auto,
    Destructive,
    Manual,
}

/// What to do about resources that differ again right after an apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Converge {
    #[default]
    Report,
    Require,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookOutline {
    pub point: HookPoint,
    pub when: When,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookPoint {
    BeforeInit,
    BeforePlan,
    AfterPlan,
    BeforeApply,
    AfterApply,
    BeforeDestroy,
    AfterDestroy,
}

impl HookPoint {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BeforeInit => "before_init",
            Self::BeforePlan => "before_plan",
            Self::AfterPlan => "after_plan",
            Self::BeforeApply => "before_apply",
            Self::AfterApply => "after_apply",
            Self::BeforeDestroy => "before_destroy",
            Self::AfterDestroy => "after_destroy",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    #[default]
    Always,
    /// Only after an apply that changed something.
    Changed,
}
