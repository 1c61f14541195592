//! Internal to ebb: the manifest, its stack graph, the source bundle, and the policy that limits them.

mod backend;
mod boundary;
pub mod bundle;
mod contents;
mod graph;
mod load;
mod manifest;
mod policy;
mod proposal;
mod reads;
mod settings;
mod stack;
mod variables;
mod wiring;
pub mod yaml;

pub use boundary::Boundary;
pub use graph::dependency_order;
pub use load::Project;
pub use manifest::schema;
pub use policy::{Pattern, Policy, Provenance, Rule};
pub use proposal::Proposal;
pub use settings::{Files, Hook, Input, Planned, Settings};
pub use stack::Stack;
