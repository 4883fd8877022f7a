//! Reads one rule.

use jiff::tz::TimeZone;

use super::{Inherited, amounts};
use crate::limit::{Algorithm, Calendar, CalendarUnit, MAX_AMOUNT};
use crate::policy::fields::{KEY_PART, RULE};
use crate::policy::node::{Fields, Node, quoted};
use crate::policy::{
    Amount, Attribute, Condition, HeaderStyle, Identity, Index, KeyPart, LocalShare, OnMissingKey,
    OnRedisError, Plan, Rule, RuleId, Settings, Test, nearest,
};
use crate::time::{DAY, MILLISECOND, Micros, SECOND, YEAR};

const MAX_KEY_PARTS: usize = 32;
const DEFAULT_MAX_DELAY: Micros = 30 * SECOND;

pub(super) fn read(node: &Node, id: RuleId, inherited: &Inherited) -> Option<Rule> {
    let fields = node.fields(RULE)?;
    let name = fields.required("name", Node::name).unwrap_or_default();
    let named =
        fields.get("algorithm").map(|it| it.choice(&Algorithm::ALL.map(|it| (it.name(), it))));
    // With a misspelt algorithm, nothing can be said of the fields that depend on it.
    let algorithm = named.unwrap_or(Some(Algorithm::TokenBucket));
    algorithm.into_iter().for_each(|algorithm| fields.reject_ignored(RULE, algorithm));

    let key = fields.list("key", read_key_part);
    if key.iter().map(|part| part.first_of.len()).sum::<usize>() > MAX_KEY_PARTS {
        node.child("key").reject(format!("may name at most {MAX_KEY_PARTS} attributes"));
    }
    let on_missing_key = fields.optional("onMissingKey", |it| it.choice(&OnMissingKey::CHOICES));
    let on_redis_error = fields.optional("onRedisError", |it| it.choice(&OnRedisError::CHOICES));
    let local_share = fields.optional("localShare", |it| it.choice(&LocalShare::CHOICES));

    let (period, calendar) = algorithm.and_then(|it| read_period(&fields, it)).unzip();
    let algorithm = algorithm.unwrap_or(Algorithm::TokenBucket);
    let plan = amounts::plan(&fields, period);
    let overrides = fields.list("overrides", |it| amounts::overriding(it, algorithm, period));
    let refusal = fields.optional("refusal", |refusal| inherited.refusal.overlaid(refusal));
    let response_headers = fields.optional("responseHeaders", HeaderStyle::read);

    let mut rule = Rule {
        id,
        name,
        identity: Identity::default(),
        matches: fields.optional("match", Condition::read).unwrap_or_else(Condition::always),
        except: fields.optional("except", read_exception).unwrap_or_else(Condition::never),
        on_missing_key: on_missing_key.unwrap_or(OnMissingKey::Share),
        settings: read_settings(&fields, algorithm),
        plan: plan.unwrap_or(Plan { limit: Amount::Fixed(1), burst: None }),
        override_index: Index::new(&overrides.iter().map(|it| &it.matches).collect::<Vec<_>>()),
        overrides,
        period: period.unwrap_or(SECOND),
        calendar: calendar.flatten(),
        cost: fields.optional("cost", amounts::amount).unwrap_or(Amount::Fixed(1)),
        count_statuses: fields.optional("countStatuses", |it| it.each(amounts::statuses)),
        response_cost: fields.optional("responseCost", amounts::response_cost),
        shadow: fields.optional("shadow", Node::flag).unwrap_or(false),
        on_redis_error: on_redis_error.unwrap_or(OnRedisError::Local),
        local_share: local_share.unwrap_or(if key.is_empty() {
            LocalShare::Even
        } else {
            LocalShare::Full
        }),
        key,
        refusal: refusal.unwrap_or_else(|| inherited.refusal.clone()),
        response_headers: response_headers.unwrap_or(inherited.response_headers),
    };
    rule.identity = Identity::of(inherited.domain, &rule);
    if rule.prefetches() && rule.refunds() {
        node.child("prefetch").reject("cannot be used with `countStatuses` or `responseCost`");
    }
    check_endpoint(node, &rule);
    Some(rule)
}

fn read_settings(fields: &Fields, algorithm: Algorithm) -> Settings {
    match algorithm {
        Algorithm::TokenBucket => Settings::TokenBucket {
            prefetch: fields.optional("prefetch", Node::flag).unwrap_or(false),
        },
        Algorithm::FixedWindow => Settings::FixedWindow,
        Algorithm::SlidingWindow => Settings::SlidingWindow,
        Algorithm::LeakyBucket => Settings::LeakyBucket {
            queue: fields.optional("queue", |queue| queue.integer(0..=MAX_AMOUNT)),
            max_delay: fields
                .optional("maxDelay", |delay| delay.duration(0..=DAY))
                .unwrap_or(DEFAULT_MAX_DELAY),
        },
        Algorithm::Concurrency => Settings::Concurrency,
        Algorithm::SpringCloudGateway => Settings::SpringCloudGateway {
            id_prefix: read_spring_prefix(fields).unwrap_or_default(),
        },
    }
}

