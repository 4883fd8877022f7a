//! The callbacks of one HTTP request.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::exchange::{self, Exchange, Phase, set_header};
use super::source::CurrentRequest;
use super::worker::Worker;
use super::{BODY_PIECE_BYTES, clock, filter_state, local_reply};
use crate::engine::{Decider, Metric, RequestId, RuleCount, Signal};
use crate::request::body::Unreadable;
use crate::request::{Claim, Objection, Rejection, Request, body};
use crate::response::headers::X_RATELIMIT;
use crate::response::{Caller, LocalReply, Observation, Watch, usage};

pub(super) struct Filter {
    id: RequestId,
    worker: Rc<RefCell<Worker>>,
    /// The worker's exchanges for this request: its own, and those from before an internal redirect.
    exchanges: Vec<RequestId>,
    has_response: bool,
}

impl Filter {
    pub fn new(id: RequestId, worker: Rc<RefCell<Worker>>) -> Self {
        Self { id, worker, exchanges: Vec::new(), has_response: false }
    }

    fn admit(&mut self, worker: &mut Worker, end_of_stream: bool) -> Action {
        let now = clock::now();
        let policy = worker.policy_for_request(now);
        let has_body = policy.reads_body
            && !end_of_stream
            && !body::is_tunnel(&Request::new(&policy, &CurrentRequest::default()));
        let source = CurrentRequest::new(has_body.then_some(&policy.domain));
        let request = Request::new(&policy, &source);
        let (mut claims, rejections) = request.claims(now.wall);
        if source.lacks_body_reader()
            || rejections.iter().any(|it| it.objection == Objection::Body(Unreadable::NotRead))
        {
            worker.warn_of_unread_body(now);
        }
        if reject(worker, &request, &rejections) {
            return Action::Pause;
        }
        // Now, because a request's headers are out of reach once it has been resumed. Changing one
        // makes Envoy choose the route again, so only those that must are touched.
        let forged = X_RATELIMIT
            .into_iter()
            .filter(|name| policy.writes_request_headers && request.header(name).is_some());
        forged.for_each(|name| set_header(MapType::HttpRequestHeaders, name, None));
        if !claims.is_empty() || worker.has_redirected() {
            self.charge_once(worker, &mut claims);
        }
        if claims.is_empty() {
            return Action::Continue;
        }

        let watch = Watch::new(&claims);
        if let Some(codings) = watch
            .needs_readable_body()
            .then(|| usage::readable_codings(request.headers("accept-encoding")))
            .flatten()
        {
            set_header(MapType::HttpRequestHeaders, "accept-encoding", Some(&codings));
        }
        let mut exchange = Exchange {
            phase: Phase::Held,
            caller: Caller::of(&request),
            watch,
            is_redirected: false,
        };
        let goes_on = worker
            .engine
            .begin(self.id, claims, now)
            .is_some_and(|verdict| exchange.apply(verdict));
        worker.exchanges.insert(self.id, exchange);
        self.exchanges.push(self.id);
        worker.follow_up(now);
        if goes_on { Action::Continue } else { Action::Pause }
    }

    /// A rule charges a client's request once, however often the chain runs or holds the same policy.
    /// What was charged before a redirect is settled by the response that this run gets.
    fn charge_once(&mut self, worker: &mut Worker, claims: &mut Vec<Claim>) {
        let mut charged = filter_state::charged();
        for (_, id) in &charged {
            if let Some(verdict) = worker.adopt_redirected(*id) {
                filter_state::annotate_verdict(verdict);
                exchange::write_request_headers(verdict);
                self.exchanges.push(*id);
            }
        }
        claims.retain(|claim| !charged.iter().any(|(rule, _)| *rule == worker.tag(claim)));
        if !claims.is_empty() {
            charged.extend(claims.iter().map(|claim| (worker.tag(claim), self.id)));
            filter_state::set_charged(&charged);
        }
    }

