//! More requests at once than Redis can answer within the timeout, which is no outage.

use std::collections::BTreeMap;

use crate::outages::await_recovery;
use crate::support::burst::burst;
use crate::support::load::Load;
use crate::support::*;

/// With the default timeout, and a rule for `await_recovery`.
fn policy(rules: impl IntoIterator<Item = String>) -> String {
    let rules: Vec<String> = rules
        .into_iter()
        .map(|rule| format!("{{match: {{path: /burst}}, per: 1h, algorithm: fixedWindow, {rule}}}"))
        .collect();
    format!(
        "{{domain: test, rules: [{{name: user, match: {{path: /}}, key: header.x-user, limit: 9, per: 1s}}, {}]}}",
        rules.join(",")
    )
}

#[track_caller]
fn assert_no_fallback(envoy: &Envoy) {
    assert_eq!(
        envoy.metric("(rule_burst.*_decided_locally|redis_errors_overloaded|host_errors)"),
        0
    );
}

#[test]
fn five_thousand_streams_on_one_worker_are_all_decided_by_redis() {
    let stack =
        Stack::start(&policy(["name: burst, limit: 100000, onRedisError: deny".to_owned()]));
    await_recovery(&stack.envoy);
    assert_eq!(burst(&[&stack.envoy], "/burst", 5_000), BTreeMap::from([(200, 5_000)]));
    assert_no_fallback(&stack.envoy);
}

#[test]
fn eighteen_thousand_over_three_proxies_get_exactly_the_limit() {
    let policy = policy(["name: burst, limit: 9000, localShare: full".to_owned()]);
    let stack = Stack::with(&policy, Setup::answering_itself);
    let [second, third] = [(); 2].map(|()| stack.another(&policy).answering_itself().start());
    let fleet = [&stack.envoy, &second, &third];
    fleet.into_iter().for_each(await_recovery);
    assert_eq!(burst(&fleet, "/burst", 6_000), BTreeMap::from([(200, 9_000), (429, 9_000)]));
    fleet.into_iter().for_each(assert_no_fallback);
}

#[test]
fn a_hundred_rules_on_each_request_are_all_decided_by_redis() {
    let stack = Stack::start(&policy((0..100).map(|n| format!("name: burst{n}, limit: 100000"))));
    await_recovery(&stack.envoy);
    assert_eq!(Load::count(&stack.envoy, 64, &[get("/burst")], 1_000).count(200), 1_000);
    assert_no_fallback(&stack.envoy);
}

#[test]
fn past_the_bound_on_waiting_a_flood_is_turned_away_and_widens_no_limit() {
    let rules = (0..100)
        .map(|n| format!("- {{name: r{n}, algorithm: fixedWindow, limit: 300, per: 1h}}\n"));
    let policy = patient(&rules.collect::<String>()).replace("10s", "1m");
    let stack = Stack::with(&policy, |setup| setup.answering_itself().access_log());
    assert_eq!(get("/").send(&stack.envoy).status, 200);
    stack.redis.process.signal("STOP");
    let statuses = std::thread::scope(|scope| {
        let flood = scope.spawn(|| burst(&[&stack.envoy], "/", 1_000));
        eventually(20, "requests are turned away", || {
            stack.envoy.metric("redis_errors_overloaded") > 400
        });
        stack.redis.process.signal("CONT");
        flood.join().unwrap()
    });
    assert_eq!(
        (statuses[&200], statuses[&503] as u64),
        (299, stack.envoy.metric("redis_errors_overloaded"))
    );
    assert_eq!(stack.envoy.metric("(breaker_open|rule_.*_decided_locally)"), 0);
    assert!(
        stack
            .envoy
            .access_log(1_001)
            .iter()
            .any(|line| line.ends_with("503 r0 unavailable overloaded"))
    );
    assert!(matches!(&stack.envoy.log()[..], [line] if line.contains("(overloaded)")));
}
