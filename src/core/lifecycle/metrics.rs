//! The host's stats, and the log.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Host, MetricId, MetricKind};
use crate::engine::{Metric, RuleCount, Signal};
use crate::policy::{Digest, Policy, Rule, Store, metric_word};
use crate::redis::Cause;

/// The host's ID for each metric's name.
pub(super) type MetricIds = FxHashMap<String, MetricId>;

pub(super) struct Metrics {
    domain: String,
    rules: Vec<[Option<MetricId>; RuleCount::ALL.len()]>,
    /// Each rule's gauge, with the digest of the rule's name.
    paused: Vec<(Digest, MetricId)>,
    errors: [MetricId; Cause::ALL.len()],
    calls: MetricId,
    latency: MetricId,
    breaker: MetricId,
    pub filters: MetricId,
    data_losses: MetricId,
    unreadable_addresses: MetricId,
    evictions: MetricId,
    dropped: MetricId,
    debts_logged: Option<MetricId>,
    host_errors: MetricId,
}

impl Metrics {
    pub fn new(host: &impl Host, policy: &Policy, ids: &mut MetricIds) -> Self {
        let domain = metric_word(&policy.domain);
        let mut define = |kind, name: &str| {
            let entry = ids.entry(format!("weir_{domain}_{name}"));
            *entry.or_insert_with_key(|name| host.define_metric(kind, name))
        };
        let latency = define(MetricKind::Histogram, "redis_latency_us");
        let breaker = define(MetricKind::Gauge, "breaker_open");
        let filters = define(MetricKind::Gauge, "filters");
        host.record_metric(define(MetricKind::Gauge, "policy_digest"), policy.digest.0 as u64);
        let rules =
            policy.rules.iter().map(|rule| (rule, format!("rule_{}", metric_word(&rule.name))));
        let pausable = rules.clone().filter(|_| policy.store == Store::Redis);
        let paused = pausable
            .map(|(rule, name)| {
                (rule.name_digest, define(MetricKind::Gauge, &format!("{name}_paused")))
            })
            .collect();
        let has_accounts =
            policy.rules.iter().flat_map(|rule| &rule.windows).any(|it| it.account.is_some());
        let mut counter = |name: &str| define(MetricKind::Counter, name);
        let counts = |(rule, name): (&Rc<Rule>, String)| {
            RuleCount::ALL
                .map(|it| it.is_for(rule).then(|| counter(&format!("{name}_{}", it.name()))))
        };
        Self {
            domain: policy.domain.clone(),
            rules: rules.map(counts).collect(),
            paused,
            data_losses: counter("redis_data_lost"),
            unreadable_addresses: counter("client_ip_unreadable"),
            errors: Cause::ALL.map(|cause| counter(&format!("redis_errors_{}", cause.name()))),
            calls: counter("redis_calls"),
            latency,
            breaker,
            filters,
            evictions: counter("cache_evictions"),
            dropped: counter("refunds_dropped"),
            debts_logged: has_accounts.then(|| counter("debts_logged")),
            host_errors: counter("host_errors"),
        }
    }

    pub fn publish(&self, host: &impl Host, signal: Signal) {
        match signal {
            Signal::Count(metric, amount) => {
                self.counter(metric).into_iter().for_each(|id| host.increment_metric(id, amount))
            }
            Signal::RedisLatency(latency) => host.record_metric(self.latency, latency.0 as u64),
            Signal::BreakerOpen(is_open) => host.record_metric(self.breaker, is_open.into()),
            Signal::ShardDown { first_slot, is_down } => {
                let name =
                    format!("weir_{}_redis_shard_{first_slot}_down", metric_word(&self.domain));
                host.record_metric(host.define_metric(MetricKind::Gauge, &name), is_down.into())
            }
            Signal::Paused(pauses) => {
                let set = |(name, gauge): &(_, _)| {
                    host.record_metric(*gauge, pauses.cover_name(*name).into())
                };
                self.paused.iter().for_each(set)
            }
            Signal::Warning(text) => log::warn!("weir {:?}: {text}", self.domain),
        }
    }

    pub fn counter(&self, metric: Metric) -> Option<MetricId> {
        match metric {
            Metric::Rule(rule, count) => self.rules.get(rule.0)?.get(count as usize).copied()?,
            Metric::DataLosses => Some(self.data_losses),
            Metric::UnreadableAddresses => Some(self.unreadable_addresses),
            Metric::RedisErrors(cause) => self.errors.get(cause as usize).copied(),
            Metric::RedisCalls => Some(self.calls),
            Metric::CacheEvictions => Some(self.evictions),
            Metric::AdjustmentsDropped => Some(self.dropped),
            Metric::DebtsLogged => self.debts_logged,
            Metric::HostErrors => Some(self.host_errors),
        }
    }
}
