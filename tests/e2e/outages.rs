//! Limits while Redis is away, and what is charged when it returns.

use std::time::Duration;

use crate::support::client::passed;
use crate::support::*;

pub const TIMEOUT: Duration = Duration::from_millis(500);

/// Ten for each user, with a timeout that can be told from a crowded machine's own delays.
pub const POLICY: &str = "{domain: test, redis: {timeout: 500ms}, rules: [
    {name: user, key: header.x-user, onMissingKey: skip, limit: 1, per: 1h, burst: 10}]}";

pub fn stranger() -> client::Request {
    get("/").user(&fastrand::u64(..).to_string())
}

/// Waits until every worker has Redis decide, for at most the promised 5 s.
#[track_caller]
pub fn await_recovery(envoy: &Envoy) {
    await_redis(envoy, 5);
}

#[track_caller]
pub fn await_redis(envoy: &Envoy, seconds: u64) {
    eventually(seconds, "Redis decides again", || {
        let before = envoy.metric("rule_.*_decided_locally");
        (0..12).for_each(|_| drop(stranger().send(envoy)));
        envoy.metric("rule_.*_decided_locally") == before && envoy.metric("breaker_open") == 0
    });
}

/// A new key gets exactly its limit, nobody waits past the timeout, and soon nobody waits at all.
#[track_caller]
pub fn assert_limits_alone(envoy: &Envoy) {
    let request = stranger();
    let answers: Vec<_> = (0..15).map(|_| request.timed(envoy)).collect();
    let waits: Vec<Duration> = answers.iter().map(|(_, wait)| *wait).collect();
    assert_eq!(
        answers.iter().map(|(it, _)| it.status).collect::<Vec<_>>(),
        [[200; 10].as_slice(), &[429; 5]].concat()
    );
    assert!(waits.iter().all(|wait| *wait < 2 * TIMEOUT), "{waits:?}");
    assert!(waits[3..].iter().all(|wait| *wait < TIMEOUT), "{waits:?}");
}

fn assert_shared_again(first: &Envoy, second: &Envoy) {
    [first, second].into_iter().for_each(await_recovery);
    let request = stranger();
    assert_eq!((request.passes(6, first), request.passes(6, second)), (6, 4));
}

fn survives(stop: impl Fn(&mut Redis), resume: impl Fn(&mut Redis)) {
    let (mut stack, second) = Stack::pair(POLICY);
    assert_shared_again(&stack.envoy, &second);
    assert_eq!(get("/").user("spent").passes(10, &stack.envoy), 10);
    assert_eq!(get("/").user("four-left").passes(6, &stack.envoy), 6);

    stop(&mut stack.redis);
    [&stack.envoy, &second].into_iter().for_each(assert_limits_alone);
    assert_eq!(get("/").user("spent").passes(3, &stack.envoy), 0);
    assert_eq!(get("/").user("four-left").passes(8, &stack.envoy), 4);

    resume(&mut stack.redis);
    assert_shared_again(&stack.envoy, &second);
}

#[test]
fn limits_survive_redis_being_killed() {
    survives(|redis| redis.process.kill(), Redis::restart);
}

#[test]
fn limits_survive_redis_being_frozen() {
    survives(|redis| redis.process.signal("STOP"), |redis| redis.process.signal("CONT"));
}

#[test]
fn limits_hold_when_redis_is_absent_at_start() {
    let (upstream, mut redis) = (Upstream::start(), Redis::start());
    redis.process.kill();
    let [first, second] =
        [(); 2].map(|()| Setup::new(POLICY, &upstream).redis(redis.url()).workers(2).start());
    [&first, &second].into_iter().for_each(assert_limits_alone);
    redis.restart();
    assert_shared_again(&first, &second);
}

