//! The real engine, for several proxies and workers, in virtual time.
//!
//! `SIMULATION_SEED=N cargo test --test core simulation` runs one seed again, and
//! `SIMULATION_SEEDS=N` runs more of them.

mod guarantees;
mod redis;
mod scenario;
mod world;

use crate::fixtures::setting;

#[test]
fn the_guarantees_hold_for_a_thousand_fleets() {
    let seeds = setting("SIMULATION_SEED")
        .map_or(0..setting("SIMULATION_SEEDS").unwrap_or(1000), |seed| seed..seed + 1);
    for seed in seeds {
        let run = || guarantees::check(&world::World::run(scenario::Scenario::random(seed)));
        assert!(
            std::panic::catch_unwind(run).is_ok(),
            "SIMULATION_SEED={seed}: {:?}",
            scenario::Scenario::random(seed)
        );
    }
}
