//! What is kept of a request between callbacks, and how its verdict is put into effect. Everything
//! here acts on the host's current context.

use super::charges::{Charger, OwnCharges};
use super::{Flow, Headers, Host, notes};
use crate::engine::{Engine, RequestId, Verdict};
use crate::request::{Claim, HeaderMap};
use crate::response::headers::{self, REMAINING, X_RATELIMIT};
use crate::response::{Caller, LocalReply, Watch};

/// The claims that one run of the filter made for a request.
pub(super) struct Exchange {
    /// The context of that run, which a redirect may have ended since.
    pub id: RequestId,
    pub watch: Watch,
    /// Whether another filter may meet the request after this one.
    may_meet_another: bool,
    /// The request is for the `quotaEndpoint`, so Weir answers it even if it passes.
    is_quota_request: bool,
    charges: OwnCharges,
    /// `None` while the request is held.
    verdict: Option<Verdict>,
}

/// Whether a response described an allowance before this filter saw it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Described {
    ByNobody,
    ByAnother,
}

impl Exchange {
    pub fn new(id: RequestId, claims: &[Claim], may_meet_another: bool) -> Self {
        let (watch, charges) = (Watch::new(claims), OwnCharges::of(claims));
        Self { id, watch, may_meet_another, is_quota_request: false, charges, verdict: None }
    }

    /// The response will be Weir's own, and so says nothing of any cost.
    pub fn make_quota_request(&mut self) {
        (self.is_quota_request, self.watch) = (true, Watch::default());
    }

    /// Says whether a held request goes on now. A later verdict only updates the access log.
    pub fn apply<H: Host>(
        &mut self,
        host: &H,
        engine: &Engine<H>,
        charger: Charger,
        verdict: Verdict,
        caller: &dyn Fn() -> Caller,
    ) -> Flow {
        notes::log_verdict(host, &verdict);
        if self.verdict.is_some() {
            return Flow::Pause;
        }
        let flow = if !verdict.outcome.passes() {
            host.reply(&LocalReply::refusal(&verdict, &caller()));
            Flow::Pause
        } else if self.is_quota_request {
            host.reply(&LocalReply::quota_report(&engine.quota_report(self.id), &caller()));
            Flow::Pause
        } else {
            if self.may_meet_another {
                self.charges.note(host, charger, self.id, &verdict);
            }
            write_request_headers(host, &verdict);
            self.watch.note_time(|| host.now().monotonic);
            notes::log_cost(host, &mut self.watch);
            Flow::Continue
        };
        self.verdict = Some(verdict);
        flow
    }

    /// Notes what a request has paid, or will have when it passes, before it meets this filter again.
    pub fn note_charges(&mut self, host: &impl Host, charger: Charger) {
        self.may_meet_another = true;
        if let Some(verdict) = self.verdict.as_ref().filter(|it| it.outcome.passes()) {
            self.charges.note(host, charger, self.id, verdict);
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// The verdict, if it has let the request through.
    pub fn admission(&self) -> Option<&Verdict> {
        self.verdict().filter(|verdict| verdict.outcome.passes())
    }

    /// A redirect has begun the request's headers and log fields afresh.
    pub fn repeat_admission(&self, host: &impl Host) {
        if let Some(verdict) = self.admission() {
            notes::log_verdict(host, verdict);
            write_request_headers(host, verdict);
        }
    }
}

fn write_request_headers(host: &impl Host, verdict: &Verdict) {
    headers::for_upstream(verdict).into_iter().for_each(|it| write(host, Headers::Request, it));
}

/// Where another limiter has described an allowance already, the one with less left stays.
/// The response's headers may be `known` already, which makes this cheaper.
pub(super) fn write_response_headers<H: Host>(
    host: &H,
    verdict: &Verdict,
    known: Option<&HeaderMap>,
) -> Described {
    for (name, value) in headers::ietf(verdict) {
        host.add_header(Headers::Response, name, value.as_bytes());
    }
    let Some(ours) = headers::x_ratelimit(verdict) else { return Described::ByNobody };
    let theirs = match known {
        Some(known) => known.get(REMAINING).next().map(<[u8]>::to_vec),
        None => host.header(Headers::Response, REMAINING),
    };
    let Some(theirs) = theirs else {
        for (name, value) in ours.headers() {
            // Adding is cheaper than setting.
            let is_absent =
                name == REMAINING || known.is_some_and(|it| it.get(name).next().is_none());
            let write = if is_absent { H::add_header } else { H::set_header };
            value.with_text(|text| write(host, Headers::Response, name, text.as_bytes()));
        }
        return Described::ByNobody;
    };
    let is_refusal = || host.header(Headers::Response, "retry-after").is_some();
    if ours.is_below(&theirs).is_none_or(|is_below| is_below && !is_refusal()) {
        X_RATELIMIT.iter().for_each(|name| host.remove_header(Headers::Response, name));
        write(host, Headers::Response, ours);
    }
    Described::ByAnother
}

fn write(host: &impl Host, headers: Headers, description: headers::Description) {
    for (name, value) in description.headers() {
        value.with_text(|text| host.set_header(headers, name, text.as_bytes()));
    }
}