#[test]
fn thousands_timing_out_at_once_leave_the_filter_alive() {
    let stack = Stack::start(POLICY);
    await_recovery(&stack.envoy);
    stack.redis.process.signal("STOP");
    assert_eq!(passed(&statuses(&stranger().at_once(3000, &[&stack.envoy]))), 10);
    assert!(stack.envoy.metric("redis_errors_timeout") > 300);
    stack.redis.process.signal("CONT");
    await_recovery(&stack.envoy);
}

#[test]
fn on_redis_error_can_allow_or_deny() {
    let mut stack = Stack::start(&patient(
        "- {name: open, match: {path: /open}, limit: 1, per: 1m, onRedisError: allow}\n\
         - {name: shut, match: {path: /shut}, limit: 1, per: 1m, onRedisError: deny}\n\
         - {name: both, match: {path: [/shut, /other]}, limit: 1, per: 1m}\n\
         - {name: none, match: {path: /none}, limit: 0, per: 1m, onRedisError: allow}",
    ));
    stack.redis.process.kill();
    assert_eq!(get("/open").repeat(3, &stack.envoy), [200; 3]);
    assert_eq!(get("/shut").repeat(2, &stack.envoy), [503; 2]);
    assert_eq!(get("/other").repeat(2, &stack.envoy), [200, 429], "a 503 costs nothing");
    assert_eq!(get("/none").repeat(1, &stack.envoy), [429]);
    assert_eq!(stack.upstream.count("/shut"), 0);
}

#[test]
fn a_fleet_in_an_outage_admits_one_limit_between_them() {
    let policy = patient(
        "- {name: all, match: {path: /all}, algorithm: fixedWindow, limit: 90, per: 1h}\n\
         - {name: each, match: {path: /each}, algorithm: fixedWindow, limit: 9, per: 1h, localShare: full}",
    );
    let (mut stack, second) = Stack::pair(&policy);
    let third = stack.another(&policy).start();
    let told = stack.another(&format!("local: {{replicas: 4}}\n{policy}"));
    let fleet = [&stack.envoy, &second, &third];
    fleet.iter().for_each(|envoy| drop(get("/").send(envoy)));
    eventually(5, "the proxies count themselves", || {
        stack.redis.query::<u32>("ZCARD weir:1:test:proxies:0") == 3
    });
    pause(2000);

    stack.redis.process.kill();
    assert_eq!(fleet.map(|envoy| get("/all").passes(50, envoy)), [30; 3]);
    assert_eq!(fleet.map(|envoy| get("/each").passes(12, envoy)), [9; 3]);
    assert_eq!(get("/all").passes(50, &told.start()), 23, "90 / 4, rounded up");
}

fn is_charged_afterwards(stop: impl Fn(&mut Redis), resume: impl Fn(&mut Redis)) {
    let rule = |name: &str| {
        format!(
            "{{name: {name}, match: {{path: /{name}}}, key: header.x-user, algorithm: {name}, limit: 20, per: 1d}}"
        )
    };
    let names = ["tokenBucket", "fixedWindow", "slidingWindow"];
    let policy = format!(
        "{{domain: test, redis: {{timeout: 500ms}}, rules: [{}]}}",
        names.map(rule).join(",")
    );
    let (mut stack, second) = Stack::pair(&policy);
    let request = |name: &str, user: &str| get(&format!("/{name}")).user(user);
    assert_eq!(request("tokenBucket", "warm").passes(4, &stack.envoy), 4);

    stop(&mut stack.redis);
    for name in names {
        assert_eq!(request(name, "ada").passes(15, &stack.envoy), 15);
        assert_eq!(
            [&stack.envoy, &second].map(|envoy| request(name, "bob").passes(15, envoy)),
            [15; 2]
        );
    }
    resume(&mut stack.redis);
    pause(5000);
    for name in names {
        assert_eq!(request(name, "ada").passes(10, &second), 5, "{name}");
        let bob = crate::operator::inspect(&second, &[&stack.redis.url()], name, &["bob"]);
        assert_eq!(bob["used"], 20, "{name} is never charged below empty");
    }
}

