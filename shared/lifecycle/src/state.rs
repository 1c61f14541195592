//! Who may read and write a stack's state, and what is in no state at all.
//!
//! There is no lock to take or leave behind: the right to write belongs to a launched attempt and
//! ends with it.

use std::collections::BTreeSet;

use protocol::{EnvironmentName, StackName, Timestamp, report::Refusal, status::Status};
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Environment, HistoryEntry, Object, Outputs, Refused, Stack, StepResult,
    stack::Condition,
};

/// The address that stands for whatever a lost apply may have created unseen.
pub const UNKNOWN_RESOURCES: &str = "*";

/// One version of a managed state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub file: Object,
    pub serial: u64,
    pub lineage: String,
    /// Managed resource instances.
    pub resources: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateVersion {
    pub stack: StackName,
    /// Counts up within an environment.
    pub version: u64,
    pub saved_at: Timestamp,
    /// `apply`, `destroy`, `import`, `late` or `push`.
    pub saved_by: String,
    pub state: State,
}

#[derive(Clone, Debug)]
pub enum Writer {
    Step(Attempt),
    /// A person, with the outputs that the pushed state holds.
    Push(Outputs),
}

/// What an attempt may do with state.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Read(StackName),
    Write(StackName),
    /// A lost attempt may write, but not while its successor does.
    Later,
    Denied,
}

impl Stack {
    pub(crate) fn unaccounted_error(&self, environment: &EnvironmentName) -> Option<String> {
        let first = &self.unaccounted.first()?.address;
        Some(format!(
            "a step ended without saving its state, and {} resources are unaccounted for, such as \
             {first}; run `ebb recover {environment}`",
            self.unaccounted.len()
        ))
    }
}

impl Environment {
    pub fn access(&self, attempt: Attempt) -> Access {
        if let Some(stack) = self.lost_stack(attempt) {
            let is_busy = self
                .steps
                .values()
                .any(|step| step.stack.as_ref() == Some(stack) && step.action.writes_state());
            return if is_busy { Access::Later } else { Access::Write(stack.clone()) };
        }
        let access = self.held_step(attempt).filter(|step| step.is_launched()).and_then(|step| {
            let name = step.stack.as_ref()?;
            let home = self.home(name, self.outline(self.run(step.run)?, name)?).clone();
            Some(if step.action.writes_state() {
                Access::Write(name.clone())
            } else {
                Access::Read(home)
            })
        });
        access.unwrap_or(Access::Denied)
    }

    pub fn check_push(&self, stack: &StackName) -> Result<(), Refused> {
        if let Some(run) = self.owner() {
            let reason =
                format!("run {} is changing {}; wait for it or cancel it", run.id, self.name);
            return Err(Refused::new(Refusal::Invalid, reason));
        }
        if self.stacks.get(stack).is_some_and(|stack| stack.backend().is_some()) {
            return Err(Refused::new(
                Refusal::Invalid,
                format!("{stack} keeps its state in its own backend"),
            ));
        }
        Ok(())
    }

    pub(crate) fn save_state(
        &mut self,
        name: &StackName,
        writer: Writer,
        state: State,
        addresses: &BTreeSet<String>,
    ) {
        let saved_by = match &writer {
            Writer::Push(_) if self.check_push(name).is_ok() => "push",
            Writer::Step(attempt) if self.access(*attempt) == Access::Write(name.clone()) => {
                self.held_step(*attempt).map_or("late", |step| step.action.name())
            }
            _ => return,
        };
        let stack = self.stacks.entry(name.clone()).or_default();
        if stack.state.as_ref() == Some(&state) {
            return;
        }
        stack.state = Some(state.clone());
        stack.resources = state.resources;
        stack.condition = Condition::Partial;
        stack.unaccounted.retain(|resource| {
            let has_arrived = saved_by == "late" && resource.address == UNKNOWN_RESOURCES;
            !has_arrived && !addresses.contains(&resource.address)
        });
        if let Writer::Push(outputs) = writer {
            stack.outputs = Some(outputs);
        }

        if self.settled == Status::Destroyed && !self.is_being_changed() {
            self.settled = if saved_by == "push" { Status::New } else { Status::DestroyFailed };
        }
        self.outdate_plans(&format!("the state of {name} changed"));
        self.states_saved += 1;
        self.remember(HistoryEntry::State(StateVersion {
            stack: name.clone(),
            version: self.states_saved,
            saved_at: self.now(),
            saved_by: saved_by.to_owned(),
            state,
        }));
    }

    /// The container of a presumed attempt was seen exited after all.
    pub(crate) fn lost_step_ended(&mut self, attempt: Attempt, result: StepResult) {
        let name = self.lost_stack(attempt).cloned();
        self.lost.retain(|(lost, _)| *lost != attempt);
        let Some(stack) = name.and_then(|name| self.stacks.get_mut(&name)) else { return };
        stack.unaccounted = result.unaccounted.unwrap_or_default();
    }

    pub(crate) fn check_forget(&self, addresses: &[String]) -> Result<(), Refused> {
        for address in addresses {
            let stacks = self.stacks.iter().filter(|(name, stack)| {
                stack.unaccounted.iter().any(|resource| names(address, name, &resource.address))
            });
            let reason = match stacks.count() {
                1 => continue,
                0 => format!("{address} is not unaccounted for in {}", self.name),
                _ => format!("{address} is in more than one stack; write it as STACK:{address}"),
            };
            return Err(Refused::new(Refusal::Invalid, reason));
        }
        Ok(())
    }

    pub(crate) fn forget(&mut self, addresses: &[String]) {
        for (name, stack) in &mut self.stacks {
            stack.unaccounted.retain(|resource| {
                !addresses.iter().any(|text| names(text, name, &resource.address))
            });
        }
    }
}

fn names(text: &str, stack: &StackName, address: &str) -> bool {
    text == address || text == format!("{stack}:{address}")
}