    /// Lets the watches see a part of the response, and settles the costs that they find.
    fn watch(&self, mut see: impl FnMut(&mut Watch) -> Vec<Observation>) {
        let Some(mut worker) = self.worker() else { return };
        for id in &self.exchanges {
            let exchange = worker
                .exchanges
                .get_mut(id)
                .filter(|it| it.verdict().is_some() && it.watch.is_active());
            if let Some(observations) = exchange.map(|exchange| see(&mut exchange.watch)) {
                worker.settle(*id, observations);
            }
        }
    }

    fn watch_headers(&self, map: MapType, is_last: bool) {
        self.watch(|watch| watch.on_headers(|name| exchange::header(map, name)));
        if is_last {
            self.watch(|watch| watch.finish(true));
        }
    }

    fn worker(&self) -> Option<RefMut<'_, Worker>> {
        (!self.exchanges.is_empty()).then(|| self.worker.try_borrow_mut().ok()).flatten()
    }
}

/// Answers a request that an enforced rule cannot count, and says whether there was one.
fn reject(worker: &Worker, request: &Request, rejections: &[Rejection]) -> bool {
    let count = |rejection: &Rejection, count| {
        worker.metrics.publish(Signal::Count(Metric::Rule(rejection.rule.id, count), 1))
    };
    let Some(rejection) = rejections.iter().find(|it| !it.rule.shadow) else {
        for rejection in rejections {
            count(rejection, RuleCount::WouldRefuse);
            filter_state::annotate(&rejection.rule, RuleCount::WouldRefuse.name(), Decider::Policy);
        }
        return false;
    };
    count(rejection, RuleCount::Refused);
    filter_state::annotate(&rejection.rule, "rejected", Decider::Policy);
    local_reply::send(&LocalReply::rejection(
        &rejection.rule,
        &rejection.objection,
        &Caller::of(request),
    ));
    true
}

impl HttpContext for Filter {
    /// While a request is paused here, Envoy holds back its body and trailers too.
    fn on_http_request_headers(&mut self, _count: usize, end_of_stream: bool) -> Action {
        let worker = Rc::clone(&self.worker);
        worker
            .try_borrow_mut()
            .map_or(Action::Continue, |mut worker| self.admit(&mut worker, end_of_stream))
    }

    /// Weir's own replies come through here, and so does Envoy's to a held request that timed out.
    fn on_http_response_headers(&mut self, _count: usize, end_of_stream: bool) -> Action {
        self.has_response = true;
        if let Some(mut worker) = self.worker() {
            for id in self.exchanges.iter().rev() {
                match worker.exchanges.get(id).and_then(Exchange::verdict) {
                    Some(verdict) => exchange::write_response_headers(verdict),
                    None => worker.end(*id),
                }
            }
        }
        self.watch_headers(MapType::HttpResponseHeaders, end_of_stream);
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.watch(|watch| {
            for start in (0..if watch.reads_body() { size } else { 0 }).step_by(BODY_PIECE_BYTES) {
                let piece = self.get_http_response_body(start, BODY_PIECE_BYTES.min(size - start));
                watch.on_body(&piece.unwrap_or_default());
            }
            if end_of_stream { watch.finish(true) } else { Vec::new() }
        });
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> Action {
        self.watch_headers(MapType::HttpResponseTrailers, true);
        Action::Continue
    }
}

impl Context for Filter {
    /// Envoy calls this however the request ends, and before a redirect runs the chain again.
    fn on_done(&mut self) -> bool {
        if let Some(mut worker) = self.worker() {
            let details = || filter_state::property(&["response", "code_details"]);
            let is_redirected =
                !self.has_response && details().is_some_and(|it| it == b"internal_redirect");
            self.exchanges.iter().for_each(|id| {
                if is_redirected { worker.park_redirected(*id) } else { worker.end(*id) }
            });
        }
        true
    }
}
