//! Refusals and headers.

use serde_json::json;

use crate::support::client::Request;
use crate::support::*;

fn allowance(response: &Response) -> [Option<u64>; 4] {
    ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "retry-after"]
        .map(|name| response.number(name))
}

#[test]
fn headers_describe_the_tightest_rule() {
    let stack = Stack::start(&patient(
        "- {name: short, match: {path: /}, algorithm: fixedWindow, limit: 2, per: 1h}\n\
         - {name: 'long \"é\"', match: {path: /}, limit: 1, per: 1d, burst: 2, cost: {from: header.x-cost, default: 1, max: 9}}\n\
         - {name: quiet, match: {path: /quiet}, limit: 1, per: 1m, responseHeaders: none}\n\
         - {name: closed, match: {path: /closed}, limit: 0, burst: 5, per: 1m}",
    ));
    let envoy = &stack.envoy;
    let first = get("/").header("x-do-header", "X-RateLimit-Limit: 999").send(envoy);
    assert_eq!(allowance(&first), [Some(2), Some(1), Some(3600), None]);
    assert_eq!(first.headers.iter().filter(|(name, _)| name == "x-ratelimit-limit").count(), 1);

    let never = get("/").header("x-cost", "3").send(envoy);
    assert_eq!(
        (never.status, never.remaining(), never.header("retry-after")),
        (429, Some(1), None)
    );

    assert_eq!(get("/").send(envoy).remaining(), Some(0));
    let refused = get("/").send(envoy);
    assert!(
        (86_390..=86_400).contains(&refused.number("retry-after").unwrap()),
        "the longest wait"
    );
    assert_eq!(refused.header("content-type"), Some("application/problem+json"));
    let problem = json!({"title": "Too Many Requests", "status": 429, "detail": "The rate limit is exceeded", "rule": "long \"é\""});
    assert_eq!(yaml(&refused.text()), problem);

    assert_eq!(allowance(&get("/quiet").send(envoy)), [None; 4]);
    assert!(matches!(allowance(&get("/quiet").send(envoy)), [None, None, None, Some(55..=60)]));
    assert_eq!(allowance(&get("/closed").send(envoy)), [Some(0), Some(0), Some(0), None]);
    assert_eq!(allowance(&get("/unlimited").send(envoy)), [None; 4]);
}

#[test]
fn a_refusal_can_be_the_user_s_own_and_a_browser_can_read_it() {
    let stack = Stack::start(&format!(
        "refusal: {{cors: {{allowOrigins: 'https://app.example', allowCredentials: true}}, headers: {{X-Help: ask}}}}\n{}",
        patient(
            "- {name: own, key: header.x-user, onMissingKey: deny, limit: 0, per: 1s,\n   \
                refusal: {status: 418, body: '<p>später</p>', contentType: text/html}}"
        )
    ));
    let from = |request: Request, origin: &str| request.header("origin", origin).send(&stack.envoy);
    let refused = from(get("/").user("ada"), "https://app.example");
    assert_eq!((refused.status, refused.text().as_str()), (418, "<p>später</p>"));
    let names = [
        "content-type",
        "x-help",
        "access-control-allow-origin",
        "access-control-allow-credentials",
        "vary",
    ];
    assert_eq!(
        names.map(|name| refused.header(name).unwrap()),
        ["text/html", "ask", "https://app.example", "true", "origin"]
    );
    assert!(
        refused.header("access-control-expose-headers").unwrap().contains("x-ratelimit-remaining")
    );
    assert_eq!(
        from(get("/").user("ada"), "https://other.example").header("access-control-allow-origin"),
        None
    );

    let denied = from(get("/"), "https://app.example");
    assert_eq!(
        (denied.status, denied.header("access-control-allow-origin")),
        (403, Some("https://app.example"))
    );
    let preflight = Request::new("OPTIONS", "/").header("access-control-request-method", "PUT");
    assert_eq!(from(preflight, "https://app.example").status, 200);
}

#[test]
fn a_shadow_rule_never_refuses_delays_or_adds_headers() {
    let stack = Stack::start(&patient(
        "- {name: trial, shadow: true, key: header.x-user, onMissingKey: deny, algorithm: leakyBucket, limit: 1, per: 1h, queue: 1, maxDelay: 1d}\n\
         - {name: real, match: {path: /real}, limit: 1, per: 1h, burst: 1}",
    ));
    let envoy = &stack.envoy;
    for _ in 0..5 {
        let response = get("/").user("ada").send(envoy);
        assert_eq!((response.status, response.remaining()), (200, None));
    }
    assert_eq!(get("/").send(envoy).status, 200);
    let counts = || {
        ["allowed", "would_refuse", "refused"]
            .map(|count| envoy.metric(&format!("rule_trial_{count}")))
    };
    eventually(5, "the shadow rule reports", || counts() == [2, 4, 0]);

    assert_eq!(get("/real").user("bob").repeat(3, envoy), [200, 429, 429]);
    assert_eq!(
        crate::operator::inspect(envoy, &[&stack.redis.url()], "trial", &["bob"])["used"],
        1
    );

    stack.redis.process.signal("STOP");
    assert!(get("/").user("eve").timed(envoy).1.as_secs() < 1, "it does not wait for Redis");
}
