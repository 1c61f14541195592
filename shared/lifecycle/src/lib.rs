//! Internal to ebb: its rules, as a pure state machine.
//!
//! Each environment has one [`Environment`] record. [`Environment::decide`] takes the record, an
//! [`Input`] and the time, and gives the next record, with the messages to publish in its outbox.
//! Nothing here reads a clock, draws a random number or does I/O.
//!
//! Every input may come twice or late. One that no longer applies changes nothing.

mod admission;
mod assignment;
mod blueprint;
mod chores;
mod claims;
mod conclusion;
mod environment;
mod input;
mod lanes;
mod lifetime;
mod locks;
mod lost;
mod object;
mod order;
mod outbox;
mod pipeline;
mod plans;
mod push;
mod results;
mod rules;
mod run;
mod schedule;
mod skipping;
mod stack;
mod state;
mod step;
mod stopping;
mod teardown;
mod view;

pub use assignment::{Assignment, Code, Details, Purpose, StackAssignment, Upstream};
pub use blueprint::{Approval, Blueprint, Converge, GitRef, HookOutline, HookPoint, Outline, When};
pub use chores::{Chore, Collection, Groups};
pub use environment::Environment;
pub use input::{Ask, Input, Outcome, Refused, Request, Source, StepResult};
pub use lanes::Lane;
pub use lifetime::{Lifetime, Settings};
pub use locks::Lock;
pub use lost::{ResourceIds, is_in_state};
pub use object::{Object, Shelf};
pub use outbox::{HistoryEntry, Message, Outgoing};
pub use plans::{PendingChanges, Plan, SavedPlan};
pub use rules::Rules;
pub use run::{DestroyOptions, UpOptions};
pub use stack::{Findings, Outputs, Snapshot, Stack};
pub use state::{Access, State, StateVersion, Writer};
pub use step::{Action, Attempt, Hold, Holder, Role, Step, StepId, Stop};
