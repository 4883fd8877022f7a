//! Each way in which Redis or the way to it can fail: the answers, the waiting, the metric, the one
//! line in the log, and the recovery.

use std::time::Duration;

use serde_json::json;

use crate::outages::{POLICY, assert_limits_alone, await_recovery, stranger};
use crate::support::load::Load;
use crate::support::relay::{Relay, Trouble};
use crate::support::*;

#[track_caller]
pub fn assert_outage(envoy: &Envoy, cause: &str) {
    assert_limits_alone(envoy);
    eventually(5, "the breaker opens", || envoy.metric("breaker_open") == 1);
    assert!(envoy.metric(&format!("redis_errors_{cause}")) > 0);
    assert!(envoy.metric("rule_user_decided_locally") >= 15);
    // Long enough for more probes to fail.
    pause(600);
    let log = envoy.log();
    assert!(
        log.len() == 1
            && log[0].contains("Redis is unavailable")
            && log[0].contains(&format!("({cause})")),
        "{log:#?}"
    );
}

#[track_caller]
pub fn assert_recovery(envoy: &Envoy) {
    await_recovery(envoy);
    let log = envoy.log();
    assert!(log.iter().any(|line| line.contains("Redis is back")), "{log:#?}");
    assert_eq!(stranger().passes(12, envoy), 10);
}

fn fault(cause: &str, begin: impl FnOnce(&mut Redis), end: impl FnOnce(&mut Redis)) {
    let mut stack = Stack::with(POLICY, |setup| setup.workers(2));
    await_recovery(&stack.envoy);
    begin(&mut stack.redis);
    assert_outage(&stack.envoy, cause);
    end(&mut stack.redis);
    assert_recovery(&stack.envoy);
}

fn network_fault(cause: &str, trouble: Trouble) {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let relay = Relay::to(redis.port);
    let envoy = Setup::new(POLICY, &upstream).redis(relay.url()).workers(2).start();
    await_recovery(&envoy);
    relay.set(trouble);
    assert_outage(&envoy, cause);
    relay.set(Trouble::None);
    assert_recovery(&envoy);
}

#[test]
fn killed() {
    fault("connection", |redis| redis.process.kill(), Redis::restart);
}

#[test]
fn frozen() {
    fault("timeout", |redis| redis.process.signal("STOP"), |redis| redis.process.signal("CONT"));
}

#[test]
fn slow() {
    network_fault("timeout", Trouble::Slow(Duration::from_millis(700)));
}

#[test]
fn connection_cut_in_mid_reply() {
    network_fault("connection", Trouble::CutReplies);
}

#[test]
fn server_that_does_not_speak_resp() {
    network_fault("connection", Trouble::WrongProtocol);
}

#[test]
fn the_port_of_a_web_server() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let relay = Relay::to(redis.port);
    relay.set(Trouble::WebServer);
    let envoy = Setup::new(POLICY, &upstream).redis(relay.url()).workers(2).start();
    assert_outage(&envoy, "connection");
    assert_eq!(envoy.stat("weir_redis.membership_healthy"), 0);
    relay.set(Trouble::None);
    assert_recovery(&envoy);
}

#[test]
fn out_of_memory() {
    fault(
        "out_of_memory",
        |redis| redis.run("CONFIG SET maxmemory 1"),
        |redis| redis.run("CONFIG SET maxmemory 0"),
    );
}

#[test]
fn demoted_to_a_replica() {
    let demote = |redis: &mut Redis| redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    fault("read_only", demote, |redis| redis.run("REPLICAOF NO ONE"));
}

#[test]
fn busy_in_a_script() {
    let occupy = |redis: &mut Redis| {
        redis.run("CONFIG SET lua-time-limit 10");
        let mut connection = redis.connect().unwrap();
        std::thread::spawn(move || {
            ::redis::cmd("EVAL").arg("for _ = 1, 1e10 do end").arg(0).exec(&mut connection)
        });
        eventually(5, "Redis is busy", || redis.try_query::<()>("GET any").is_err());
    };
    fault("busy", occupy, |redis| redis.run("SCRIPT KILL"));
}

#[test]
fn wrong_password() {
    let (upstream, redis) = (Upstream::start(), Redis::with(&["--requirepass", "other"]));
    let setup = Setup::new(POLICY, &upstream)
        .redis(redis.url())
        .flags(&["--redis-password-env", "PASSWORD"]);
    let envoy = setup.variable("PASSWORD", "hunter2").workers(2).start();
    assert_outage(&envoy, "auth");
    redis.run("CONFIG SET requirepass hunter2");
    assert_recovery(&envoy);
    assert!(!envoy.process.log().contains("hunter2"));
}

#[test]
fn restarted_empty() {
    let mut stack = Stack::start(POLICY);
    assert_eq!(get("/").user("ada").passes(4, &stack.envoy), 4);
    stack.redis.restart();
    await_recovery(&stack.envoy);
    // Redis has lost the script and the counts, and its word stands.
    assert_eq!(get("/").user("ada").passes(12, &stack.envoy), 10);
    assert!(stack.envoy.log().len() <= 2, "{:#?}", stack.envoy.log());
}

