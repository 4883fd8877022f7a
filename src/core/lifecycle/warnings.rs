//! Counts what a request showed to be amiss with a policy or its proxy, and logs each kind once.

use rustc_hash::FxHashSet;

use super::Host;
use super::metrics::Metrics;
use crate::engine::{Metric, RuleCount, Signal};
use crate::policy::{Digest, Identity, OnMissingKey, Policy, Rule};
use crate::request::Warning;
use crate::stored::cells;

const MAX_REMEMBERED: usize = 4_096;
const POLICY_KINDS: usize = 2;
const RULE_KINDS: usize = 3;

pub(super) struct Warnings {
    cell: String,
    policy: Digest,
    /// The warnings that this worker or another is known to have logged.
    logged: FxHashSet<u32>,
}

impl Warnings {
    pub fn new(policy: &Policy) -> Self {
        let cell = Identity::domain_prefix(&policy.domain) + cells::WARNINGS;
        Self { cell, policy: policy.digest, logged: FxHashSet::default() }
    }

    pub fn publish(&mut self, host: &impl Host, metrics: &Metrics, warning: Warning) {
        // Each warning has a number: first the policy's own, then those of each rule in turn.
        let of_rule = |rule: &Rule, count, nth: usize| {
            (Some(Metric::Rule(rule.id, count)), POLICY_KINDS + rule.id.0 * RULE_KINDS + nth)
        };
        let (metric, kind) = match warning {
            Warning::UnreadableAddress(_) => (Some(Metric::UnreadableAddresses), 0),
            Warning::UnreadBody => (None, 1),
            Warning::MissingKey(rule, _) => of_rule(rule, RuleCount::KeyMissing, 0),
            Warning::RoundedKey(rule, _) => of_rule(rule, RuleCount::KeyRounded, 1),
            Warning::InvalidAnchor(rule, _) => of_rule(rule, RuleCount::AnchorInvalid, 2),
        };
        metric.into_iter().for_each(|metric| metrics.publish(host, Signal::Count(metric, 1)));
        // A rule that says what to do without its key expects such requests.
        let is_expected = matches!(warning, Warning::MissingKey(rule, _) if rule.on_missing_key != OnMissingKey::Share);
        if !is_expected && self.logged.insert(kind as u32) && self.is_first(host, kind as u32) {
            metrics.publish(host, Signal::Warning(explanation(warning)));
        }
    }

    fn is_first(&self, host: &impl Host, kind: u32) -> bool {
        let is_first = host.edit(&self.cell, |logged: &mut Vec<(Digest, u32)>| {
            let is_first = !logged.contains(&(self.policy, kind));
            logged.extend(is_first.then_some((self.policy, kind)));
            logged.drain(..logged.len().saturating_sub(MAX_REMEMBERED));
            is_first
        });
        is_first == Some(true)
    }
}

fn explanation(warning: Warning) -> String {
    match warning {
        Warning::MissingKey(rule, attribute) => format!(
            "a request lacks {attribute}, the key of rule {:?}, and all such requests share one counter; check its spelling, and for a claim jwt.payloadKey, or set onMissingKey",
            rule.name
        ),
        Warning::RoundedKey(rule, attribute) => format!(
            "{attribute}, the key of rule {:?}, is a number that Envoy has rounded, so clients may share a counter; make it text, or for a claim set jwt.payloadHeader",
            rule.name
        ),
        Warning::InvalidAnchor(rule, attribute) => format!(
            "{attribute}, the anchor of rule {:?}, is not a day from 1 to 31 in a request, so the default holds",
            rule.name
        ),
        Warning::UnreadableAddress(header) => format!(
            "a trusted proxy sent {header} with an address that cannot be read, so `ip` is that of a proxy"
        ),
        Warning::UnreadBody => "a rule reads the request's body, but no body reader has read it; print the configuration again with `weir envoy` or `weir istio`".to_owned(),
    }
}
