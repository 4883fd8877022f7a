//! Reads the top level of a policy.

mod accounts;
mod condition;
mod costs;
mod key;
mod llm;
mod plans;
mod rule;
mod sharers;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::fields::{BODY, CLIENT_IP, JWT, LOCAL, POLICY, REDIS};
use super::node::{Fields, Findings, Node, quoted};
use super::{
    BodySettings, ClientIp, Digest, Finding, HeaderStyles, Index, JwtSettings, LocalSettings,
    MAX_BODY_FIELDS, Networks, OnUnreadable, Policy, RedisSettings, Refusal, Rule, RuleId, Store,
    lint, metric_word,
};
use crate::stored::slots;
use crate::time::{MILLISECOND, MINUTE, Span};

const MAX_RULES: usize = 1_000;

/// What rules take from the top level.
struct Inherited<'a> {
    domain: &'a str,
    store: Store,
    /// Whether any rule does.
    uses_redis: bool,
    is_sharded: bool,
    hash_tags: Rc<[String]>,
    refusal: Refusal,
    response_headers: HeaderStyles,
    request_headers: bool,
}

pub(super) fn policy(document: &Value) -> Result<Policy, Vec<Finding>> {
    let findings = Findings::default();
    let root = Node { value: document, path: String::new(), findings: &findings };
    let policy = match document {
        Value::Object(_) => root.fields(POLICY).map(|fields| read_fields(&fields)),
        _ => root.fault("must be a map with `domain` and `rules`"),
    };
    let faults = findings.faults.take();
    match policy {
        Some(policy) if faults.is_empty() => {
            // Only the command shows warnings.
            if cfg!(feature = "lint") {
                lint::policy(&root, &policy);
            }
            Ok(Policy { warnings: findings.warnings.take(), ..policy })
        }
        _ => Err(faults),
    }
}

