//! Containers, and the cloud that they change.

use std::collections::BTreeSet;

use ebb_lifecycle::*;
use protocol::{Digest, StackName, report::Changes};

use crate::world::World;

/// What a stack really has in the cloud.
#[derive(Debug, Default, PartialEq)]
pub struct Resources {
    /// Of its source, or 0 while it is half applied.
    pub version: u64,
    pub stands_on: BTreeSet<StackName>,
}

pub struct Container {
    pub step: Step,
    pub assignment: Assignment,
    pub engine: String,
    pub phase: Phase,
}

#[derive(Clone)]
pub enum Phase {
    Created,
    Started,
    /// It has changed the cloud, and saved nothing yet.
    Midway,
    Exited(Box<StepResult>),
}

impl Container {
    pub fn new(step: Step, assignment: Assignment, engine: &str) -> Self {
        Self { step, assignment, engine: engine.into(), phase: Phase::Created }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Started | Phase::Midway)
    }
}

pub fn fingerprint_of(version: u64) -> Digest {
    Digest([version as u8; 32])
}

/// A plan's settings are named after the version that it is for.
fn fixed_version(settings: &Object) -> u64 {
    settings.name.split('-').next().unwrap().parse().unwrap()
}

impl World {
    pub fn must_wait(&self, assignment: &Assignment) -> bool {
        let Assignment::Stack(stack) = assignment else { return false };
        let is_unknown = |upstream: &Upstream| match upstream {
            Upstream::Outputs(outputs) => {
                outputs.as_ref().is_some_and(|outputs| outputs.name.starts_with("unknown"))
            }
            Upstream::Unknown => true,
        };
        matches!(stack.code, Code::Source(_)) && stack.upstream.values().any(is_unknown)
    }

    pub fn start_container(&mut self, attempt: Attempt) {
        self.check_start(attempt);
        self.containers.get_mut(&attempt).unwrap().phase = Phase::Started;
    }

    pub fn advance_container(&mut self) {
        let running: Vec<_> = self
            .containers
            .iter()
            .filter(|(_, one)| one.is_running())
            .map(|(attempt, _)| *attempt)
            .collect();
        let Some(attempt) = self.random.choice(running) else { return };
        let Container { step, assignment, phase, .. } = &self.containers[&attempt];
        let (action, assignment, is_midway) =
            (step.action, assignment.clone(), matches!(phase, Phase::Midway));

        let is_stopped = self.record.held_step(attempt).is_none_or(|step| step.stop.is_some())
            && self.random.bool();
        let outcome = match is_stopped {
            true => Outcome::Interrupted,
            false if self.mishap(if action == Action::Destroy { 4 } else { 25 }) => {
                Outcome::Failed("boom".into())
            }
            false => Outcome::Succeeded,
        };
        let succeeds = matches!(outcome, Outcome::Succeeded);
        let mut result = StepResult {
            workspace: Some(self.object("files")),
            unaccounted: Some(Vec::new()),
            ..outcome.into()
        };
        match (action, assignment) {
            (Action::Apply, Assignment::Stack(stack)) if !is_midway => {
                let resources = self.cloud.entry(stack.name).or_default();
                resources.version = 0;
                resources.stands_on.extend(stack.upstream.into_keys());
                return self.containers.get_mut(&attempt).unwrap().phase = Phase::Midway;
            }
            (Action::Apply, Assignment::Stack(stack)) => {
                let version = if succeeds {
                    fixed_version(&stack.plan.as_ref().unwrap().settings)
                } else {
                    0
                };
                let resources = self.cloud.entry(stack.name.clone()).or_default();
                resources.version = version;
                if succeeds {
                    resources.stands_on = stack.upstream.into_keys().collect();
                }
                if !self.save(attempt, stack.name, version, 1) {
                    return;
                }
                result.outputs =
                    Some(Outputs { all: self.object("outputs"), shown: self.object("outputs") });
            }
            (Action::Destroy, Assignment::Stack(stack)) if succeeds => {
                if !self.save(attempt, stack.name.clone(), 0, 0) {
                    return;
                }
                self.cloud.remove(&stack.name);
            }
            (Action::Destroy, _) => self.seen.extend(["failed destroy"]),
            (Action::Plan, Assignment::Stack(stack)) if succeeds => {
                result.outcome = Outcome::Planned(Box::new(self.plan(&stack)))
            }
            (Action::Fetch, _) if succeeds => {
                result.outcome = Outcome::Fetched(self.random_blueprint().into())
            }
            _ => {}
        }
        self.containers.get_mut(&attempt).unwrap().phase = Phase::Exited(Box::new(result));
    }

    /// Says whether the save went through. If not, the engine tries again.
    fn save(&mut self, attempt: Attempt, stack: StackName, serial: u64, resources: u32) -> bool {
        match self.record.access(attempt) {
            Access::Later => return false,
            access => assert_eq!(access, Access::Write(stack.clone()), "state would be dropped"),
        }
        if self.record.lost_stack(attempt).is_some() {
            self.seen.insert("late state");
        }
        let state = State { file: self.object("state"), serial, lineage: String::new(), resources };
        self.decide(Input::SaveState {
            stack,
            writer: Writer::Step(attempt),
            state,
            ids: ResourceIds::new(),
        });
        true
    }

    fn plan(&mut self, stack: &StackAssignment) -> Plan {
        let version = match &stack.code {
            Code::Source(settings) => self.sources[&settings.name][&stack.name],
            Code::Fixed(settings) | Code::Mended { snapshot: settings, .. } => {
                fixed_version(settings)
            }
        };
        let state = self.record.stacks.get(&stack.name).and_then(|stored| stored.state.clone());
        let is_destroy = stack.purpose == Purpose::Destroy;
        let differs = is_destroy
            || state.as_ref().is_none_or(|state| state.serial != version)
            || self.mishap(8);

        let (file, changes) = (
            self.object("plan"),
            Changes { add: 1, change: 0, destroy: u32::from(is_destroy || self.random.bool()) },
        );
        if let Some(resources) =
            self.cloud.get_mut(&stack.name).filter(|_| !differs && stack.purpose == Purpose::Deploy)
        {
            // It already matches a source without these dependencies, so it does not stand on them.
            resources.stands_on.retain(|name| stack.upstream.contains_key(name));
        }
        self.witness.planned_on.insert(file.name.clone(), state);
        let is_unknown = differs && self.random.bool();
        let outputs = self.object(if is_unknown { "unknown" } else { "outputs" });
        Plan {
            settings: self.object(&version.to_string()),
            fingerprint: Some(fingerprint_of(version)),
            pending: differs.then_some(PendingChanges { file, changes }),
            outputs: Some(Outputs { all: outputs.clone(), shown: outputs }),
            json: None,
            diff: None,
            findings: None,
            resources: None,
        }
    }
}
