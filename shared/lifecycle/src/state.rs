//! Who may read and write a stack's state.
//!
//! A step has no lock to take or leave behind: the right to write belongs to a launched attempt
//! and ends with it.

use protocol::{StackName, Timestamp, status::Status};
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Environment, HistoryEntry, Object, Outputs, ResourceIds, is_in_state, stack::Condition,
};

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
    /// `apply`, `destroy`, `import`, `push`, `late` or `unreadable`.
    pub saved_by: String,
    pub state: State,
}

#[derive(Clone, Debug)]
pub enum Writer {
    Step(Attempt),
    /// A step whose state ebb cannot read. It is kept as a version, and is never the current one.
    Unreadable(Attempt),
    /// A person, with the outputs that the pushed state holds.
    Push {
        outputs: Box<Outputs>,
        lock: Option<String>,
    },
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

    pub(crate) fn save_state(
        &mut self,
        name: &StackName,
        writer: Writer,
        state: State,
        ids: &ResourceIds,
    ) {
        let may_write = |attempt| self.access(attempt) == Access::Write(name.clone());
        let (saved_by, is_current) = match writer {
            Writer::Push { ref lock, .. } if self.check_push(name, lock.as_deref()).is_ok() => {
                ("push", true)
            }
            Writer::Unreadable(attempt) if may_write(attempt) => ("unreadable", false),
            Writer::Step(attempt) if may_write(attempt) => match self.held_step(attempt) {
                Some(step) => (step.action.name(), true),
                None => ("late", !self.is_overtaken(attempt)),
            },
            _ => return,
        };
        // A lost destroy that ends after its successor has must not bring an empty stack back.
        if saved_by == "late" && state.resources == 0 && !self.stacks.contains_key(name) {
            return self.keep_version(name, saved_by, state);
        }
        let stack = self.stacks.entry(name.clone()).or_default();
        if !is_current {
            stack.note_unknown_resources();
        } else if stack.state.as_ref() == Some(&state) {
            return;
        } else {
            stack.state = Some(state.clone());
            stack.resources = state.resources;
            stack.condition = Condition::Partial;
            stack.unaccounted.retain(|resource| !is_in_state(resource, ids));
        }
        if let Writer::Push { outputs, .. } = writer {
            stack.outputs = Some(*outputs);
            self.overtake_lost_steps(name);
            if state.resources > 0 {
                self.lifetime.establish(self.cursor, self.now());
            }
        }

        if self.settled == Status::Destroyed && !self.is_being_changed() {
            self.settled = if saved_by == "push" { Status::New } else { Status::DestroyFailed };
        }
        self.outdate_by_change(&format!("the state of {name} changed"));
        self.keep_version(name, saved_by, state);
    }

    fn keep_version(&mut self, name: &StackName, saved_by: &str, state: State) {
        self.states_saved += 1;
        self.remember(HistoryEntry::State(StateVersion {
            stack: name.clone(),
            version: self.states_saved,
            saved_at: self.now(),
            saved_by: saved_by.to_owned(),
            state,
        }));
    }
}
