//! The real engine, for several proxies and workers, in virtual time.
//!
//! `SIMULATION_SEED=N cargo test --test core simulation` runs one seed again, and
//! `SIMULATION_SEEDS=N` runs more of them. `SIMULATION_FAILURES=N` goes on until N have failed.

mod guarantees;
pub mod redis;
mod scenario;
mod traffic;
mod world;

use crate::fixtures::setting;

#[test]
fn the_guarantees_hold_for_a_thousand_fleets() {
    let seeds = setting("SIMULATION_SEED")
        .map_or(0..setting("SIMULATION_SEEDS").unwrap_or(1000), |seed| seed..seed + 1);
    let fails = |seed: &u64| {
        let run = || guarantees::check(&world::World::run(scenario::Scenario::random(*seed)));
        std::panic::catch_unwind(run).is_err()
    };
    let failed: Vec<u64> =
        seeds.filter(fails).take(setting("SIMULATION_FAILURES").unwrap_or(1) as usize).collect();
    if let Some(seed) = failed.first() {
        panic!("SIMULATION_SEED={seed}, of {failed:?}: {:?}", scenario::Scenario::random(*seed));
    }
}
