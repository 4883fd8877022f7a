//! What is kept of a request between callbacks, and how a verdict is put into effect. Everything
//! here acts on the effective context.

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType::{self, HttpRequestHeaders, HttpResponseHeaders};

use super::errors::Reported;
use super::{filter_state, local_reply};
use crate::engine::Verdict;
use crate::request::whole_number;
use crate::response::headers::{self, REMAINING, X_RATELIMIT};
use crate::response::{Caller, LocalReply, Watch};

pub(super) struct Exchange {
    pub phase: Phase,
    pub caller: Caller,
    pub watch: Watch,
    /// Its own context is gone.
    pub is_redirected: bool,
}

pub(super) enum Phase {
    Held,
    Released(Verdict),
    Refused,
}

impl Exchange {
    /// Returns whether a held request may now go on. A later verdict only updates the access log.
    pub fn apply(&mut self, verdict: Verdict) -> bool {
        filter_state::annotate_verdict(&verdict);
        if !matches!(self.phase, Phase::Held) {
            return false;
        }
        if !verdict.outcome.passes() {
            self.phase = Phase::Refused;
            local_reply::send(&LocalReply::refusal(&verdict, &self.caller));
            return false;
        }
        write_request_headers(&verdict);
        self.phase = Phase::Released(verdict);
        true
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        if let Phase::Released(verdict) = &self.phase { Some(verdict) } else { None }
    }
}

pub(super) fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).or_report("read a header").flatten()
}

pub(super) fn set_header(map: MapType, name: &str, value: Option<&[u8]>) {
    hostcalls::set_map_value_bytes(map, name, value).or_report("set a header");
}

pub(super) fn write_request_headers(verdict: &Verdict) {
    headers::for_upstream(verdict)
        .iter()
        .for_each(|(name, value)| set_header(HttpRequestHeaders, name, Some(value.as_bytes())));
}

/// Where another limiter has described an allowance already, the one with less left stays.
pub(super) fn write_response_headers(verdict: &Verdict) {
    if let Some((ours, remaining)) = headers::x_ratelimit(verdict) {
        let theirs = header(HttpResponseHeaders, REMAINING).and_then(|text| whole_number(&text));
        let is_refusal = || header(HttpResponseHeaders, "retry-after").is_some();
        if theirs.is_none_or(|theirs| remaining < theirs && !is_refusal()) {
            theirs
                .iter()
                .flat_map(|_| X_RATELIMIT)
                .for_each(|name| set_header(HttpResponseHeaders, name, None));
            ours.iter().for_each(|(name, value)| {
                set_header(HttpResponseHeaders, name, Some(value.as_bytes()))
            });
        }
    }
    for (name, value) in headers::ietf(verdict) {
        hostcalls::add_map_value(HttpResponseHeaders, name, &value).or_report("add a header");
    }
}
