//! Reads one rule.

use std::rc::Rc;

use jiff::tz::TimeZone;
use rustc_hash::FxHashSet;

use super::plans::PlanReader;
use super::{Inherited, accounts, condition, costs, key, llm, sharers};
use crate::limit::{Algorithm, MAX_AMOUNT};
use crate::policy::fields::RULE;
use crate::policy::identity::Shape;
use crate::policy::node::{Fields, Node, quoted};
use crate::policy::{
    Attribute, Condition, Digest, Format, HeaderStyles, Identity, Index, LocalShare, OnMissingKey,
    OnRedisError, Rule, RuleId, Settings, Store, Tolerance, Unit, body_fields, nearest,
};
use crate::sort;
use crate::time::{DAY, MILLISECOND, Micros, SECOND, Span, YEAR};

const DEFAULT_MAX_DELAY: Micros = 30 * SECOND;

pub(super) fn read(node: &Node, id: RuleId, inherited: &Inherited) -> Option<Rule> {
    let fields = node.fields(RULE)?;
    let name = fields.required("name", Node::name).unwrap_or_default();
    let named =
        fields.get("algorithm").map(|it| it.choice(&Algorithm::NAMED.map(|it| (it.name(), it))));
    let algorithm = named.unwrap_or(Some(Algorithm::TokenBucket));
    algorithm.into_iter().for_each(|algorithm| fields.reject_ignored(RULE, algorithm));
    let settings = read_settings(&fields, algorithm.unwrap_or(Algorithm::TokenBucket));
    let flag = |name| fields.optional(name, Node::flag);
    let store =
        fields.optional("store", |it| it.choice(&Store::CHOICES)).unwrap_or(inherited.store);
    let llm = fields.optional("llm", |node| llm::read(node, &fields).map(Rc::new));
    let is_priced = Fields(node.child("llm")).has("prices");
    let unit = if is_priced { Unit::Money } else { Unit::Whole };
    let shadow = flag("shadow").unwrap_or(false);

    let (mut key, show_key) = key::read(&fields, "key");
    // What is stored about a client for long must keep its name, and Spring's keys must be Spring's.
    if fields.has("keep")
        || flag("adjustable") == Some(true)
        || settings.spring_id_prefix().is_some()
    {
        key.iter_mut().for_each(|part| part.merges_paths = false);
    }
    let zone = fields.get("timeZone").filter(|_| algorithm == Some(Algorithm::FixedWindow));
    let zone = zone.map(|zone| read_zone(&zone).unwrap_or(TimeZone::UTC));
    let shape = Shape {
        domain: inherited.domain,
        name: &name,
        settings: &settings,
        key: &key,
        zone: zone.as_ref().and_then(TimeZone::iana_name),
        shadow,
        is_local_beside_redis: store == Store::Local && inherited.uses_redis,
    };
    let ban_for = fields.optional("banFor", |span| span.duration(MILLISECOND..=YEAR));
    let clients = Identity::of(&shape, 0);
    let has_own_slot = key.is_empty() || (settings.spring_id_prefix().is_some() && !shadow);
    let lasting = (!inherited.is_sharded || !has_own_slot).then(|| Identity::lasting(&shape));
    let mut plans = PlanReader { shape, algorithm, zone: zone.clone(), unit, windows: Vec::new() };
    let mut plan = plans.own(&fields);
    let mut overrides = fields.list("overrides", |it| plans.overriding(it, &plan));
    let is_bounded = named.is_none() && flag("prefetch") != Some(true);
    let longest = plan.limits.iter().map(|it| &it.window).max_by_key(|window| window.period);
    let account =
        longest.filter(|_| algorithm == Some(Algorithm::FixedWindow)).and_then(|window| {
            Some((window.period, Rc::new(accounts::account(&fields, window, store)?)))
        });
    let windows = plans.finish(&mut plan, &mut overrides, is_bounded, account);

    let usual_share = if key.is_empty() { LocalShare::Even } else { LocalShare::Full };
    let refusal = fields.optional("refusal", |refusal| inherited.refusal.overlaid(refusal));
    let matches = fields.optional("match", condition::read_widely);
    let is_widened = |it: &Condition| {
        it.clauses().any(|clause| matches!(clause.attribute, Attribute::Path | Attribute::Method))
    };
    let matches_as_written = (fields.has("group") && matches.as_ref().is_some_and(is_widened))
        .then(|| fields.optional("match", condition::read_again))
        .flatten();
    let mut rule = Rule {
        id,
        windows,
        name_digest: Digest::of_text(&name),
        digest: Digest::of_document(node.value),
        name,
        group: fields.optional("group", Node::name),
        matches: matches.unwrap_or_else(Condition::always),
        matches_as_written,
        except: fields.optional("except", read_exception).unwrap_or_else(Condition::never),
        key,
        on_missing_key: fields
            .optional("onMissingKey", |it| it.choice(&OnMissingKey::CHOICES))
            .unwrap_or(OnMissingKey::Share),
        sharers: None,
        itemize: fields
            .optional("itemize", |node| accounts::itemize(node, &fields))
            .unwrap_or_default(),
        counts_sharers: false,
        settings,
        store,
        unit,
        llm,
        plan,
        override_index: Index::new(overrides.iter().map(|it| &it.matches)),
        overrides,
        count_statuses: fields.optional("countStatuses", costs::statuses),
        reset_on_statuses: fields.optional("resetOnStatuses", costs::statuses),
        ban_for: ban_for.map(Span),
        clients,
        lasting,
        hash_tags: Rc::clone(&inherited.hash_tags),
        adjustable: flag("adjustable").unwrap_or(false),
        show_key,
        tolerance: fields.optional("tolerance", Node::percentage).map(Tolerance),
        shadow,
        on_redis_error: fields
            .optional("onRedisError", |it| it.choice(&OnRedisError::CHOICES))
            .unwrap_or(OnRedisError::Local),
        local_share: fields
            .optional("localShare", |it| it.choice(&LocalShare::CHOICES))
            .unwrap_or(usual_share),
        refusal: refusal.unwrap_or_else(|| inherited.refusal.clone()),
        response_headers: fields
            .optional("responseHeaders", HeaderStyles::read)
            .unwrap_or(inherited.response_headers),
        request_headers: flag("requestHeaders").unwrap_or(inherited.request_headers),
        has_response_cost: false,
        body_fields: Vec::new(),
        named_body_fields: Vec::new(),
        leaves_out_preflights: false,
    };
    rule.has_response_cost =
        rule.llm.is_some() || rule.plans().any(|it| it.response_cost.is_some());
    let (among, shows_sharers) = key::read(&fields, "fairAmong");
    if !among.is_empty() {
        rule.sharers = Some(Rc::new(sharers::rule(&rule, inherited.domain, among, shows_sharers)));
    }
    summarise(&mut rule);
    check_conflicts(node, &fields, &rule);
    check_endpoint(node, &rule);
    Some(rule)
}

