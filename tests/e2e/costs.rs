//! Costs that are known only from the response.

use std::io::Read;

use crate::operator::inspect;
use crate::support::client::{Request, receive};
use crate::support::*;

#[test]
fn parallel_wrong_passwords_are_counted_before_their_responses() {
    let (stack, second) = Stack::pair(&patient(
        "- {name: logins, key: header.x-user, algorithm: slidingWindow, limit: 5, per: 1m, countStatuses: [401, 403]}",
    ));
    assert_eq!(
        get("/good").user("ada").repeat(20, &stack.envoy),
        [200; 20],
        "a success is refunded"
    );
    eventually(5, "the last refund lands", || stack.redis.keys_of("logins").is_empty());
    let wrong = get("/bad").user("ada").header("x-do-status", "401").header("x-do-wait", "100");
    let statuses = statuses(&wrong.at_once(100, &[&stack.envoy, &second]));
    assert_eq!(
        (statuses.iter().filter(|status| **status == 401).count(), stack.upstream.count("/bad")),
        (5, 5)
    );
    assert_eq!(get("/good").user("ada").send(&second).status, 429);
}

const TOKENS: &str = "
- {name: header, match: {path: /header}, key: header.x-user, limit: 100, per: 366d, burst: 100, cost: 10,
   responseCost: {header: X-Cost, default: 30}}
- {name: body, match: {path: /body}, key: header.x-user, algorithm: fixedWindow, limit: 1000, per: 1d, cost: 50,
   responseCost: {body: [/usage/input_tokens, /usage/output_tokens], default: 400}}";

const EVENTS: &str = "data: {\"text\": \"hello\", \"usage\": null}\n\n\
    data: {\"usage\": {\"input_tokens\": 120, \"output_tokens\": 3}}\n\ndata: [DONE]\n\n";

#[track_caller]
pub fn assert_used(stack: &Stack, rule: &str, user: &str, expected: u64) {
    let used = || inspect(&stack.envoy, &[&stack.redis.url()], rule, &[user])["used"].clone();
    eventually(5, &format!("{user} has used {expected}"), || used() == expected);
}

#[test]
fn a_cost_in_a_header_replaces_the_deposit_and_may_overdraw() {
    let stack = Stack::start(&patient(TOKENS));
    for (cost, used) in
        [("0", 0), ("0.5", 1), ("4", 4), ("25", 25), ("-1", 30), ("abc", 30), ("250", 250)]
    {
        let request = get("/header").user(cost).header("x-do-header", format!("x-cost: {cost}"));
        assert_eq!(request.send(&stack.envoy).status, 200);
        assert_used(&stack, "header", cost, used);
    }
    assert_eq!(get("/header").user("250").send(&stack.envoy).status, 429);
    assert_eq!(stack.envoy.metric("rule_header_cost_unreadable"), 2);
}

#[test]
fn usage_is_read_from_a_body_that_streams_through_unchanged() {
    let stack = Stack::start(&patient(TOKENS));
    let request = |user: &str, body: &str| -> Request {
        post("/body", body).user(user).header("accept-encoding", "gzip")
    };
    let large = format!(
        "{{\"text\": \"{}\", \"usage\": {{\"input_tokens\": 7, \"output_tokens\": 2}}}}",
        "x".repeat(3_000_000)
    );
    for (user, body, chunk, used) in [
        ("events", EVENTS, "3", 123),
        ("large", &large, "200000", 9),
        ("malformed", "{\"usage\": {\"input_tokens\": 1}]", "5", 400),
        ("silent", "{}", "5", 400),
    ] {
        assert!(
            request(user, body).header("x-do-chunks", chunk).send(&stack.envoy).text() == body,
            "{user}"
        );
        assert_used(&stack, "body", user, used);
    }
    assert!(
        stack
            .upstream
            .arrivals("/body")
            .iter()
            .all(|(_, it)| it.header("accept-encoding") == Some("gzip"))
    );

    let streamed = |user, end| {
        request(user, EVENTS)
            .header("x-do-chunks", "999")
            .header("x-do-end", end)
            .begin(&stack.envoy)
    };
    assert!(receive(&mut streamed("cut", "cut")).is_none());
    assert_used(&stack, "body", "cut", 123);

    // The events arrive although the response never ends.
    let (mut endless, mut seen, mut piece) = (streamed("endless", "never"), Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&seen).contains("[DONE]") {
        let length = endless.read(&mut piece).unwrap();
        assert!(length > 0);
        seen.extend(&piece[..length]);
    }
    drop(endless);
    assert_used(&stack, "body", "endless", 123);

    for (user, tokens, used) in [("cut early", 120, 400), ("cut late", 700, 703)] {
        let unfinished = EVENTS.replace("data: [DONE]", "").replace("120", &tokens.to_string());
        let cut = request(user, &unfinished).header("x-do-chunks", "999").header("x-do-end", "cut");
        assert!(receive(&mut cut.begin(&stack.envoy)).is_none());
        assert_used(&stack, "body", user, used);
    }
    assert_eq!(stack.envoy.metric("rule_body_cost_unreadable"), 2);
}

#[test]
fn a_cost_in_metadata_is_read_when_the_response_ends() {
    let script = "function envoy_on_response(response)
        for _ in response:bodyChunks() do end
        local cost = tonumber(response:headers():get('x-cost'))
        if cost then response:streamInfo():dynamicMetadata():set('ai', 'tokens', cost) end
    end";
    let rule = "- {name: tokens, key: header.x-user, algorithm: fixedWindow, limit: 1000, per: 1d,
   responseCost: {from: metadata.ai/tokens, times: 2, default: 30}}";
    let stack = Stack::with(&patient(rule), |setup| {
        let settings = serde_json::json!({"default_source_code": {"inline_string": script}});
        setup.filter(0, "lua.v3.Lua", settings)
    });
    for (cost, used) in [("21", 42), ("none", 30), ("-4", 30)] {
        let request = post("/", "text").user(cost).header("x-do-header", format!("x-cost: {cost}"));
        assert_eq!(request.send(&stack.envoy).status, 200);
        assert_used(&stack, "tokens", cost, used);
    }
}

#[test]
fn a_local_rule_shields_redis_and_a_refusal_costs_nothing_in_either_store() {
    let (stack, second) = Stack::pair(&patient(
        "- {name: each-proxy, store: local, algorithm: fixedWindow, limit: 3, per: 1d}
- {name: shared, key: header.x-user, algorithm: fixedWindow, limit: 2, per: 1d}",
    ));
    assert_eq!(get("/").user("ada").repeat(2, &second), [200; 2]);
    assert_eq!(get("/").user("ada").repeat(5, &stack.envoy), [429; 5]);
    assert_eq!(get("/").user("bob").repeat(2, &stack.envoy), [200; 2]);
    assert_eq!(get("/").user("cy").repeat(2, &stack.envoy), [200, 429]);
    assert_used(&stack, "shared", "cy", 1);
    assert_eq!(get("/").user("di").repeat(20, &stack.envoy), [429; 20]);
    assert_eq!(
        (stack.redis.keys_of("shared").len(), stack.redis.keys_of("each-proxy").len()),
        (3, 0)
    );
}
