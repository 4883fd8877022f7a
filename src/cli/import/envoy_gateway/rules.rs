//! A policy's rules, as Weir's.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weir_core::policy::Attribute;

use super::selectors::{self, Selection};
use super::targets::Section;
use crate::import::condition::{match_and_except, one_or_list};
use crate::import::draft::Draft;
use crate::import::node::Node;
use crate::import::region::Region;
use crate::output::merged;

const UNKNOWN: &str = "has no equal in a policy";
const FIELDS: [&str; 6] =
    ["clientSelectors", "limit", "cost", "shared", "shadowMode", "xRateLimitHeaders"];
/// Each as a window's period, and as a bucket's.
const UNITS: [(&str, [&str; 2]); 6] = [
    ("Second", ["1s"; 2]),
    ("Minute", ["1m"; 2]),
    ("Hour", ["1h"; 2]),
    ("Day", ["1d"; 2]),
    ("Month", ["1mo", "30d"]),
    ("Year", ["1y", "365d"]),
];

pub fn add(section: &Section, fails_closed: bool, draft: &mut Draft) {
    draft.or_lose(section.node.only(&["rules"], UNKNOWN));
    let rules = section.node.list("rules");
    let selections: Vec<Option<Selection>> =
        rules.iter().map(|it| draft.or_lose(selectors::read(it))).collect();
    let has_selectors = |rule: &Node| !rule.list("clientSelectors").is_empty();
    for (number, (rule, selection)) in rules.iter().zip(&selections).enumerate() {
        let Some(Selection { region, key }) = selection else { continue };
        let mut region = section.region.and(region);
        let is_fallback = section.is_local && !has_selectors(rule);
        if is_fallback {
            let others = rules.iter().zip(&selections).filter(|(other, _)| has_selectors(other));
            region = others.flat_map(|(_, it)| it).map(|it| &it.region).fold(region, Region::minus);
        }
        if region.is_empty() {
            draft.differ(format!(
                "No request meets the rule at {}, so it is left out.",
                rule.place()
            ));
            continue;
        }
        let counting = match section.is_local {
            true => local(rule, key, is_fallback, draft),
            false => global(rule, key, fails_closed, draft),
        };
        let conditions = match_and_except(&region).map_err(|reason| rule.fault(reason));
        let fields =
            rule.only(&FIELDS, UNKNOWN).and_then(|()| Ok(merged(conditions?.into(), counting?)));
        let Some(mut fields) = draft.or_lose(fields) else { continue };
        fields["responseHeaders"] =
            json!(rule.text("xRateLimitHeaders").map(|it| if it == "Off" {
                "none"
            } else {
                "xRateLimit"
            }));
        if key.iter().any(|it| it == "ip") {
            draft.settings.insert("clientIp".to_owned(), json!({"ipv6Prefix": 128}));
        }
        let words =
            format!("{} {} {number}", section.policy, if section.is_local { "local" } else { "" });
        draft.add_rule(&words, format!("{} ({})", section.policy, rule.place()), fields);
    }
}

fn limit(rule: &Node, key: &[String], is_shared: bool, is_local: bool) -> Result<Value> {
    let limit = rule.get("limit").with_context(|| rule.fault("has no `limit`"))?;
    limit.only(
        &["requests", "unit"],
        "has no equal; for a number in metadata, write `limit: {from: ...}`",
    )?;
    let unit = UNITS.iter().find(|(name, _)| limit.is("unit", name));
    let (_, periods) = unit.with_context(|| limit.fault("needs a `unit`, such as Minute"))?;
    let requests = limit
        .number("requests")
        .with_context(|| limit.fault("needs a whole number of `requests`"))?;
    let key: Vec<Value> = (!is_shared)
        .then(|| json!("route"))
        .into_iter()
        .chain(key.iter().map(|it| json!(it)))
        .collect();
    Ok(json!({
        "key": (!key.is_empty()).then(|| one_or_list(key)),
        "limit": requests,
        "per": periods[usize::from(is_local)],
    }))
}

fn local(rule: &Node, key: &[String], is_fallback: bool, draft: &mut Draft) -> Result<Value> {
    let is_ignored =
        |name: &&str| rule.get(name).is_some() && (is_fallback || *name != "shadowMode");
    for name in ["cost", "shared", "shadowMode"].into_iter().filter(is_ignored) {
        draft.differ(format!(
            "Envoy Gateway ignores `{name}` in the local rule at {}, and so does this.",
            rule.place()
        ));
    }
    let is_shadow = !is_fallback && rule.flag("shadowMode") == Some(true);
    let fields =
        json!({"algorithm": "tokenBucket", "store": "local", "shadow": is_shadow.then_some(true)});
    Ok(merged(limit(rule, key, false, true)?, fields))
}

fn global(rule: &Node, key: &[String], fails_closed: bool, draft: &mut Draft) -> Result<Value> {
    let is_shared = rule.flag("shared") == Some(true);
    let limit = limit(rule, key, is_shared, false)?;
    if !is_shared {
        draft.differ("A route on several listeners has one counter. Envoy Gateway has one for each listener.");
    }
    if limit["per"] == "1mo" || limit["per"] == "1y" {
        draft.differ(
            "Months and years follow the calendar. Envoy Gateway counts 30 and 365 days from 1970.",
        );
    }
    draft.differ(match fails_closed {
        true => "Without Redis, `onRedisError: deny` answers 503 and not 500. Remove it to keep limiting in an outage.",
        false => "Without Redis, `onRedisError: allow` passes everything, as Envoy Gateway does unless it has `failClosed`. Remove it to keep limiting in an outage.",
    });
    let fields = json!({
        "algorithm": "fixedWindow",
        "timeZone": "UTC",
        "shadow": (rule.flag("shadowMode") == Some(true)).then_some(true),
        "onRedisError": if fails_closed { "deny" } else { "allow" },
    });
    Ok([costs(rule, draft)?, fields].into_iter().fold(limit, merged))
}

fn costs(rule: &Node, draft: &mut Draft) -> Result<Value> {
    let Some(cost) = rule.get("cost") else { return Ok(json!({})) };
    cost.only(&["request", "response"], UNKNOWN)?;
    let amount = |name: &str, default: i64| {
        let Some(node) = cost.get(name) else { return Ok(json!(default)) };
        node.only(&["from", "number", "metadata"], UNKNOWN)?;
        match (node.number("number"), node.text("metadata.namespace"), node.text("metadata.key")) {
            (_, Some(namespace), Some(key)) => {
                let steps = std::iter::once(namespace).chain(key.split(':').map(str::to_owned));
                Ok(json!({"from": Attribute::Metadata(steps.collect()).to_string(), "default": 0}))
            }
            (Some(number), ..) => Ok(json!(number)),
            _ => bail!(node.fault("needs a `number` or `metadata`")),
        }
    };
    let (mut request, response) = (amount("request", 1)?, amount("response", 0)?);
    if request == 0 || request.is_object() {
        draft.differ("A request that costs 0, or lacks its cost, needs one unit left. Envoy Gateway lets it pass at exactly the limit.");
    }
    ensure!(
        response == 0 || (request == 0 && response.is_object()),
        cost.fault("is a sum of two amounts, and a rule's final cost is one; give the request the number 0, and the response metadata")
    );
    if request.is_object() {
        request["min"] = json!(0);
    }
    Ok(json!({"cost": request, "responseCost": (response != 0).then_some(response)}))
}
