//! Internal to ebb: all that it knows about Terraform and OpenTofu.

mod attributes;
mod commands;
mod diagnostic;
mod hcl;
mod mask;
mod module;
mod plan;
pub mod providers;
mod state;
mod transcript;
mod values;

pub use commands::{BACKEND_OVERRIDE, Commands, Engine, files};
pub use mask::Mask;
pub use module::{Backend, MODULE_INDEX, Module, Remote, Variable, downloaded_modules};
pub use plan::{Diff, PlanDetails};
pub use state::{Output, OutputMap, StateFile};
pub use transcript::{Creation, Summary, Transcript};
pub use values::{Setting, Values, parse_var_file};
