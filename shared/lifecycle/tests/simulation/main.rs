//! Seeded schedules of one environment, with the promises checked after every transition.
//!
//! Messages and inputs come twice, late and out of order; workers die between any two effects;
//! hosts are lost; steps fail. The checks look at a model of containers and of the cloud, never at
//! what the record claims. `EBB_SIMULATION_SEEDS` sets how many schedules run, and
//! `EBB_SIMULATION_SEED` runs one and prints its inputs.

mod checks;
mod engine;
mod users;
mod workers;
mod world;

use std::{collections::BTreeMap, env, panic};

use world::World;

const TURNS: usize = 400;

fn schedule(seed: u64, is_traced: bool) -> World {
    let mut world = World::new(seed, is_traced);
    for _ in 0..TURNS {
        world.take_turn();
    }
    world.destroy_in_calm();
    world
}

#[test]
fn every_schedule_keeps_the_promises_and_ends_with_nothing_left() {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    if let Some(seed) = setting("EBB_SIMULATION_SEED") {
        schedule(seed, true);
        return;
    }
    let mut seen: BTreeMap<_, u64> = BTreeMap::new();
    for seed in 0..setting("EBB_SIMULATION_SEEDS").unwrap_or(10_000) {
        let world = panic::catch_unwind(|| schedule(seed, false));
        let world = world.unwrap_or_else(|_| panic!("failed with EBB_SIMULATION_SEED={seed}"));
        world.seen.into_iter().for_each(|what| *seen.entry(what).or_default() += 1);
    }
    println!("schedules that reached each case: {seen:#?}");

    // A check that is never reached cannot fail.
    for case in world::CASES {
        assert!(seen.contains_key(case), "no schedule reached: {case}");
    }
}
