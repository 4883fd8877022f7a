//! The real module, for several proxies and workers, in virtual time. The scripts run on a real Redis.
//!
//! `SIMULATION_SEED=N cargo test --test core simulation` runs one seed again, and
//! `SIMULATION_SEEDS=N` runs that many from there, or from 0.
//! `SIMULATION_FAILURES=N` goes on until N have failed.

mod books;
mod client;
mod guarantees;
mod scenario;
mod traffic;
mod wire;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::fixtures::setting;
use crate::support::Redis;
use crate::virtual_redis::VirtualRedis;

#[test]
fn the_guarantees_hold_for_a_thousand_fleets() {
    let first = setting("SIMULATION_SEED");
    let count = setting("SIMULATION_SEEDS").unwrap_or(if first.is_some() { 1 } else { 1000 });
    let seeds = first.unwrap_or(0)..first.unwrap_or(0) + count;
    let redis = Redis::start();
    let fails = |seed: &u64| {
        let run = || {
            guarantees::check(world::World::run(
                scenario::Scenario::random(*seed),
                VirtualRedis::on(&redis),
            ))
        };
        catch_unwind(AssertUnwindSafe(run))
            .inspect_err(|_| eprintln!("That was seed {seed}."))
            .is_err()
    };
    let failed: Vec<u64> =
        seeds.filter(fails).take(setting("SIMULATION_FAILURES").unwrap_or(1) as usize).collect();
    if let Some(seed) = failed.first() {
        panic!("SIMULATION_SEED={seed}, of {failed:?}: {:?}", scenario::Scenario::random(*seed));
    }
}
