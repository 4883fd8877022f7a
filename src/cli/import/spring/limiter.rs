//! A `RequestRateLimiter`, as a rule that shares its buckets.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weir_core::policy::shown;

use super::Arguments;
use super::definition::Definition;
use super::properties::Properties;
use crate::import::draft::Draft;
use crate::import::node::Node;
use crate::import::status;
use crate::input::yaml::{is_same_name, is_true};

const KNOWN: [&str; 8] = [
    "redis-rate-limiter.replenish-rate",
    "redis-rate-limiter.burst-capacity",
    "redis-rate-limiter.requested-tokens",
    "key-resolver",
    "status-code",
    "deny-empty-key",
    "empty-key-status",
    "throw-on-limit",
];

pub fn add_settings(properties: &Properties, draft: &mut Draft) {
    let limiter = properties.of_gateway("redis-rate-limiter");
    let has_headers = limiter.as_ref().and_then(|it| it.flag("include-headers")) != Some(false);
    draft.settings.insert(
        "responseHeaders".to_owned(),
        json!(if has_headers { "springCloudGateway" } else { "none" }),
    );
    limiter.into_iter().for_each(|it| {
        _ = draft.or_lose(
            it.only(&["include-headers"], "has no equal; Weir writes Spring's usual headers"),
        )
    });

    let redis = |name: &str| {
        ["spring.data.redis", "spring.redis"]
            .iter()
            .find_map(|prefix| properties.get(&format!("{prefix}.{name}")))
    };
    if redis("cluster.nodes").is_some() {
        draft.settings.insert("redis".to_owned(), json!({"sharded": true}));
    } else if let Some(database) = redis("database").filter(|it| it.as_text() != "0") {
        let text = properties.resolve(&database.as_text(), &database, draft).unwrap_or_default();
        match text.parse::<u32>() {
            Ok(number) => {
                _ = draft.settings.insert("redis".to_owned(), json!({"database": number}))
            }
            Err(_) => {
                draft.lose(database.fault("is not a number; give Weir the database in --redis"))
            }
        }
    }
}

pub fn fields(
    limiter: &Definition,
    route: &Node,
    properties: &Properties,
    arguments: &Arguments,
    draft: &mut Draft,
) -> Result<Value> {
    let fault = |message: &str| limiter.node.fault(message);
    let is_usual_bean = |name: &str, value: &str| {
        is_same_name(name, "rate-limiter") && bean(value) == "redisRateLimiter"
    };
    if let Some((name, _)) = limiter.arguments.iter().find(|(name, value)| {
        !KNOWN.iter().any(|known| is_same_name(name, known)) && !is_usual_bean(name, value)
    }) {
        bail!(fault(&format!(
            "has `{}`, and only a RedisRateLimiter whose rates are in this file can be translated",
            shown(name)
        )));
    }
    let number = |name: &str, default: Option<i64>| {
        let given = limiter
            .named(&format!("redis-rate-limiter.{name}"))
            .map(|text| text.trim().parse::<i64>().ok());
        given
            .unwrap_or(default)
            .with_context(|| fault(&format!("needs a whole number for redis-rate-limiter.{name}")))
    };
    let (rate, burst, cost) = (
        number("replenishRate", None)?,
        number("burstCapacity", Some(1))?,
        number("requestedTokens", Some(1))?,
    );

    let mut setting = |own: &str, common: &str| match limiter.named(own) {
        Some(text) => Ok(Some(text.to_owned())),
        None => properties
            .text(properties.of_gateway(&format!("filter.request-rate-limiter.{common}")), draft),
    };
    let denies_empty_key =
        setting("deny-empty-key", "deny-empty-key")?.is_none_or(|it| is_true(&it));
    let empty_key_status = setting("empty-key-status", "empty-key-status-code")?
        .map_or(Some(403), |text| status(&text));
    ensure!(
        !denies_empty_key || empty_key_status == Some(403),
        fault("answers a missing key with another status than Weir's 403")
    );
    let refusal = limiter
        .named("status-code")
        .map(|text| status(text).with_context(|| fault("has an unknown status-code")))
        .transpose()?;

    let id = route.text("id").filter(|_| !arguments.legacy_keys);
    ensure!(
        id.is_some() || arguments.legacy_keys,
        route.fault(
            "has no `id`, so Spring makes one up at each start, and its buckets cannot be shared"
        )
    );
    Ok(json!({
        "key": key(limiter, &arguments.keys)?,
        "onMissingKey": if denies_empty_key { "deny" } else { "skip" },
        "algorithm": "springCloudGateway",
        "routeId": id,
        "legacyKeys": arguments.legacy_keys.then_some(true),
        "limit": if burst == 0 { 0 } else { rate },
        "per": "1s",
        "burst": (burst != 0).then_some(burst),
        "cost": (cost != 1).then_some(cost),
        "onRedisError": "allow",
        "refusal": refusal.filter(|status| *status != 429).map(|status| json!({"status": status})),
    }))
}

/// A route that names no resolver gets the application's only one.
fn key<'a>(limiter: &Definition, keys: &'a [(String, String)]) -> Result<&'a str> {
    let named = limiter.named("key-resolver").map(bean);
    let (name, only) =
        (named.unwrap_or("default"), keys.first().filter(|_| named.is_none() && keys.len() == 1));
    let (_, attribute) = keys.iter().find(|(bean, _)| bean == name).or(only).with_context(|| {
        limiter.node.fault(format!("has its key from Java code; say what that returns with --key {}=ATTRIBUTE, such as header.x-user, jwt.sub or ip", shown(name)))
    })?;
    Ok(attribute)
}

/// From `#{@name}`.
fn bean(expression: &str) -> &str {
    expression.trim_matches(|it: char| "#{@} ".contains(it))
}
