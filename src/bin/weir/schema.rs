//! The policy's JSON Schema, for editors. It is as lenient about spelling as the filter is, and
//! leaves ranges and the ties between fields to `weir check`.

use serde_json::{Map, Value, json};
use weir::limit::ALGORITHMS;

use crate::wiring::merged;

type Field = (&'static str, Value, &'static str);

pub fn policy() -> Value {
    let redis = [
        ("envoyCluster", text(), "The Envoy cluster that leads to Redis. Default: weir."),
        ("timeout", duration(), "The longest a request waits for Redis. Default: 100ms."),
        ("sharded", flag(), "True for Redis Cluster."),
    ];
    let local = [
        ("maxKeys", number(), "The size of the burst cache. Default: 100000."),
        (
            "replicas",
            number(),
            "The proxies that `localShare: even` divides by. Default: counted through Redis.",
        ),
    ];
    let client_ip = [
        ("trustedProxies", list(text()), "The CIDRs of load balancers and CDNs in front."),
        (
            "ipv6Prefix",
            number(),
            "As a key, IPv6 addresses with the same prefix are one client. Default: 64.",
        ),
    ];
    let jwt =
        [("payloadKey", text(), "The payload_in_metadata name of jwt_authn. Default: payload.")];
    let top = [
        ("domain", text(), "Proxies with the same domain share counters."),
        (
            "store",
            choice(&["redis", "local"]),
            "Where to count. `local` needs no Redis. Default: redis.",
        ),
        ("redis", map(&[], redis), "How Redis is reached."),
        ("local", map(&[], local), "The burst cache, which `store: local` uses too."),
        ("clientIp", map(&[], client_ip), "How `ip` is found."),
        ("jwt", map(&[], jwt), "Where verified claims are found."),
        (
            "responseHeaders",
            header_style(),
            "The headers that describe the allowance. Default: xRateLimit.",
        ),
        ("refusal", named("refusal"), "The reply to a refused request."),
        ("rules", list(named("rule")), "Every rule that matches a request applies to it."),
    ];
    let heading =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Weir policy"});
    let definitions =
        json!({"rule": rule(), "condition": condition(), "amount": amount(), "refusal": refusal()});
    merged(merged(heading, map(&["domain", "rules"], top)), json!({"definitions": definitions}))
}

fn rule() -> Value {
    let first_of = |item: Value| {
        map(&["firstOf"], [("firstOf", list(item), "The first of these that is present.")])
    };
    let overriding = [
        ("match", named("condition"), "The requests that this override is for."),
        ("limit", named("amount"), "Units per the rule's period."),
        ("burst", number(), "The most that can be spent at once. Default: this override's limit."),
        ("unlimited", flag(), "True to count nothing."),
    ];
    let response_cost = [
        ("header", text(), "The response header that holds the final cost."),
        (
            "body",
            list(either(text(), first_of(text()))),
            "JSON pointers into the body or its events, summed.",
        ),
        ("default", number(), "The cost when usage is missing or cut off."),
    ];
    let fields = [
        ("name", text(), "Unique. Names the counter and the metrics."),
        ("match", named("condition"), "The requests that the rule applies to. Default: all."),
        ("except", named("condition"), "The requests that it leaves out. Default: none."),
        (
            "key",
            list(either(attribute(), first_of(attribute()))),
            "One counter for each distinct combination.",
        ),
        (
            "onMissingKey",
            choice(&["share", "skip", "deny"]),
            "For an absent or empty key attribute. Default: share.",
        ),
        ("algorithm", choice(&ALGORITHMS.map(|algorithm| algorithm.name)), "Default: tokenBucket."),
        (
            "limit",
            named("amount"),
            "Units per period, or requests in flight. 0 refuses everything.",
        ),
        ("per", duration(), "The period. With a timeZone: 1s, 1m, 1h, 1d, 1w or 1mo."),
        (
            "burst",
            number(),
            "tokenBucket, springCloudGateway: the most spent at once. Default: limit.",
        ),
        ("prefetch", flag(), "tokenBucket: take a busy key's tokens from Redis in blocks."),
        ("timeZone", text(), "fixedWindow: follow the calendar in this IANA time zone."),
        ("queue", number(), "leakyBucket: the most that may wait. Default: limit."),
        ("maxDelay", duration(), "leakyBucket: the longest hold. Default: 30s."),
        (
            "lease",
            duration(),
            "concurrency: how long a slot outlives its last renewal. Default: 30s.",
        ),
        (
            "routeId",
            text(),
            "springCloudGateway: the route's ID, for Spring Cloud Gateway 4.2 and later.",
        ),
        ("legacyKeys", flag(), "springCloudGateway: use the keys of versions before 4.2."),
        ("cost", named("amount"), "The units that a request takes. Default: 1."),
        (
            "countStatuses",
            list(text()),
            "Refund a request whose response has another status: 401, 4xx, 500-504.",
        ),
        (
            "responseCost",
            map(&["default"], response_cost),
            "The final cost, read from the response.",
        ),
        (
            "overrides",
            list(map(&["match"], overriding)),
            "Other limits for some requests. The first match wins.",
        ),
        ("shadow", flag(), "Count and report, but never refuse, delay or add headers."),
        (
            "onRedisError",
            choice(&["local", "allow", "deny"]),
            "When Redis gives no decision. Default: local.",
        ),
        (
            "localShare",
            choice(&["even", "full"]),
            "One proxy's part in an outage. Default: even with no key, else full.",
        ),
        ("refusal", named("refusal"), "Replaces these fields of the top-level refusal."),
        ("responseHeaders", header_style(), "Replaces the top-level responseHeaders."),
    ];
    map(&["name", "limit"], fields)
}