/// A field with a fault takes its default, so that reading goes on.
fn read_fields(fields: &Fields) -> Policy {
    let domain = fields.required("domain", Node::name).unwrap_or_default();
    let store =
        fields.optional("store", |store| store.choice(&Store::CHOICES)).unwrap_or(Store::Redis);
    let written: Vec<Fields> = fields.0.child("rules").list().into_iter().map(Fields).collect();
    let is_in_redis =
        |rule: &Fields| rule.get("store").map_or(store == Store::Redis, |it| it.value != "local");
    let uses_redis =
        if written.is_empty() { store == Store::Redis } else { written.iter().any(is_in_redis) };

    let section = fields.section("redis", REDIS);
    let timeout = section.optional("timeout", |timeout| timeout.duration(MILLISECOND..=MINUTE));
    let redis = RedisSettings {
        envoy_cluster: section.optional("envoyCluster", Node::name).unwrap_or("weir".to_owned()),
        timeout: Span(timeout.unwrap_or(100 * MILLISECOND)),
        sharded: section.optional("sharded", Node::flag).unwrap_or(false),
        database: section
            .optional("database", |number| number.integer(0..=i32::MAX.into()))
            .unwrap_or(0),
    };
    if redis.sharded && redis.database != 0 {
        section
            .0
            .child("database")
            .reject("must be 0 with `sharded`, since Redis Cluster has no other");
    }

    let slot_count = section.optional("slots", |slots| match redis.sharded {
        true => slots.integer(1..=slots::MAX_SLOTS),
        false => slots.fault("is for Redis Cluster; remove it, or set `sharded: true`"),
    });

    let section = fields.section("local", LOCAL);
    let max_keys = section.optional("maxKeys", |keys| keys.integer(1..=10_000_000));
    let local = LocalSettings {
        max_keys: max_keys.unwrap_or(100_000) as usize,
        replicas: section.optional("replicas", |replicas| replicas.integer(1..=100_000)),
    };

    let section = fields.section("clientIp", CLIENT_IP);
    let client_ip = ClientIp {
        trusted_proxies: Networks::new(&section.list("trustedProxies", Node::network)),
        header: section.optional("header", Node::header_name),
        ipv6_prefix: section.optional("ipv6Prefix", |it| it.integer(1..=128)).unwrap_or(64) as u8,
    };

    if client_ip.header.is_some() && !section.has("trustedProxies") {
        section.0.child("header").reject("is believed only from a peer in `trustedProxies`; list your CDN's or load balancer's CIDRs there");
    }

    let section = fields.section("body", BODY);
    let body = BodySettings {
        max_bytes: section
            .optional("maxBytes", |size| size.byte_size(1..=64 << 20))
            .unwrap_or(if written.iter().any(|rule| rule.has("llm")) { 32 << 20 } else { 4 << 20 }),
        on_unreadable: section
            .optional("onUnreadable", |it| it.choice(&OnUnreadable::CHOICES))
            .unwrap_or(OnUnreadable::Refuse),
    };

    let section = fields.section("jwt", JWT);
    let payload_keys = section.optional("payloadKey", |keys| keys.each(Node::name));
    let jwt = JwtSettings {
        payload_keys: payload_keys.unwrap_or(vec!["payload".to_owned()]),
        payload_header: section.optional("payloadHeader", Node::header_name),
    };

    let refusal = fields.optional("refusal", |refusal| Refusal::default().overlaid(refusal));
    let response_headers = fields.optional("responseHeaders", HeaderStyles::read);
    let inherited = Inherited {
        domain: &domain,
        store,
        uses_redis,
        is_sharded: redis.sharded,
        hash_tags: slots::hash_tags(slot_count.unwrap_or(0) as usize).into(),
        refusal: refusal.unwrap_or_default(),
        response_headers: response_headers.unwrap_or(HeaderStyles::DEFAULT),
        request_headers: fields.optional("requestHeaders", Node::flag).unwrap_or(false),
    };
    let rules = fields.required("rules", |rules| read_rules(rules, &inherited)).unwrap_or_default();
    let index = Index::new(rules.iter().map(|rule| &rule.matches));
    let body_fields: FxHashSet<_> = rules.iter().flat_map(|rule| &rule.body_fields).collect();
    if body_fields.len() > MAX_BODY_FIELDS {
        fields
            .0
            .child("rules")
            .reject(format!("may read at most {MAX_BODY_FIELDS} fields of the body"));
    }
    let quota_endpoint =
        fields.optional("quotaEndpoint", |it| accounts::quota_endpoint(it, &rules));
    let settings_digest = Digest::of_settings(fields.0.value);
    Policy {
        domain,
        digest: Digest::of_policy(settings_digest, &rules),
        settings_digest,
        store: if uses_redis { Store::Redis } else { Store::Local },
        redis,
        local,
        client_ip,
        body,
        jwt,
        quota_endpoint,
        reads_body: !body_fields.is_empty(),
        writes_request_headers: rules.iter().any(|rule| rule.request_headers && !rule.shadow),
        has_dialects: rules.iter().any(|rule| rule.llm.is_some() || rule.refusal.format.is_some()),
        matchers: fields.0.findings.patterns.take().compile().into(),
        rules,
        index,
        is_unloaded: false,
        warnings: vec![],
    }
}

#[inline(never)]
fn read_rules(list: &Node, inherited: &Inherited) -> Option<Vec<Rc<Rule>>> {
    let count = list.value.as_array().map_or(1, Vec::len);
    if count > MAX_RULES {
        return list.fault(format!("has {count} rules, and the limit is {MAX_RULES}"));
    }
    let mut names: FxHashMap<String, String> = FxHashMap::default();
    let read_rule = |(node, id): (&Node, usize)| {
        let rule = rule::read(node, RuleId(id), inherited).filter(|rule| !rule.name.is_empty())?;
        match names.insert(metric_word(&rule.name), rule.name.clone()) {
            None => Some(Rc::new(rule)),
            Some(other) if other == rule.name => {
                node.child("name").fault(format!("duplicate name {}", quoted(&other)))
            }
            Some(other) => node.child("name").fault(format!(
                "differs from {} only in punctuation, so their metrics would be one",
                quoted(&other)
            )),
        }
    };
    Some(list.list().iter().zip(0..).filter_map(read_rule).collect())
}
