//! The host's stats, and the log.

use rustc_hash::FxHashMap;

use super::{Host, MetricId, MetricKind};
use crate::engine::{Metric, RuleCount, Signal};
use crate::policy::{Policy, metric_word};
use crate::redis::Cause;

/// By name.
pub(super) type MetricIds = FxHashMap<String, MetricId>;

pub(super) struct Metrics {
    domain: String,
    rules: Vec<[MetricId; RuleCount::ALL.len()]>,
    errors: [MetricId; Cause::ALL.len()],
    calls: MetricId,
    latency: MetricId,
    breaker: MetricId,
    pub filters: MetricId,
    evictions: MetricId,
    dropped: MetricId,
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
        let mut counter = |name: &str| define(MetricKind::Counter, name);
        let rules = policy.rules.iter().map(|rule| metric_word(&rule.name));
        Self {
            domain: policy.domain.clone(),
            rules: rules
                .map(|rule| RuleCount::ALL.map(|it| counter(&format!("rule_{rule}_{}", it.name()))))
                .collect(),
            errors: Cause::ALL.map(|cause| counter(&format!("redis_errors_{}", cause.name()))),
            calls: counter("redis_calls"),
            latency,
            breaker,
            filters,
            evictions: counter("cache_evictions"),
            dropped: counter("refunds_dropped"),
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
            Signal::Warning(text) => log::warn!("weir {:?}: {text}", self.domain),
        }
    }

    pub fn counter(&self, metric: Metric) -> Option<MetricId> {
        match metric {
            Metric::Rule(rule, count) => self.rules.get(rule.0)?.get(count as usize).copied(),
            Metric::RedisErrors(cause) => self.errors.get(cause as usize).copied(),
            Metric::RedisCalls => Some(self.calls),
            Metric::CacheEvictions => Some(self.evictions),
            Metric::AdjustmentsDropped => Some(self.dropped),
            Metric::HostErrors => Some(self.host_errors),
        }
    }
}
