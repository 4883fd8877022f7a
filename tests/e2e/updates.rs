//! Changing the policy or the module under a running proxy, and draining it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::load::Load;
use crate::support::*;

fn policy(rule: &str) -> String {
    patient(&format!("- {{name: user, key: header.x-user, {rule}}}"))
}

#[test]
fn a_changed_limit_keeps_what_was_used_and_a_changed_shape_starts_afresh() {
    let stack = Stack::with(&policy("limit: 10, per: 1d"), Setup::dynamic_listeners);
    let update = |policy: &str| assert!(stack.envoy.update(stack.another(policy).bootstrap()));
    let left = |user| get("/").user(user).passes(25, &stack.envoy);
    ["ada", "bob"]
        .into_iter()
        .for_each(|user| assert_eq!(get("/").user(user).passes(8, &stack.envoy), 8));

    update(&policy("limit: 5, per: 1d"));
    assert_eq!(left("ada"), 0);
    update(&policy("limit: 20, per: 1d"));
    assert_eq!([left("ada"), left("bob")], [12, 12]);
    update(&policy("limit: 20, per: 1d, burst: 22"));
    assert_eq!(left("ada"), 2);

    let fixed = "limit: 3, per: 1d, algorithm: fixedWindow";
    for changed in [
        policy("limit: 3, per: 2d"),
        policy(fixed),
        policy(&format!("{fixed}, timeZone: Asia/Kathmandu")),
        policy(fixed).replace("name: user", "name: other"),
        policy(fixed).replace("header.x-user", "[header.x-user, method]"),
    ] {
        update(&changed);
        assert_eq!(left("ada"), 3, "{changed}");
    }
}

fn with_policy_text(mut bootstrap: Value, text: &str) -> Value {
    envoy::manager(&mut bootstrap)["http_filters"][0]["typed_config"]["config"]["configuration"]
        ["value"] = json!(text);
    bootstrap
}

const BAD_POLICY: &str =
    r#"{"domain": "test", "rules": [{"name": "user", "limit": 1, "per": "1s", "brust": 2}]}"#;
const COMPLAINT: &str = "rules[0].brust: unknown field; did you mean `burst`?";

#[test]
fn a_rejected_update_leaves_the_old_policy() {
    let good = policy("limit: 1, per: 1h, burst: 5");
    let stack = Stack::with(&good, Setup::dynamic_listeners);
    assert_eq!(get("/").user("ada").passes(2, &stack.envoy), 2);
    assert!(!stack.envoy.update(with_policy_text(stack.another(&good).bootstrap(), BAD_POLICY)));
    assert!(stack.envoy.log().iter().any(|line| line.contains(COMPLAINT)));
    assert_eq!(get("/").user("ada").passes(5, &stack.envoy), 3);
    assert!(stack.envoy.update(stack.another(&policy("limit: 1, per: 1h, burst: 6")).bootstrap()));
    assert_eq!(get("/").user("ada").passes(5, &stack.envoy), 1);
}

#[test]
fn envoy_does_not_start_on_a_bad_policy_and_says_why() {
    let setup = Setup::new("{domain: test, store: local, rules: []}", &Upstream::start());
    let started = setup
        .patch(|bootstrap, _| *bootstrap = with_policy_text(bootstrap.take(), BAD_POLICY))
        .try_start();
    assert!(started.err().unwrap().contains(COMPLAINT));
}

/// Every request passes, holds a slot while it lasts, and is counted in Redis exactly once.
fn loses_nothing(disturb: impl FnOnce(&Stack, &dyn Fn(u64) -> String)) {
    let policy = |more: u64| {
        let all = format!(
            "- {{name: all, algorithm: fixedWindow, limit: {}, per: 1h}}",
            1_000_000 + more
        );
        patient(&format!("{all}\n- {{name: slots, algorithm: concurrency, limit: 100}}"))
    };
    let stack = Stack::with(&policy(0), |setup| setup.workers(2).dynamic_listeners());
    let load = Load::start(
        &stack.envoy,
        8,
        &[get("/").header("x-do-wait", "10")],
        Duration::from_secs(120),
    );
    pause(300);
    disturb(&stack, &policy);
    eventually(30, "what was replaced has drained", || {
        stack.envoy.stat("total_(listeners|filter_chains)_draining") == 0
    });
    pause(500);
    let results = load.stop();
    assert_eq!(
        results.count(200),
        results.total(),
        "{:?} within {:?}",
        results.statuses,
        results.percentile(100)
    );
    let used = |rule| {
        crate::operator::inspect(&stack.envoy, &[&stack.redis.url()], rule, &[])["used"].clone()
    };
    eventually(5, "every request is counted once", || used("all") == results.total());
    eventually(5, "every slot is freed", || used("slots") == 0);
    assert_eq!(
        (stack.envoy.metric("(redis_errors_.*|rule_.*_decided_locally)"), stack.envoy.log().len()),
        (0, 0)
    );
}

#[test]
fn policy_updates_under_load_lose_nothing() {
    loses_nothing(|stack, policy| {
        for more in 1..=8 {
            assert!(stack.envoy.update(stack.another(&policy(more)).bootstrap()));
            pause(100);
        }
    });
}

#[test]
fn a_module_update_under_load_loses_nothing_though_the_bridge_s_comes_after() {
    loses_nothing(|stack, policy| {
        let (old, new) = (project("dist/weir.wasm"), stack.envoy.module_copy(b'x'));
        let bootstrap = stack.another(&policy(0)).bootstrap().to_string();
        let mut bootstrap = yaml(&bootstrap.replace(old.to_str().unwrap(), new.to_str().unwrap()));
        assert!(stack.envoy.update(bootstrap.clone()));
        pause(300);
        let listeners = bootstrap["static_resources"]["listeners"].as_array_mut().unwrap();
        for internal in &mut listeners[1..] {
            internal["filter_chains"][0]["name"] = "next".into();
        }
        assert!(stack.envoy.update(bootstrap));
    });
}

#[test]
fn draining_under_load_loses_nothing() {
    loses_nothing(|stack, _| {
        stack.envoy.admin("POST", "/healthcheck/fail");
        stack.envoy.admin("POST", "/drain_listeners?graceful&skip_exit");
        pause(2000);
    });
}

#[test]
fn a_local_store_keeps_its_counts_through_an_update() {
    let upstream = Upstream::start();
    let policy = |limit| {
        format!(
            "{{domain: test, store: local, rules: {{name: all, algorithm: fixedWindow, limit: {limit}, per: 1h}}}}"
        )
    };
    let envoy = Setup::new(&policy(10), &upstream).workers(2).dynamic_listeners().start();
    assert_eq!(get("/").passes(8, &envoy), 8);
    assert!(envoy.update(Setup::new(&policy(20), &upstream).bootstrap()));
    assert_eq!(get("/").passes(20, &envoy), 12);
}