/// Fields that are each valid, but not together.
fn check_conflicts(node: &Node, fields: &Fields, rule: &Rule) {
    if let Some(node) = fields.get("tolerance").filter(|_| rule.sharers.is_some()) {
        node.reject("cannot be used with `fairAmong`, which needs exact counts; remove it, or give each client a limit of its own with `key`");
    }
    if let Some(node) = fields.get("banFor").filter(|_| rule.longest_wait().is_some()) {
        node.reject("cannot be used with `maxDelay`, since it would ban whoever has to wait; put it on a rule of its own");
    }
    if rule.prefetches() && rule.refunds() {
        node.child("prefetch").reject(
            "cannot be used with `countStatuses`, `resetOnStatuses`, `responseCost` or `llm`",
        );
    }
    if rule.prefetches() && rule.tolerance.is_some() {
        node.child("tolerance").reject("cannot be used with `prefetch`; keep `prefetch` for a few busy keys, or else `tolerance`");
    }
    if rule.adjustable && rule.store == Store::Local {
        node.child("adjustable").reject("needs Redis, so remove it or `store: local`");
    }
}

#[inline(never)]
fn summarise(rule: &mut Rule) {
    let named = rule
        .attributes()
        .filter_map(|it| if let Attribute::Body(steps) = it { Some(steps.clone()) } else { None });
    let mut named: Vec<Vec<String>> = named.collect();
    sort::ascending(&mut named);
    named.dedup();
    let mut read = named.clone();
    read.extend(rule.llm.iter().flat_map(|_| body_fields::of_llm()));
    if rule.refusal.format == Some(Format::JsonRpc) {
        read.extend(body_fields::of_json_rpc());
    }
    sort::ascending(&mut read);
    read.dedup();
    let methods = rule.matches.clauses().filter(|clause| clause.attribute == Attribute::Method);
    let names_options = methods
        .flat_map(|clause| &clause.tests.literals)
        .any(|it| it.written.eq_ignore_ascii_case("OPTIONS"));
    (rule.body_fields, rule.named_body_fields) = (read, named);
    rule.leaves_out_preflights = rule.refusal.cors.is_some() && !names_options;
}

