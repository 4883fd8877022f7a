//! Envoy's stats, and the log.

use std::cell::RefCell;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use rustc_hash::FxHashMap;

use super::errors::Reported;
use crate::engine::{Metric, RuleCount, Signal};
use crate::policy::{Policy, metric_word};
use crate::redis::Cause;

thread_local! {
    /// Envoy allocates for every definition and never frees, so a policy update reuses these.
    static DEFINED: RefCell<FxHashMap<String, u32>> = RefCell::default();
}

pub(super) struct Metrics {
    domain: String,
    rules: Vec<[u32; RuleCount::ALL.len()]>,
    errors: [u32; Cause::ALL.len()],
    calls: u32,
    latency: u32,
    breaker: u32,
    evictions: u32,
    dropped: u32,
    host_errors: u32,
}

impl Metrics {
    pub fn new(policy: &Policy) -> Self {
        let domain = metric_word(&policy.domain);
        let define = |kind, name: &str| {
            DEFINED.with_borrow_mut(|defined| {
                let entry = defined.entry(format!("weir_{domain}_{name}"));
                *entry.or_insert_with_key(|name| {
                    hostcalls::define_metric(kind, name).or_report("define a metric").unwrap_or(0)
                })
            })
        };
        let counter = |name: &str| define(MetricType::Counter, name);
        let rules = policy.rules.iter().map(|rule| metric_word(&rule.name));
        Self {
            domain: policy.domain.clone(),
            rules: rules
                .map(|rule| RuleCount::ALL.map(|it| counter(&format!("rule_{rule}_{}", it.name()))))
                .collect(),
            errors: Cause::ALL.map(|cause| counter(&format!("redis_errors_{}", cause.name()))),
            calls: counter("redis_calls"),
            latency: define(MetricType::Histogram, "redis_latency_us"),
            breaker: define(MetricType::Gauge, "breaker_open"),
            evictions: counter("cache_evictions"),
            dropped: counter("refunds_dropped"),
            host_errors: counter("host_errors"),
        }
    }

    pub fn publish(&self, signal: Signal) {
        let published = match signal {
            Signal::Count(metric, amount) => self
                .counter(metric)
                .map_or(Ok(()), |id| hostcalls::increment_metric(*id, amount as i64)),
            Signal::RedisLatency(latency) => {
                hostcalls::record_metric(self.latency, latency.0 as u64)
            }
            Signal::BreakerOpen(is_open) => hostcalls::record_metric(self.breaker, is_open.into()),
            Signal::Warning(text) => return log::warn!("weir {:?}: {text}", self.domain),
        };
        published.or_report("record a metric");
    }

    fn counter(&self, metric: Metric) -> Option<&u32> {
        match metric {
            Metric::Rule(rule, count) => self.rules.get(rule.0)?.get(count as usize),
            Metric::RedisErrors(cause) => self.errors.get(cause as usize),
            Metric::RedisCalls => Some(&self.calls),
            Metric::CacheEvictions => Some(&self.evictions),
            Metric::AdjustmentsDropped => Some(&self.dropped),
            Metric::HostErrors => Some(&self.host_errors),
        }
    }
}
