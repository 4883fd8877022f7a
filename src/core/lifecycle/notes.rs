//! What Weir notes on a request, for access logs and for its other filters.

use super::Host;
use crate::engine::{Decider, Outcome, Verdict};
use crate::policy::Rule;
use crate::request::body::Summary;
use crate::response::Watch;

const OUTCOME: &str = "weir.outcome";

/// For access logs, as `wasm.weir.*`.
pub(super) fn log(host: &impl Host, rule: &Rule, outcome: &str, decider: Decider) {
    host.set_note("weir.rule", rule.name.as_bytes());
    host.set_note(OUTCOME, outcome.as_bytes());
    host.set_note("weir.decided_by", decider.name().as_bytes());
}

pub(super) fn log_verdict(host: &impl Host, verdict: &Verdict) {
    log(host, &verdict.rule, verdict.outcome.name(), verdict.decider);
    verdict.client.iter().for_each(|client| host.set_note("weir.client", client.as_bytes()));
}

pub(super) fn log_cost(host: &impl Host, watch: &mut Watch) {
    watch.cost_to_log().into_iter().for_each(|cost| host.set_note("weir.cost", cost.as_bytes()));
}

/// Whether the last Weir that the request met has refused it.
pub(super) fn is_refused(host: &impl Host) -> bool {
    host.note(OUTCOME).is_some_and(|outcome| outcome == Outcome::Refused.name().as_bytes())
}

pub(super) fn body(host: &impl Host, domain: &str) -> Option<Summary> {
    postcard::from_bytes(&host.note(&body_note(domain))?).ok()
}

pub(super) fn set_body(host: &impl Host, domain: &str, summary: &Summary) {
    host.set_note(&body_note(domain), &postcard::to_allocvec(summary).unwrap_or_default());
}

fn body_note(domain: &str) -> String {
    format!("weir.body.{domain}")
}