#[test]
fn flapping() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let relay = Relay::to(redis.port);
    let envoy = Setup::new(POLICY, &upstream).redis(relay.url()).workers(2).start();
    let load = Load::start(
        &envoy,
        4,
        &[get("/").user("ada"), get("/").user("bob")],
        Duration::from_secs(60),
    );
    for _ in 0..5 {
        for trouble in [Trouble::None, Trouble::WrongProtocol] {
            relay.set(trouble);
            pause(600);
        }
    }
    let results = load.stop();
    assert_eq!((results.count(200), results.count(429)), (20, results.total() - 20));
    assert!(results.percentile(100) < Duration::from_secs(1));
    assert!(envoy.metric("redis_errors_connection") >= 5);
    relay.set(Trouble::None);
    assert_recovery(&envoy);
    assert!(
        envoy.log().len() <= 2 * 5 + 1,
        "two lines for each outage at most: {:#?}",
        envoy.log()
    );
}

#[test]
fn a_key_of_the_wrong_type_or_with_a_corrupt_value() {
    let stack = Stack::start(POLICY);
    for (user, damage) in [("ada", "LPUSH"), ("bob", "SET")] {
        let key = crate::operator::inspect(&stack.envoy, &[&stack.redis.url()], "user", &[user])["redisKeys"][0].clone();
        stack.redis.run(&format!("{damage} {} {}", key.as_str().unwrap(), "x".repeat(40)));
        assert_eq!(get("/").user(user).passes(15, &stack.envoy), 10);
    }
    assert_eq!(stranger().passes(12, &stack.envoy), 10);
    assert_eq!(
        (stack.envoy.metric("rule_user_decided_locally"), stack.envoy.metric("breaker_open")),
        (30, 0)
    );
    assert!(stack.envoy.metric("redis_errors_bad_key") >= 30);
    let log = stack.envoy.log();
    assert!(
        log.len() == 1 && log[0].contains("rule \"user\"") && log[0].contains("(bad_key)"),
        "{log:#?}"
    );

    stack.redis.run("FLUSHALL");
    assert_eq!(get("/").user("bob").send(&stack.envoy).header("x-ratelimit-limit"), Some("10"));
    assert_eq!(stack.envoy.metric("rule_user_decided_locally"), 30);
}

#[test]
fn a_key_of_the_wrong_type_under_concurrency_fails_no_other_in_its_call() {
    let stack = Stack::start(&patient(
        "- {name: user, key: header.x-user, algorithm: concurrency, limit: 2, overrides: {match: {path: /big}, limit: 5}}
- {name: all, limit: 99, per: 1m}",
    ));
    let key = crate::operator::inspect(&stack.envoy, &[&stack.redis.url()], "user", &["ada"])["redisKeys"][0].clone();
    stack.redis.run(&format!("LPUSH {} x", key.as_str().unwrap()));
    assert_eq!(get("/").user("ada").send(&stack.envoy).status, 200);
    assert_eq!(
        ["user", "all"].map(|it| stack.envoy.metric(&format!("rule_{it}_decided_locally"))),
        [1, 0]
    );
}

#[test]
fn a_missing_cluster() {
    // Passed as it is, this name would parse as a protobuf and abort Envoy.
    let policy = POLICY.replace("timeout:", "envoyCluster: hi, timeout:");
    let stack = Stack::with(&policy, |setup| {
        setup.workers(2).patch(|bootstrap, _| {
            bootstrap["static_resources"]["clusters"][1]["name"] = json!("other")
        })
    });
    assert_outage(&stack.envoy, "bridge");
}

/// On Kubernetes, a pod that lacks Redis's secret is sent all but this cluster.
#[test]
fn a_missing_cluster_to_redis() {
    let stack = Stack::with(POLICY, |setup| {
        setup.patch(|bootstrap, _| {
            _ = bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().pop()
        })
    });
    assert_outage(&stack.envoy, "connection");
}

#[test]
fn a_missing_bridge() {
    let stack = Stack::with(POLICY, |setup| {
        let misname = |bootstrap: &mut serde_json::Value, _: &_| {
            bootstrap["static_resources"]["listeners"][1]["name"] = json!("other")
        };
        setup.workers(2).patch(misname).dynamic_listeners()
    });
    assert_outage(&stack.envoy, "bridge");
    assert!(stack.envoy.update(stack.another(POLICY).bootstrap()));
    assert_recovery(&stack.envoy);
}

#[test]
fn a_cluster_that_leads_straight_to_redis() {
    let stack = Stack::with(POLICY, |setup| {
        setup.patch(|bootstrap, _| {
            let clusters = &mut bootstrap["static_resources"]["clusters"];
            clusters[1]["load_assignment"] = clusters[2]["load_assignment"].clone();
        })
    });
    assert_limits_alone(&stack.envoy);
    eventually(5, "the breaker opens", || stack.envoy.metric("breaker_open") == 1);
    assert_eq!(stack.envoy.log().len(), 1);
}
