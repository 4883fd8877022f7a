//! One limit for many proxies and workers.

use std::time::Duration;

use crate::support::client::passed;
use crate::support::load::Load;
use crate::support::*;

#[test]
fn parallel_requests_over_two_proxies_get_exactly_the_burst() {
    let (stack, second) =
        Stack::pair(&patient("- {name: all, key: header.x-user, limit: 1, per: 1h, burst: 50}"));
    let responses = get("/").user("ada").at_once(200, &[&stack.envoy, &second]);
    assert_eq!((passed(&statuses(&responses)), stack.upstream.count("/")), (50, 50));

    let mut left: Vec<u64> =
        responses.iter().filter(|it| it.status == 200).filter_map(Response::remaining).collect();
    left.sort_unstable();
    assert_eq!(left, (0..50).collect::<Vec<_>>());
    assert_eq!(stack.envoy.log(), [""; 0]);

    let keys: Vec<String> = stack.redis.query("KEYS *");
    assert!(
        keys.iter().all(|key| key.starts_with("weir:1:test:") && !key.contains(":ada")),
        "{keys:?}"
    );
    assert!(keys.iter().all(|key| stack.redis.query::<i64>(&format!("PTTL {key}")) > 0));
}

#[test]
fn a_local_store_is_exact_over_four_workers() {
    let upstream = Upstream::start();
    let policy = "{domain: test, store: local, rules: [
        {name: user, key: header.x-user, limit: 1, per: 1h, burst: 50},
        {name: team, key: header.x-team, algorithm: slidingWindow, limit: 70, per: 1h}]}";
    let envoy = Setup::new(policy, &upstream).workers(4).start();
    for (user, expected) in [("ada", 50), ("bob", 20)] {
        let request = get(&format!("/{user}")).user(user).header("x-team", "red");
        assert_eq!(passed(&statuses(&request.at_once(200, &[&envoy]))), expected);
        assert_eq!(upstream.count(&format!("/{user}")), expected);
    }
}

#[test]
fn flushing_scripts_under_load_changes_no_decision() {
    let stack =
        Stack::with(&patient("- {name: all, limit: 1, per: 1h, burst: 1000}"), |it| it.workers(2));
    let load = Load::start(&stack.envoy, 16, &[get("/")], Duration::from_secs(60));
    eventually(50, "the burst is spent", || {
        (0..20).for_each(|_| stack.redis.run("SCRIPT FLUSH"));
        stack.envoy.metric("rule_all_refused") > 100
    });
    let results = load.stop();
    assert_eq!((results.count(200), results.count(429)), (1000, results.total() - 1000));
    assert_eq!(stack.envoy.metric("(rule_all_decided_locally|redis_errors_.*)"), 0);
    assert!(stack.redis.query::<String>("INFO errorstats").contains("NOSCRIPT"));
}

#[test]
fn thousands_refused_at_once_leave_the_filter_alive() {
    // With `countStatuses` no refusal is remembered, so every one comes back from Redis.
    let stack = Stack::start(&patient(
        "- {name: all, key: header.x-user, limit: 1, per: 1h, burst: 1, countStatuses: 200}",
    ));
    assert_eq!(passed(&statuses(&get("/").user("ada").at_once(3000, &[&stack.envoy]))), 1);
    assert_eq!(get("/").user("bob").repeat(2, &stack.envoy), [200, 429]);
}

#[test]
fn a_refusal_costs_nothing_under_any_rule() {
    let stack = Stack::start(&patient(USER_WITHIN_TEAM));
    assert_user_within_team(&stack.envoy);
}

pub const USER_WITHIN_TEAM: &str = "
- {name: user, key: header.x-user, limit: 1, per: 1h, burst: 5}
- {name: team, key: header.x-team, limit: 10, per: 1h, algorithm: fixedWindow}";

pub fn assert_user_within_team(envoy: &Envoy) {
    for team in ["red", "green", "blue", "grey"] {
        let member = |user: &str| get("/").user(&format!("{team}-{user}")).header("x-team", team);
        assert_eq!(
            [
                member("a").passes(8, envoy),
                member("b").passes(5, envoy),
                member("c").passes(2, envoy)
            ],
            [5, 5, 0]
        );
        let elsewhere = get("/").user(&format!("{team}-c")).header("x-team", format!("{team}-2"));
        assert_eq!(elsewhere.passes(6, envoy), 5);
    }
}

#[test]
fn a_spent_key_is_refused_without_a_call_until_it_has_room() {
    let stack = Stack::start(&patient("- {name: all, limit: 1, per: 3s}"));
    assert_eq!(get("/").repeat(2, &stack.envoy), [200, 429]);
    let before = stack.redis.script_calls();
    let responses: Vec<Response> = (0..100).map(|_| get("/").send(&stack.envoy)).collect();
    assert_eq!(statuses(&responses), [429; 100]);
    assert!(stack.redis.script_calls() - before < 10);

    pause(1000 * responses[99].number("retry-after").unwrap());
    assert_eq!(get("/").send(&stack.envoy).status, 200);
}

#[test]
fn prefetch_keeps_its_bound_on_two_proxies_and_returns_what_it_does_not_spend() {
    let (stack, second) = Stack::pair(&patient(
        "- {name: rate, match: {path: /rate}, limit: 200, per: 1s, burst: 400, prefetch: true}\n\
         - {name: quota, match: {path: /quota}, limit: 100000, per: 366d, burst: 1000000, prefetch: true}",
    ));
    let run = |path: &str| {
        let start = std::time::Instant::now();
        let loads = [&stack.envoy, &second]
            .map(|it| Load::start(it, 4, &[get(path)], Duration::from_secs(2)));
        (
            loads.map(|load| load.finish().count(200)).iter().sum::<usize>(),
            start.elapsed().as_secs_f64(),
        )
    };
    let (admitted, seconds) = run("/rate");
    assert!(
        admitted >= 400 && admitted as f64 <= 400.0 + 200.0 * seconds,
        "{admitted} in {seconds} s"
    );

    let calls = stack.redis.script_calls();
    let (admitted, _) = run("/quota");
    assert!(
        (stack.redis.script_calls() - calls) * 4 < admitted as u64,
        "most requests need no call"
    );
    let inspect = || crate::operator::inspect(&stack.envoy, &[&stack.redis.url()], "quota", &[]);
    eventually(5, "unspent tokens return", || inspect()["used"] == admitted);
}