fn condition() -> Value {
    let test = [
        ("exact", text(), "The whole value. For `ip`, an address or a CIDR."),
        ("prefix", text(), "The start of the value."),
        ("suffix", text(), "The end of the value."),
        ("regex", text(), "A regular expression for the whole value."),
        ("template", text(), "For `path`: segments and variables, as in /users/{id}."),
        ("present", flag(), "Whether the attribute must be there."),
        ("ignoreCase", flag(), "Compare without regard to letter case."),
    ];
    let tests = list(either(text(), map(&[], test)));
    let suggested: Map<String, Value> =
        PLAIN_ATTRIBUTES.iter().map(|name| (name.to_string(), tests.clone())).collect();
    list(
        json!({"type": "object", "propertyNames": attribute(), "properties": suggested, "additionalProperties": tests}),
    )
}

fn amount() -> Value {
    let from = [
        ("from", attribute(), "The attribute that gives the amount."),
        ("default", number(), "For a value that is absent or no positive integer."),
        ("max", number(), "For a larger value."),
    ];
    either(number(), map(&["from", "default"], from))
}

fn refusal() -> Value {
    let cors = [
        ("allowOrigins", list(text()), "The origins whose scripts may read Weir's replies, or *."),
        ("allowCredentials", flag(), "Also for requests with credentials."),
    ];
    let fields = [
        ("status", number(), "Default: 429."),
        ("body", text(), "Default: a problem document that names the rule."),
        ("contentType", text(), "Default: application/problem+json, or text/plain with a body."),
        ("headers", json!({"type": "object", "additionalProperties": text()}), "More headers."),
        ("cors", map(&["allowOrigins"], cors), "Lets a browser read any reply that Weir writes."),
    ];
    map(&[], fields)
}

const PLAIN_ATTRIBUTES: [&str; 8] =
    ["ip", "method", "host", "path", "endpoint", "route", "bearer", "principal"];

fn attribute() -> Value {
    let pattern =
        format!(r"^({}|(header|query|cookie|jwt|metadata)\.[\s\S]+)$", PLAIN_ATTRIBUTES.join("|"));
    let families =
        ["header.x-api-key", "query.id", "cookie.session", "jwt.sub", "metadata.NAMESPACE/KEY"];
    json!({"type": "string", "pattern": pattern, "examples": ([PLAIN_ATTRIBUTES.as_slice(), &families].concat())})
}

/// An optional field may be null, which is what a template leaves of an unset value.
fn map<const N: usize>(required: &[&str], fields: [Field; N]) -> Value {
    let property = |(name, schema, description): Field| {
        let schema = if required.contains(&name) {
            json!({"allOf": [schema]})
        } else {
            either(schema, json!({"type": "null"}))
        };
        (name.to_owned(), merged(json!({"description": description}), schema))
    };
    let properties: Map<String, Value> = fields.into_iter().map(property).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn either(first: Value, second: Value) -> Value {
    json!({"anyOf": [first, second]})
}

fn list(item: Value) -> Value {
    either(json!({"type": "array", "items": item}), item)
}

fn named(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

fn choice(names: &[&str]) -> Value {
    json!({"enum": names})
}

fn header_style() -> Value {
    choice(&["xRateLimit", "springCloudGateway", "none"])
}

fn text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

fn number() -> Value {
    json!({"type": ["integer", "string"], "minimum": 0, "pattern": r"^\s*[-+0-9.eE]+\s*$"})
}

fn flag() -> Value {
    json!({"type": ["boolean", "string"], "pattern": "^([Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee])$"})
}

fn duration() -> Value {
    json!({"type": "string", "pattern": r"^\s*([0-9.]+\s*(ms|s|m|h|d|w|mo)\s*)+$", "examples": ["1s", "1m", "1h", "1d"]})
}
