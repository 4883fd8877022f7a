//! Each policy in `envoy/policies` does its job.

use serde_json::json;

use crate::support::client::Request;
use crate::support::*;

/// Stands in for the filters that would have verified the caller.
const IDENTITY: &str = "function envoy_on_request(request)
    local user, metadata = request:headers():get('x-user') or '', request:streamInfo():dynamicMetadata()
    metadata:set('envoy.filters.http.jwt_authn', 'payload', {tenant = 'acme', sub = user, team = user})
    metadata:set('envoy.filters.http.ext_authz', 'plan', user)
end";

/// Batches that are each sent at once, in turn, and how many of each must not be refused.
fn script(name: &str) -> Vec<(Request, usize, std::ops::RangeInclusive<usize>)> {
    let keyed = |key: &str| get("/orders/1").header("x-api-key", key).user(key);
    let from = |address: &str| get("/").header("x-forwarded-for", address);
    let completion =
        post("/v1/messages", r#"{"usage": {"input_tokens": 90000, "output_tokens": 90000}}"#)
            .user("a");
    let lasting = |path: &str| get(path).header("x-do-wait", "4000");
    match name {
        "api-keys" => vec![
            (keyed("free"), 15, 10..=10),
            (keyed("pro"), 110, 100..=104),
            (keyed("internal"), 150, 150..=150),
        ],
        "checkout-lock" => {
            vec![(post("/checkout?item=1", "").header("x-do-wait", "1000"), 5, 1..=1)]
        }
        "daily-quota" => vec![(keyed("a"), 1010, 1000..=1000)],
        "failed-logins" => vec![(post("/login", "").header("x-do-status", "401"), 9, 5..=5)],
        "fair-back-end" => vec![(lasting("/"), 50, 40..=40)],
        "llm-tokens" => vec![(completion.clone(), 1, 1..=1), (completion, 1, 0..=0)],
        "mcp" => {
            let call =
                post("/mcp", r#"{"id": 1, "method": "tools/call", "params": {"name": "deploy"}}"#);
            vec![(call.user("a"), 15, 10..=10)]
        }
        "no-redis" => vec![(get("/"), 150, 100..=104)],
        "paid-api" => vec![(get("/search").header("x-customer", "ada"), 9, 5..=5)],
        "per-endpoint" => vec![
            (get("/orders/1"), 25, 20..=20),
            (get("/orders/2"), 1, 0..=0),
            (get("/orders/1/invoice"), 1, 1..=1),
        ],
        "per-ip" => vec![
            (from("203.0.113.1"), 30, 20..=22),
            (from("203.0.113.2"), 1, 1..=1),
            (get("/healthz"), 30, 30..=30),
        ],
        "priority" => vec![
            (lasting("/batch"), 55, 30..=30),
            (lasting("/"), 55, 40..=40),
            (lasting("/checkout"), 55, 50..=50),
        ],
        "shadow" => vec![(keyed("a"), 60, 50..=52)],
        "shared-provider" => {
            let usage = r#"{"usage": {"input_tokens": 45000, "output_tokens": 40000}}"#;
            let call = |team| post("/v1/messages", usage).user(team);
            vec![(call("a"), 1, 1..=1), (call("a"), 1, 0..=0), (call("b"), 1, 1..=1)]
        }
        "smoothing" => vec![(get("/"), 40, 21..=30)],
        "spring" => vec![(keyed("a"), 50, 20..=40)],
        "strict" => vec![(get("/"), 40, 30..=30)],
        "user-within-tenant" => vec![(keyed("a"), 40, 30..=31), (keyed("b"), 40, 19..=22)],
        other => panic!("{other} needs a test"),
    }
}

#[test]
fn every_example_policy_does_its_job() {
    for entry in std::fs::read_dir(project("envoy/policies")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if crate::jobs::POLICIES.contains(&name) {
            continue;
        }
        let mut policy = yaml(&std::fs::read_to_string(&path).unwrap());
        policy["redis"] = json!({"timeout": "10s"});
        // The test stands where the load balancer would.
        policy["clientIp"] = json!({"trustedProxies": "127.0.0.1"});
        let identity = json!({"default_source_code": {"inline_string": IDENTITY}});
        let stack =
            Stack::with(&policy.to_string(), |setup| setup.filter(0, "lua.v3.Lua", identity));
        for (request, count, expected) in script(name) {
            let passed = request
                .at_once(count, &[&stack.envoy])
                .iter()
                .filter(|it| matches!(it.status, 200 | 401) && it.header("retry-after").is_none())
                .count();
            assert!(expected.contains(&passed), "{}: {passed} of {count} passed", path.display());
            // Permits are released just after their responses.
            if policy["rules"][0]["algorithm"] == "concurrency" {
                pause(300);
            }
        }
    }
}