#[inline(never)]
fn read_settings(fields: &Fields, algorithm: Algorithm) -> Settings {
    match algorithm {
        Algorithm::TokenBucket | Algorithm::BoundedBucket => Settings::TokenBucket {
            prefetch: fields.optional("prefetch", Node::flag).unwrap_or(false),
        },
        Algorithm::FixedWindow | Algorithm::Account => Settings::FixedWindow,
        Algorithm::SlidingWindow => Settings::SlidingWindow,
        Algorithm::LeakyBucket => Settings::LeakyBucket {
            queue: fields.optional("queue", |queue| queue.integer(0..=MAX_AMOUNT)),
            max_delay: fields
                .optional("maxDelay", |delay| delay.duration(0..=DAY))
                .unwrap_or(DEFAULT_MAX_DELAY),
        },
        Algorithm::Concurrency => Settings::Concurrency {
            queue: fields.optional("queue", |queue| match fields.has("maxDelay") {
                true => queue.integer(0..=MAX_AMOUNT),
                false => queue.fault("needs `maxDelay`, or no request waits for a permit"),
            }),
            max_delay: fields.optional("maxDelay", |delay| delay.duration(0..=DAY)).unwrap_or(0),
        },
        Algorithm::SpringCloudGateway => Settings::SpringCloudGateway {
            id_prefix: read_spring_prefix(fields).unwrap_or_default(),
        },
    }
}

fn read_exception(node: &Node) -> Option<Condition> {
    if node.value.as_array().is_some_and(Vec::is_empty) {
        return Some(Condition::never());
    }
    let condition = condition::read(node)?;
    if condition.holds_always() {
        return node.fault("has an empty map, which would exempt every request");
    }
    Some(condition)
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

/// An endpoint and its variables are what `match` found, so `match` must look for them and cannot
/// test them.
#[inline(never)]
fn check_endpoint(node: &Node, rule: &Rule) {
    if let Some(clause) = rule.matches.clauses().find(|clause| clause.attribute.comes_from_match())
    {
        let attribute = &clause.attribute;
        return node.child("match").reject(format!("cannot test `{attribute}`; test `path` with a `template`, or test it in `except` or `overrides`"));
    }
    let used: FxHashSet<&Attribute> =
        rule.attributes().filter(|attribute| attribute.comes_from_match()).collect();
    for attribute in used {
        let (is_found, template) = match attribute {
            Attribute::PathVariable(name) => (
                rule.matches.endpoints().any(|it| it.variable(name).is_some()),
                format!(" that has {{{name}}}"),
            ),
            _ => (rule.matches.endpoints().next().is_some(), String::new()),
        };
        if !is_found {
            node.child("match").reject(format!(
                "needs a `path` with a `template`{template}, since the rule uses `{attribute}`"
            ));
        }
    }
}
