//! The real module, for several proxies and workers, in virtual time.
//!
//! `SIMULATION_SEED=N cargo test --test core simulation` runs one seed again, and
//! `SIMULATION_SEEDS=N` runs that many from there, or from 0.
//! `SIMULATION_FAILURES=N` goes on until N have failed.

mod client;
mod guarantees;
pub mod redis;
mod scenario;
mod traffic;
mod world;

use crate::fixtures::setting;

/// Orders of events that only one fleet in thousands has: a repayment that fails after Redis's state
/// has come in, a deposit whose entry is replaced, a stale reply that knows of no ban, a lost call
/// whose units another worker's reply has shown, and two replies that bear one time.
#[test]
fn the_guarantees_hold_in_rare_races() {
    for seed in [3334, 6507, 6647, 7738, 8100, 9073, 12587, 13499, 14376, 26669] {
        guarantees::check(world::World::run(scenario::Scenario::with(seed, None)));
    }
    guarantees::check(world::World::run(scenario::Scenario::with(65598, Some(2))));
}

#[test]
fn the_guarantees_hold_for_a_thousand_fleets() {
    let first = setting("SIMULATION_SEED");
    let count = setting("SIMULATION_SEEDS").unwrap_or(if first.is_some() { 1 } else { 1000 });
    let seeds = first.unwrap_or(0)..first.unwrap_or(0) + count;
    let fails = |seed: &u64| {
        let run = || guarantees::check(world::World::run(scenario::Scenario::random(*seed)));
        std::panic::catch_unwind(run).is_err()
    };
    let failed: Vec<u64> =
        seeds.filter(fails).take(setting("SIMULATION_FAILURES").unwrap_or(1) as usize).collect();
    if let Some(seed) = failed.first() {
        panic!("SIMULATION_SEED={seed}, of {failed:?}: {:?}", scenario::Scenario::random(*seed));
    }
}