#[test]
fn what_was_admitted_is_charged_to_a_restarted_redis() {
    is_charged_afterwards(|redis| redis.process.kill(), Redis::restart);
}

#[test]
fn what_a_frozen_redis_ran_late_is_not_charged_twice() {
    is_charged_afterwards(
        |redis| redis.process.signal("STOP"),
        |redis| redis.process.signal("CONT"),
    );
}

#[test]
fn a_flood_of_new_keys_does_not_free_a_spent_one() {
    let upstream = Upstream::start();
    let policy = "{domain: test, store: local, local: {maxKeys: 64}, rules: {name: user, key: header.x-user, limit: 2, per: 1h, burst: 2}}";
    let envoy = Setup::new(policy, &upstream).workers(2).start();
    assert_eq!(
        (get("/").user("refused").passes(3, &envoy), get("/").user("spent").passes(2, &envoy)),
        (2, 2)
    );
    (0..1000).for_each(|_| assert_eq!(stranger().send(&envoy).status, 200));
    eventually(5, "each eviction is counted", || envoy.metric("cache_evictions") == 1002 - 64);
    assert_eq!(["refused", "spent"].map(|user| get("/").user(user).send(&envoy).status), [429; 2]);
    assert_eq!(stranger().passes(3, &envoy), 2, "a newcomer is still limited");
}

#[test]
fn logins_that_began_in_an_outage_are_refunded_in_redis() {
    let mut stack = Stack::start(&patient(
        "- {name: logins, key: header.x-user, algorithm: slidingWindow, limit: 5, per: 1h, countStatuses: 401}",
    ));
    stack.redis.process.kill();
    eventually(5, "the outage is known", || {
        stranger().send(&stack.envoy).status == 200 && stack.envoy.metric("breaker_open") == 1
    });
    let mut logins =
        [(); 5].map(|()| get("/login").user("ada").header("x-do-wait", "5000").begin(&stack.envoy));
    eventually(5, "they are admitted", || stack.upstream.count("/login") == 5);
    stack.redis.restart();
    let used = || {
        crate::operator::inspect(&stack.envoy, &[&stack.redis.url()], "logins", &["ada"])["used"]
            .clone()
    };
    eventually(5, "Redis is told of them", || used() == 5);
    assert!(logins.iter_mut().all(|login| client::receive(login).unwrap().status == 200));
    eventually(5, "Redis is told of their refunds", || used() == 0);
    assert_eq!(
        get("/").user("ada").header("x-do-status", "401").repeat(6, &stack.envoy),
        [401, 401, 401, 401, 401, 429]
    );
}

#[test]
fn one_domain_s_two_redises_fail_apart() {
    let policy = |name: &str| {
        format!(
            "{{domain: test, redis: {{envoyCluster: {name}, timeout: 10s}}, rules: {{name: {name}, match: {{path: /{name}}}, limit: 99, per: 1s, onRedisError: deny}}}}"
        )
    };
    let (upstream, other) = (Upstream::start(), Redis::start());
    let second = Setup::new(&policy("b"), &upstream).redis(other.url()).bootstrap();
    let mut stack = Stack::with(&policy("a"), |setup| setup.with_weir_of(second));
    assert_eq!(["/a", "/b"].map(|path| get(path).send(&stack.envoy).status), [200, 200]);
    stack.redis.process.kill();
    for _ in 0..20 {
        assert_eq!(["/a", "/b"].map(|path| get(path).send(&stack.envoy).status), [503, 200]);
        pause(50);
    }
}

#[test]
fn many_workers_send_one_probe_a_second_between_them() {
    let stack = Stack::with(POLICY, |setup| setup.workers(6));
    get("/").at_once(200, &[&stack.envoy]);
    pause(1000);
    let (before, start) = (stack.redis.script_calls(), std::time::Instant::now());
    pause(3000);
    let probes = stack.redis.script_calls() - before;
    assert!((1..=start.elapsed().as_secs() + 1).contains(&probes), "{probes}");
}
