//! What is kept of a request between callbacks, and how a verdict is put into effect. Everything
//! here acts on the effective context.

use proxy_wasm::hostcalls;
use proxy_wasm::types::GrpcStatusCode;

use super::errors::Reported;
use crate::engine::{Allowance, Decider, Verdict};
use crate::policy::Rule;
use crate::response::{Caller, GrpcStatus, LocalReply, Watch};

pub(super) struct Exchange {
    pub phase: Phase,
    pub caller: Caller,
    pub allowance: Option<Allowance>,
    pub watch: Watch,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Held,
    Released,
    Refused,
}

impl Exchange {
    /// Returns whether a held request may now go on. A later verdict only updates the access log.
    pub fn apply(&mut self, verdict: &Verdict) -> bool {
        annotate(&verdict.rule, verdict.outcome.name(), verdict.decider);
        if self.phase != Phase::Held {
            return false;
        }
        if verdict.outcome.passes() {
            (self.phase, self.allowance) = (Phase::Released, verdict.allowance.clone());
        } else {
            self.phase = Phase::Refused;
            send(&LocalReply::refusal(verdict, &self.caller));
        }
        self.phase == Phase::Released
    }
}

/// For access logs, as the filter state `wasm.weir.*`.
pub(super) fn annotate(rule: &Rule, outcome: &str, decider: Decider) {
    for (name, value) in [
        ("weir.rule", rule.name.as_str()),
        ("weir.outcome", outcome),
        ("weir.decided_by", decider.name()),
    ] {
        hostcalls::set_property(vec![name], Some(value.as_bytes()))
            .or_report("set a field for the access log");
    }
}

pub(super) fn send(reply: &LocalReply) {
    let headers = reply.headers.iter().map(|(name, value)| (*name, value.as_ref()));
    let sent = match reply.grpc_status {
        None => hostcalls::send_http_response(
            reply.status,
            headers.collect(),
            Some(reply.body.as_bytes()),
        ),
        Some(status) => {
            let code = match status {
                GrpcStatus::InvalidArgument => GrpcStatusCode::InvalidArgument,
                GrpcStatus::PermissionDenied => GrpcStatusCode::PermissionDenied,
                GrpcStatus::ResourceExhausted => GrpcStatusCode::ResourceExhausted,
                GrpcStatus::Unavailable => GrpcStatusCode::Unavailable,
            };
            let metadata = headers.map(|(name, value): (&str, &str)| (name, value.as_bytes()));
            hostcalls::send_grpc_response(code, Some(&reply.body), metadata.collect())
        }
    };
    sent.or_report("send a reply");
}
