//! What Weir notes on a request, for access logs and for itself. No client can write there.

use prost::Message;
use proxy_wasm::hostcalls;

use super::errors::Reported;
use crate::engine::{Decider, RequestId, Verdict};
use crate::policy::Rule;
use crate::request::body::Summary;

const CHARGED: &str = "weir.charged";

/// `envoy.source.extensions.common.wasm.DeclarePropertyArguments`.
#[derive(Message)]
struct Declaration {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "5")]
    life_span: i32,
}

/// A rule that has charged the request, and the context that did so.
pub(super) type Charged = (u64, RequestId);

pub(super) fn property(path: &[&str]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.to_vec()).or_report("read a property").flatten()
}

fn set(name: &str, value: &[u8]) {
    hostcalls::set_property(vec![name], Some(value)).or_report("set filter state");
}

/// Makes the list of charges outlive the filter chain, which an internal redirect runs again.
pub(super) fn declare() {
    const DOWNSTREAM_REQUEST: i32 = 1;
    let declaration = Declaration { name: CHARGED.to_owned(), life_span: DOWNSTREAM_REQUEST };
    hostcalls::call_foreign_function("declare_property", Some(&declaration.encode_to_vec()))
        .or_report("declare filter state");
}

pub(super) fn charged() -> Vec<Charged> {
    property(&[CHARGED]).and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
}

pub(super) fn set_charged(charged: &[Charged]) {
    set(CHARGED, &postcard::to_allocvec(charged).unwrap_or_default());
}

pub(super) fn body(domain: &str) -> Option<Summary> {
    postcard::from_bytes(&property(&[&format!("weir.body.{domain}")])?).ok()
}

pub(super) fn set_body(domain: &str, summary: &Summary) {
    set(&format!("weir.body.{domain}"), &postcard::to_allocvec(summary).unwrap_or_default());
}

/// For access logs, as `wasm.weir.*`.
pub(super) fn annotate(rule: &Rule, outcome: &str, decider: Decider) {
    for (name, value) in [
        ("weir.rule", rule.name.as_str()),
        ("weir.outcome", outcome),
        ("weir.decided_by", decider.name()),
    ] {
        set(name, value.as_bytes());
    }
}

pub(super) fn annotate_verdict(verdict: &Verdict) {
    annotate(&verdict.rule, verdict.outcome.name(), verdict.decider);
    verdict.client.iter().for_each(|client| set("weir.client", client.as_bytes()));
}
