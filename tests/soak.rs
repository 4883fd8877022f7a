//! `make soak`: ten minutes of load with random faults. `SOAK_SECONDS` and `SOAK_SEED` vary it.

mod support;

use std::time::{Duration, Instant};

use support::load::Load;
use support::relay::{Relay, Trouble};
use support::*;

const POLICY: &str = "
domain: test
local: {maxKeys: 20000}
rules:
- {name: bucket, except: {path: /5}, key: header.x-user, limit: 5, per: 1m, adjustable: true, showKey: true}
- {name: ahead, match: {path: /5}, key: header.x-team, limit: 100, per: 1s, tolerance: 10%}
- {name: busy, except: {path: /5}, key: header.x-team, limit: 300, per: 1s, prefetch: true}
- {name: logins, match: {path: /1}, key: header.x-user, algorithm: slidingWindow, limit: 3, per: 10s, countStatuses: 401}
- {name: slots, match: {path: /2}, key: header.x-team, algorithm: concurrency, limit: 2, lease: 1s}
- {name: smooth, match: {path: /3}, algorithm: leakyBucket, limit: 200, per: 1s, queue: 10}
- {name: tokens, match: {path: /4}, key: header.x-team, algorithm: fixedWindow, limit: 900, per: 1s, responseCost: {body: /n, default: 5}}
- {name: trial, shadow: true, limit: 100, per: 1s}";

#[test]
fn every_request_is_answered_and_memory_stays_flat() {
    let setting = |name: &str, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().unwrap())
    };
    let (duration, seed) = (
        Duration::from_secs(setting("SOAK_SECONDS", 600)),
        setting("SOAK_SEED", fastrand::u64(..)),
    );
    println!("SOAK_SEED={seed}");
    let (upstream, mut redis) = (Upstream::start(), Redis::start());
    let relay = Relay::to(redis.port);
    let envoy = Setup::new(POLICY, &upstream).redis(relay.url()).workers(2).start();
    let request = |n: usize| {
        post(&format!("/{}", n % 7), r#"{"n": 3}"#)
            .user(&n.to_string())
            .header("x-team", (n % 11).to_string())
    };
    let load = Load::start(&envoy, 32, &(0..50_000).map(request).collect::<Vec<_>>(), duration);

    let (start, mut random, mut memory) =
        (Instant::now(), fastrand::Rng::with_seed(seed), Vec::new());
    while start.elapsed() < duration {
        let (fault, length) = (random.usize(..8), random.u64(100..3000));
        match fault {
            0 => redis.process.kill(),
            1 => redis.process.signal("STOP"),
            2 => relay.set(Trouble::Slow(Duration::from_millis(random.u64(10..300)))),
            3 => relay.set(Trouble::CutReplies),
            4 => relay.set(Trouble::WrongProtocol),
            5 => redis.run("CONFIG SET maxmemory 1"),
            6 => redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())),
            _ => redis.run("SCRIPT FLUSH"),
        }
        pause(length);
        match fault {
            0 => redis.restart(),
            1 => redis.process.signal("CONT"),
            _ => relay.set(Trouble::None),
        }
        ["CONFIG SET maxmemory 0", "REPLICAOF NO ONE"]
            .into_iter()
            .for_each(|command| redis.run(command));
        pause(random.u64(100..4000));
        memory.push(envoy.process.megabytes());
        println!(
            "{:4} s  fault {fault} for {length:4} ms  {:.1} MB",
            start.elapsed().as_secs(),
            memory[memory.len() - 1]
        );
    }

    let results = load.finish();
    let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    let (early, late) = (peak(&memory[..memory.len() / 2]), peak(&memory[memory.len() / 2..]));
    println!(
        "{:?}, slowest {:?}; peak memory {early:.1} MB in the first half, {late:.1} MB in the second",
        results.statuses,
        results.percentile(100)
    );
    assert_eq!(results.count(200) + results.count(429), results.total());
    assert!(
        results.count(200) > 0
            && results.count(429) > 0
            && envoy.metric("rule_bucket_decided_locally") > 0
    );
    assert!(late <= early * 1.05);
    eventually(5, "Redis decides again", || envoy.metric("breaker_open") == 0);
}
