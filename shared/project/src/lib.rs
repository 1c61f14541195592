//! Internal to ebb: the manifest, its stack graph and the source bundle.

mod backend;
mod boundary;
pub mod bundle;
mod contents;
mod graph;
mod load;
mod manifest;
mod settings;
mod stack;
mod variables;
mod yaml;

pub use boundary::Boundary;
pub use graph::dependency_order;
pub use load::Project;
pub use manifest::schema;
pub use settings::{Hook, Input, Settings};
pub use stack::Stack;
