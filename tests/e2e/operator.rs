//! `weir inspect` and `weir reset`, against the counters of a running proxy.

use std::process::Command;

use serde_json::Value;

use crate::support::process::{error_of, stdout};
use crate::support::*;

fn command(verb: &str, envoy: &Envoy, urls: &[&str], rule: &str, rest: &[&str]) -> Command {
    let mut command = weir();
    command.arg(verb).arg(envoy.file("policy.yaml")).args(["--rule", rule]).args(rest);
    command.args(urls.iter().flat_map(|url| ["--redis", url]));
    command
}

#[track_caller]
pub fn operate(verb: &str, envoy: &Envoy, urls: &[&str], rule: &str, rest: &[&str]) -> Value {
    serde_json::from_str(&stdout(command(verb, envoy, urls, rule, rest).arg("--json"))).unwrap()
}

#[track_caller]
pub fn inspect(envoy: &Envoy, urls: &[&str], rule: &str, rest: &[&str]) -> Value {
    operate("inspect", envoy, urls, rule, rest)
}

#[test]
fn a_reset_lifts_a_block_under_every_algorithm_within_a_second() {
    let rules = [
        ("tokenBucket", "per: 1d"),
        ("fixedWindow", "per: 1mo, timeZone: Europe/Berlin"),
        ("slidingWindow", "per: 1d"),
        ("leakyBucket", "per: 1d, queue: 0"),
        ("concurrency", "lease: 1h"),
        ("springCloudGateway", "per: 1s, burst: 900, cost: 900, routeId: orders"),
    ];
    let lines = rules.map(|(name, own)| {
        format!("- {{name: {name}, match: {{path: /{name}}}, key: header.x-user, algorithm: {name}, limit: 1, {own}}}")
    });
    let stack = Stack::start(&patient(&lines.join("\n")));
    let (envoy, url) = (&stack.envoy, stack.redis.url());
    let mut held = Vec::new();
    for (name, _) in rules {
        let request = |user| get(&format!("/{name}")).user(user);
        held.extend(
            ["ada", "bob"].map(|user| request(user).header("x-do-wait", "60000").begin(envoy)),
        );
        eventually(10, "both are admitted", || stack.upstream.count(&format!("/{name}")) == 2);
        assert_eq!(request("ada").send(envoy).status, 429, "{name}");
        let state = inspect(envoy, &[&url], name, &["ada"]);
        assert!(state["refused"] == true && state["used"].as_u64() >= Some(1), "{state}");
        assert_eq!(operate("reset", envoy, &[&url], name, &["ada"])["cleared"], true);
    }
    pause(1000);
    for (name, _) in rules {
        assert_eq!(
            ["ada", "bob"].map(|user| get(&format!("/{name}")).user(user).send(envoy).status),
            [200, 429],
            "{name}"
        );
    }
}

#[test]
fn values_are_read_as_the_filter_reads_them_and_mistakes_change_nothing() {
    let stack = Stack::start(&patient(
        "- name: per-client\n  match: {path: {template: '/users/{id}'}}\n  \
           key: [{firstOf: [query.user, ip]}, endpoint, host]\n  limit: 5\n  per: 1d\n  \
           overrides: {match: {query.user: 'a b'}, limit: 50}",
    ));
    let (envoy, url) = (&stack.envoy, stack.redis.url());
    assert_eq!(
        (get("/users/1?user=a+b").passes(2, envoy), get("/users/2").passes(3, envoy)),
        (2, 3)
    );
    let look = |who| {
        inspect(envoy, &[&url], "per-client", &[who, "/users/{id}", "TEST:80"])["remaining"].clone()
    };
    assert_eq!([look("a b"), look("ip=127.0.0.1"), look("127.0.0.1")], [48, 2, 5]);

    let fails = |url: &str, rule, values: &[&str]| {
        error_of(&mut command("reset", envoy, &[url], rule, values))
    };
    let values = ["a b", "/users/{id}", "test"];
    assert!(fails(&url, "per-clint", &values).contains("did you mean `per-client`?"));
    assert!(fails(&url, "per-client", &values[..2]).contains("needs 3 value(s), not 2"));
    assert!(
        fails(&url, "per-client", &["a b", "/users/1", "test"]).contains("which has /users/{id}")
    );
    assert!(
        fails(&format!("redis://127.0.0.1:{}", free_port()), "per-client", &values)
            .contains("cannot reach Redis")
    );
    stack.redis.process.signal("STOP");
    assert!(fails(&url, "per-client", &values).contains("no answer within"));
    stack.redis.process.signal("CONT");
    assert_eq!(look("a b"), 48);

    let mut explain = weir();
    explain.arg("explain").arg(envoy.file("policy.yaml")).args([
        "--path",
        "/users/9",
        "--header",
        "Host: test",
        "--json",
    ]);
    let key = yaml(&stdout(&mut explain))["rules"][0]["redisKeys"][0].as_str().unwrap().to_owned();
    assert!(stack.redis.keys_of("per-client").contains(&key));
}
