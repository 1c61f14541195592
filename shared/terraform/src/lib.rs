//! Internal to ebb: all that it knows about Terraform and OpenTofu.

mod attach;
mod attributes;
mod commands;
mod diagnostic;
pub mod engine_copy;
mod hcl;
mod mask;
mod module;
mod plan;
pub mod providers;
mod remote;
mod state;
mod transcript;
mod values;

pub use attach::{attach_script, attachable};
pub use commands::{BACKEND_OVERRIDE, Commands, Engine, files};
pub use mask::Mask;
pub use module::{Backend, Module, Variable};
pub use plan::{Diff, PlanDetails};
pub use remote::{MODULE_INDEX, Remote, downloaded_modules};
pub use state::{Output, OutputMap, StateFile};
pub use transcript::{Creation, Summary, Transcript};
pub use values::{Setting, Values, parse_var_file};
