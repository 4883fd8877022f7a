use serde_json::json;

use super::*;
use crate::engine::testing::{Memory, at, clock, policy};
use crate::redis::heartbeat::Fleet;
use crate::redis::heartbeat::HeartbeatReply;
use crate::stored::cells::Canary;

fn workers<const N: usize>(clusters: [&str; N]) -> [Health<Memory>; N] {
    let (mut policy, memory) = (policy(json!({})), Memory::default());
    clusters.map(|cluster| {
        policy.redis.envoy_cluster = cluster.to_owned();
        Health::new(
            &policy,
            memory.clone(),
            &Namespace::of(&policy, &memory),
            Owner(7),
            ProxyInfo::default(),
        )
    })
}

/// Ticks, and answers every probe that follows. Gives their number.
fn tick(worker: &mut Health<Memory>, time: i64, answer: Result<i64, Cause>) -> usize {
    let (mut out, mut probes) = (Output::default(), 0);
    worker.on_tick(false, at(time), clock(time), &mut out);
    while let Some(event) = out.events.pop_front() {
        if let Event::Probe { .. } = event {
            probes += 1;
            let fleet = |proxies| Fleet { proxies, has_capabilities: true, pauses: Vec::new() };
            let reply = answer.map(|it| HeartbeatReply {
                number: 0,
                canary: Canary::default(),
                fleet: Some(fleet(it)),
            });
            worker.on_probed(0, reply.as_ref().map_err(|it| *it), at(time), clock(time), &mut out);
        }
    }
    probes
}

#[test]
fn a_process_probes_once_a_second_until_a_minute_passes_without_a_request() {
    let mut workers = workers(["weir"; 16]);
    assert_eq!(tick(&mut workers[0], 0, Ok(1)), 0, "none before the first request");
    workers.iter_mut().for_each(|worker| worker.last_request = Some(at(0).monotonic));
    let mut probes = |seconds: std::ops::Range<i64>| -> usize {
        let ticks = (seconds.start * 1_000..seconds.end * 1_000).step_by(100);
        ticks
            .map(|time| workers.iter_mut().map(|worker| tick(worker, time, Ok(3))).sum::<usize>())
            .sum()
    };
    assert_eq!((probes(0..60), probes(60..200)), (60, 0));
    assert_eq!(workers[15].replicas(), 3);
}

#[test]
fn an_outage_reaches_the_workers_of_the_same_cluster_and_no_others() {
    let mut workers = workers(["weir", "weir", "other"]);
    workers[0].last_request = Some(at(0).monotonic);
    assert_eq!(tick(&mut workers[0], 1_000, Err(Cause::Connection)), 2);
    let wakes = workers
        .each_mut()
        .map(|worker| worker.on_request(at(1_001), clock(1_001), &mut Output::default()));
    assert_eq!(wakes, [false, true, true]);
    assert_eq!(workers.each_ref().map(|it| it.is_down(0)), [true, true, false]);
    assert_eq!(
        tick(&mut workers[0], 70_000, Err(Cause::Connection)),
        0,
        "an idle worker stops probing"
    );
}

#[test]
fn news_of_an_outage_ends_the_wait_for_a_briefing() {
    let [mut finder, mut woken] = workers(["weir"; 2]);
    woken.on_request(at(990), clock(990), &mut Output::default());
    assert!(matches!(woken.first_status, FirstStatus::Awaited { .. }));
    finder.on_request(at(1_000), clock(1_000), &mut Output::default());
    for _ in 0..2 {
        finder.on_probed(
            0,
            Err(Cause::Connection),
            at(1_000),
            clock(1_000),
            &mut Output::default(),
        );
    }
    woken.on_tick(false, at(1_045), clock(1_045), &mut Output::default());
    assert_eq!((woken.is_down(0), woken.first_status), (true, FirstStatus::Known));
}
