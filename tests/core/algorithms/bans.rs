//! Bans and resets, which are the same in Redis's script and in the burst cache.

use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use weir_core::engine::{Engine, Verdict};
use weir_core::limit::Reading;
use weir_core::policy::Policy;
use weir_core::redis::{Script, resp};
use weir_core::response::Watch;
use weir_core::sandbox::Response;
use weir_core::time::{Micros, SECOND};

use super::on_virtual_clock;
use crate::fixtures::{Memory, START, at, policy, request, seeded};
use crate::simulation::redis::{commands, is_heartbeat};
use crate::support::Redis;

/// Plays requests that come so many seconds apart and get these statuses.
fn play(
    policy: Policy,
    redis: &mut redis::Connection,
    trace: &[(i64, u16)],
) -> Vec<(bool, Vec<Reading>)> {
    let (policy, script) = (Rc::new(policy), on_virtual_clock(Script::assemble(0)));
    let heartbeat = on_virtual_clock(Script::heartbeat(0));
    let (mut engine, mut now) =
        (Engine::new(Rc::clone(&policy), Memory::default(), 1, Default::default()), 0);
    let mut exchange = |engine: &mut Engine<Memory>, now: Micros| {
        while let Some(message) = engine.poll_message(at(now)) {
            redis::cmd("SET").arg("now").arg(START + now).exec(redis).unwrap();
            let mut replies = Vec::new();
            for command in commands(&message) {
                resp::write_bulk(
                    &mut replies,
                    &[&redis::cmd("EVAL")
                        .arg(if is_heartbeat(&command) { &heartbeat } else { &script })
                        .arg(&command[2..])
                        .query::<Vec<u8>>(redis)
                        .unwrap()],
                );
            }
            engine.on_message(&replies, at(now));
        }
    };
    let play = |(id, (wait, status)): (u32, &(i64, u16))| {
        now += wait * SECOND;
        let claims = request("/").claims(&policy);
        let mut watch = Watch::new(&claims);
        let verdict = engine.begin(id, claims, at(now));
        exchange(&mut engine, now);
        let Verdict { outcome, allowances, .. } =
            verdict.or(engine.poll_verdict().map(|it| it.1)).unwrap();
        let observations = watch.on_headers(&Response::new((*status).into()).headers, Vec::new);
        observations
            .iter()
            .filter(|_| outcome.passes())
            .for_each(|it| engine.settle(id, it.rule, it.settlement, at(now)));
        engine.end(id, at(now));
        exchange(&mut engine, now);
        (outcome.passes(), allowances.iter().map(|it| it.reading).take(1).collect())
    };
    (0..).zip(trace).map(play).collect()
}

#[test]
fn redis_and_the_burst_cache_ban_and_forgive_alike() {
    let redis = Redis::start();
    let algorithms = prop::sample::select(
        [
            "algorithm: tokenBucket, per: 50s",
            "algorithm: fixedWindow, per: 50s",
            "algorithm: slidingWindow, per: 50s",
            "per: 1h",
        ]
        .as_slice(),
    );
    let additions = prop::sample::subsequence(
        ["banFor: 20s", "countStatuses: 401", "resetOnStatuses: 2xx"].as_slice(),
        1..=3,
    );
    let trace = prop::collection::vec(
        (
            prop_oneof![6 => 0..3_i64, 1 => 0..30_i64],
            prop::sample::select([401, 401, 401, 200, 500].as_slice()),
        ),
        0..25,
    );
    let agree = |(algorithm, additions, trace): (&str, Vec<&str>, Vec<(i64, u16)>)| {
        redis.run("FLUSHALL");
        let [in_lua, in_rust] = ["redis", "local"].map(|store| {
            let rule =
                format!("{{name: a, key: ip, {algorithm}, limit: 3, {}}}", additions.join(", "));
            play(
                policy(&format!("{{domain: test, store: {store}, rules: {rule}}}")),
                &mut redis.connect().unwrap(),
                &trace,
            )
        });
        prop_assert_eq!(in_lua, in_rust);
        Ok(())
    };
    TestRunner::new(seeded(150)).run(&(algorithms, additions, trace), agree).unwrap();
}
