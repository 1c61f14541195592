//! What people, pipelines and gc ask for.

use std::{collections::BTreeMap, time::Duration};

use ebb_lifecycle::*;
use protocol::{Digest, Period, RunId, StackName, request::Cause};
use uuid::Uuid;

use crate::{engine::fingerprint_of, world::World};

const POINTS: [HookPoint; 7] = [
    HookPoint::BeforeInit,
    HookPoint::BeforePlan,
    HookPoint::AfterPlan,
    HookPoint::BeforeApply,
    HookPoint::AfterApply,
    HookPoint::BeforeDestroy,
    HookPoint::AfterDestroy,
];

impl World {
    fn submit(&mut self, cause: Cause, ask: Ask) {
        let run = RunId(Uuid::from_u128(self.requests.len() as u128 + 1));
        self.requests.push((run, cause, ask));
    }

    /// A random graph, so that stacks come and go and dependencies reverse between pushes.
    pub fn random_blueprint(&mut self) -> Blueprint {
        // Most pushes change one stack or none.
        if let Some(mut again) = self.last_blueprint.clone().filter(|_| self.random.u8(..3) == 0) {
            let mut versions = self.sources[&again.settings.name].clone();
            let changed = self.random.choice(again.stacks.keys()).unwrap();
            versions.insert(changed.clone(), self.random.u64(1..3));
            (again.settings, again.fingerprints) = self.source_of(versions);
            return again;
        }
        let mut names: Vec<StackName> =
            ["a", "b", "c", "d"].map(|name| name.parse().unwrap()).to_vec();
        self.random.shuffle(&mut names);
        names.truncate(self.random.usize(2..=4));

        let mut stacks = BTreeMap::new();
        for (index, name) in names.iter().enumerate() {
            let random = &mut self.random;
            let hooks = POINTS.into_iter().filter(|_| random.u8(..14) == 0);
            let outline = Outline {
                hooks: hooks.map(|point| HookOutline { point, when: When::Always }).collect(),
                upstream: names[..index].iter().filter(|_| random.bool()).cloned().collect(),
                converge: random
                    .choice([Converge::Off, Converge::Off, Converge::Report, Converge::Require])
                    .unwrap(),
                ..Outline::default()
            };
            stacks.insert(name.clone(), outline);
        }
        let versions = names.into_iter().map(|name| (name, self.random.u64(1..3))).collect();
        let (settings, fingerprints) = self.source_of(versions);
        let approval = [Approval::Destructive, Approval::Manual]
            .get(self.random.usize(..12))
            .copied()
            .unwrap_or_default();
        let ttl = self.random.bool().then_some(Period::seconds(40));
        let blueprint = Blueprint {
            source: self.object("files"),
            settings,
            git: None,
            commit: None,
            ttl,
            drift: None,
            approval,
            stacks,
            fingerprints,
        };
        self.last_blueprint.insert(blueprint).clone()
    }

    fn source_of(
        &mut self,
        versions: BTreeMap<StackName, u64>,
    ) -> (Object, BTreeMap<StackName, Digest>) {
        let settings = self.object("source");
        let fingerprints = versions
            .iter()
            .map(|(name, version)| (name.clone(), fingerprint_of(*version)))
            .collect();
        self.sources.insert(settings.name.clone(), versions);
        (settings, fingerprints)
    }

    fn random_source(&mut self) -> Source {
        if self.mishap(6) {
            Source::Git(self.object("git"))
        } else {
            Source::Ready(self.random_blueprint().into())
        }
    }

    pub fn submit_destroy(&mut self, order: Option<u64>, assume_stopped: bool) {
        let options =
            DestroyOptions { keep_going: self.random.bool(), ..DestroyOptions::default() };
        self.submit(
            Cause::Request,
            Ask::Destroy { source: None, options, order, assume_stopped, decided_on: None },
        );
    }

    pub fn submit_random_request(&mut self) {
        let order =
            self.random.bool().then(|| self.requests.len() as u64 / 2 + self.random.u64(..3));
        let draw = match self.record.open_plan() {
            Some(_) if self.random.bool() => 13,
            _ if self.record.stacks.is_empty() && self.random.bool() => 0,
            _ => self.random.u32(..20),
        };
        let ask = match draw {
            0..7 => Ask::Up {
                source: self.random_source(),
                options: UpOptions { prune: self.random.u8(..4) > 0, ..UpOptions::default() },
                settings: Settings::default(),
                order,
                reset_order: false,
                group_order: None,
            },
            7..10 => {
                let assume_stopped = self.mishap(8);
                return self.submit_destroy(order, assume_stopped);
            }
            10..13 => {
                let source = (!self.mishap(4)).then(|| self.random_source());
                Ask::Plan { source, change: self.random.bool().then(|| "key".into()), adopt: false }
            }
            13..17 if !self.saved_plans.is_empty() => {
                let newest = self.saved_plans.len() - 1;
                let index = if self.mishap(4) { self.random.usize(..=newest) } else { newest };
                Ask::Apply {
                    id: self.saved_plans[index].id(),
                    saved: Some(self.saved_plans[index].clone().into()),
                }
            }
            17 => Ask::Cancel,
            18 => Ask::Extend { ttl: Some(Period::seconds(40)) },
            _ => Ask::Drift,
        };
        self.submit(Cause::Request, ask);
    }

    pub fn run_gc(&mut self) {
        let collection =
            Collection { retention: Duration::MAX, first_retry: Duration::from_secs(10) };
        let Some(Chore::Destroy { request, .. }) =
            self.record.chore(&Groups::default(), collection, self.now)
        else {
            return;
        };
        // A push can get in between gc's decision and its request.
        if self.mishap(4) {
            self.submit_random_request();
        }
        let options =
            DestroyOptions { keep_going: request.keep_going, ..DestroyOptions::default() };
        let decided_on = request.decided_on;
        self.submit(
            request.cause,
            Ask::Destroy { source: None, options, order: None, assume_stopped: false, decided_on },
        );
    }

    /// Removes what ebb names as unaccounted, and tells it so.
    pub fn clean_up_by_hand(&mut self) {
        let mut forget = Vec::new();
        for (name, stack) in &self.record.stacks {
            forget.extend(
                stack.unaccounted.iter().map(|resource| format!("{name}:{}", resource.address)),
            );
            if !stack.unaccounted.is_empty() {
                self.cloud.remove(name);
            }
        }
        self.submit(Cause::Request, Ask::Recover { forget });
        self.settle();
    }
}
