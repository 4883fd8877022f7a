//! The largest requests under the largest policies. What they cost is in the benchmark.

use serde_json::{Value, json};

use crate::support::*;

fn start(mut policy: Value, upstream: &Upstream) -> Envoy {
    policy["domain"] = "test".into();
    policy["store"] = "local".into();
    Setup::new(&policy.to_string(), upstream).start()
}

fn shut(name: &str, condition: Value) -> Value {
    json!({"name": name, "match": condition, "limit": 0, "per": "1s"})
}

#[test]
fn the_longest_path_is_matched_to_its_end_by_each_kind_of_pattern() {
    let regexes = (0..20).map(|n| json!({"regex": format!(".*/v{n}/[a-z]+/[0-9]+")}));
    let prefixes = (0..1000).map(|n| json!({"prefix": format!("/p{n}/"), "ignoreCase": true}));
    let rule = shut("costly", json!({"path": regexes.chain(prefixes).collect::<Value>()}));
    let upstream = Upstream::start();
    let envoy = start(json!({"rules": [rule]}), &upstream);
    let middle = "/a%2Fb;x/./c".repeat(4_800);
    for (first, last, status) in [
        ("/P999", "", 429),
        ("/p1000", "", 200),
        ("", "/v19/orders/7", 429),
        ("", "/v19%2Forders;x/7", 429),
        ("", "/v20/orders/7", 200),
    ] {
        assert_eq!(
            get(&[first, &middle, last].concat()).send(&envoy).status,
            status,
            "{first}{last}"
        );
    }
}

#[test]
fn the_last_of_ten_thousand_overrides_is_found_in_any_letter_case() {
    let plan = |n| json!({"match": {"header.x-user": {"exact": format!("u{n}"), "ignoreCase": true}}, "limit": 9});
    let mut rule = shut("plans", json!({"method": "GET"}));
    rule["overrides"] = (0..10_000).map(plan).collect();
    let upstream = Upstream::start();
    let envoy = start(json!({"rules": [rule]}), &upstream);
    assert_eq!(["U9999", "U10000"].map(|user| get("/").user(user).send(&envoy).status), [200, 429]);
}

#[test]
fn the_client_is_found_behind_a_hundred_of_ten_thousand_trusted_proxies() {
    let address = |n: u32| format!("10.{}.{}.1", n / 250, n % 250);
    let trusted: Value = (0..9_999).map(address).chain(["127.0.0.1".to_owned()]).collect();
    let rule = shut("client", json!({"ip": "192.0.2.1"}));
    let upstream = Upstream::start();
    let envoy = start(json!({"clientIp": {"trustedProxies": trusted}, "rules": [rule]}), &upstream);
    let hops = (9_899..9_999).map(address).collect::<Vec<_>>().join(", ");
    for (client, status) in [("192.0.2.1", 429), ("192.0.2.1, 192.0.2.2", 200)] {
        let request = get("/").header("x-forwarded-for", format!("{client}, {hops}"));
        assert_eq!(request.send(&envoy).status, status, "{client}");
    }
}