fn read_key_part(node: &Node) -> Option<KeyPart> {
    let first_of = if node.value.is_object() {
        node.fields(KEY_PART)?.required("firstOf", |choices| choices.each(Node::attribute))?
    } else {
        vec![node.attribute()?]
    };
    Some(KeyPart { first_of })
}

fn read_exception(node: &Node) -> Option<Condition> {
    if node.value.as_array().is_some_and(Vec::is_empty) {
        return Some(Condition::never());
    }
    let condition = Condition::read(node)?;
    if condition.holds_always() {
        return node.fault("has an empty map, which would exempt every request");
    }
    Some(condition)
}

fn read_period(fields: &Fields, algorithm: Algorithm) -> Option<(Micros, Option<Calendar>)> {
    if algorithm.leases() {
        let lease = fields.optional("lease", |lease| lease.duration(100 * MILLISECOND..=YEAR));
        return Some((lease.unwrap_or(30 * SECOND), None));
    }
    let zone = fields.get("timeZone").filter(|_| algorithm == Algorithm::FixedWindow);
    let zone = zone.map(|zone| read_zone(&zone));
    fields.required("per", |per| {
        let is_month = per.value.as_str().is_some_and(|text| text.trim() == "1mo");
        let period = if is_month { 0 } else { per.duration(MILLISECOND..=YEAR)? };
        let Some(zone) = zone else {
            return match period {
                0 => per.fault("`1mo` needs `algorithm: fixedWindow` and a `timeZone`"),
                _ if algorithm == Algorithm::SpringCloudGateway && period != SECOND => {
                    per.fault("must be 1s, the only period of Spring Cloud Gateway")
                }
                _ => Some((period, None)),
            };
        };
        let is_meant = |unit: &CalendarUnit| match unit {
            CalendarUnit::Month => is_month,
            _ => unit.period() == period,
        };
        let unit = CalendarUnit::ALL.into_iter().find(is_meant);
        let unit =
            unit.or_else(|| per.fault("must be 1s, 1m, 1h, 1d, 1w or 1mo with a `timeZone`"))?;
        Some((unit.period(), Some(Calendar { zone: zone?, unit })))
    })
}

fn read_zone(node: &Node) -> Option<TimeZone> {
    let name = node.text()?;
    TimeZone::get(&name).ok().filter(|zone| zone.iana_name().is_some()).or_else(|| {
        let known: Vec<String> = jiff::tz::db().available().map(|it| it.to_string()).collect();
        let advice = match nearest(&name, &known.iter().map(String::as_str).collect::<Vec<_>>()) {
            Some(zone) => format!("did you mean `{zone}`?"),
            None => "expected an IANA name, such as UTC or Europe/Berlin".to_owned(),
        };
        node.fault(format!("unknown time zone {}; {advice}", quoted(&name)))
    })
}

fn read_spring_prefix(fields: &Fields) -> Option<String> {
    if fields.get("key").is_none_or(|key| key.list().len() != 1) {
        fields.0.child("key").reject("must be exactly one attribute for springCloudGateway");
    }
    let is_legacy = fields.optional("legacyKeys", Node::flag).unwrap_or(false);
    match (fields.get("routeId"), is_legacy) {
        (None, true) => Some(String::new()),
        (Some(route), false) => match route.name()? {
            name if name.contains(['{', '}']) => route.fault("must not contain braces"),
            name => Some(name + "."),
        },
        (Some(route), true) => route.fault("cannot be used with `legacyKeys`"),
        (None, false) => fields.0.child("routeId").fault(
            "is required: Spring's route ID from 4.2 on, or `legacyKeys: true` for older versions",
        ),
    }
}

/// An endpoint is what `match` found, so `match` must look for one and cannot test it.
fn check_endpoint(node: &Node, rule: &Rule) {
    if rule.matches.clauses().any(|clause| clause.attribute == Attribute::Endpoint) {
        return node.child("match").reject("cannot test `endpoint`; test `path` with a `template`");
    }
    let is_used = rule.attributes().any(|attribute| *attribute == Attribute::Endpoint);
    let mut tests = rule.matches.clauses().flat_map(|clause| &clause.tests);
    if is_used && !tests.any(|test| matches!(test, Test::Path { .. })) {
        node.child("match")
            .reject("needs a `path` with a `template`, since the rule uses `endpoint`");
    }
}
