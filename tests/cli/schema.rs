//! `weir schema`.

use serde_json::{Value, json};
use weir_core::policy::Policy;

use crate::examples::policies;
use crate::support::process::stdout;
use crate::support::yaml;
use crate::weir;

const EVERY_FIELD: &str = "
domain: a
store: redis
redis: {envoyCluster: b, timeout: 1s, sharded: true, database: 0}
local: {maxKeys: 9, replicas: 2}
clientIp: {trustedProxies: [10.0.0.0/8], ipv6Prefix: 48, header: h}
body: {maxBytes: 1MiB, onUnreadable: missing}
requestHeaders: false
jwt: {payloadKey: c}
responseHeaders: none
refusal: {status: 503, body: d, contentType: e, headers: {f: g}, cors: {allowOrigins: ['*'], allowCredentials: true}}
rules:
- {name: a, match: [{path: [{template: /a, ignoreCase: true}, {prefix: /}, {suffix: a}, {regex: a}, {exact: /}]}], except: {jwt.a: {present: true}},
   key: [ip, {firstOf: [bearer]}], onMissingKey: skip, limit: {from: query.a, default: 1, max: 2}, per: 1s, burst: 2, prefetch: true, cost: 1,
   overrides: [{match: {method: [GET]}, limit: 2, burst: 3, unlimited: false}], shadow: true, onRedisError: deny, localShare: full}
- {name: b, algorithm: fixedWindow, limit: 1, per: 1mo, timeZone: UTC, countStatuses: [401], responseCost: {header: a, default: 1}}
- {name: c, algorithm: leakyBucket, limit: 1, per: 1s, queue: 1, maxDelay: 1s, responseCost: {body: [/a, {firstOf: [/b]}], default: 1}}
- {name: d, algorithm: concurrency, limit: 1, lease: 1s, refusal: {status: 429}, responseHeaders: xRateLimit}
- {name: e, algorithm: springCloudGateway, key: [ip], limit: 1, per: 1s, routeId: a, legacyKeys: false}
- {name: f, group: g, match: {path: {template: '/{a}/**'}, cluster: {not: [{contains: a}]}}, key: [{from: body.a, ignoreCase: true}, {from: ip, ipv4Prefix: 8, ipv6Prefix: 8}],
   limits: [{limit: 1, per: 1s, burst: 2}], banFor: 1m, resetOnStatuses: [2xx], requestHeaders: true, responseHeaders: [ietf], localShare: observed,
   overrides: [{match: {path.a: b}, limits: [{limit: 1, per: 1m}], cost: {from: body.n, default: 1, min: 0}, responseCost: {body: [{pointer: /a, times: 0.5}], default: 1}}]}";

/// The JSON pointer of every value.
fn places(value: &Value, pointer: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => {
            map.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(place, child)| (place.to_string(), child)).collect()
        }
        _ => Vec::new(),
    };
    let below =
        children.into_iter().flat_map(|(step, child)| places(child, format!("{pointer}/{step}")));
    below.chain([pointer.clone()]).collect()
}

#[test]
fn it_accepts_whatever_check_accepts_and_no_unknown_field() {
    let validator = jsonschema::validator_for(&yaml(&stdout(&mut weir("schema")))).unwrap();
    let is_accepted = |policy: &Value| Policy::from_value(policy).is_ok();
    let originals = policies().into_iter().map(|(_, text)| yaml(&text)).chain([yaml(EVERY_FIELD)]);
    for original in originals {
        assert!(is_accepted(&original) && validator.is_valid(&original), "{original}");
        for place in places(&original, String::new()) {
            let value = original.pointer(&place).unwrap();
            let text = json!(value.to_string());
            let spellings = [
                json!(null),
                json!([]),
                json!({}),
                json!([value]),
                value[0].clone(),
                text,
                json!(value.as_f64()),
            ];
            for spelling in spellings.into_iter().chain([
                json!(" 2.0"),
                json!("1e+03"),
                json!("TRUE"),
                json!(true),
                json!(7),
                json!("1h 30m"),
            ]) {
                let mut policy = original.clone();
                *policy.pointer_mut(&place).unwrap() = spelling;
                assert!(
                    !is_accepted(&policy) || validator.is_valid(&policy),
                    "{place} in {policy}"
                );
            }
            if value.is_object() && !place.ends_with("/headers") {
                let mut policy = original.clone();
                policy.pointer_mut(&place).unwrap()["typo"] = json!(1);
                assert!(!validator.is_valid(&policy) && !is_accepted(&policy), "{place}");
            }
        }
    }
}
