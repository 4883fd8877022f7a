//! The callbacks of one HTTP request.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::clock;
use super::errors::Reported;
use super::exchange::{self, Exchange, Phase};
use super::source::CurrentRequest;
use super::worker::Worker;
use crate::engine::{Decider, Metric, RequestId, RuleCount, Signal};
use crate::request::{Rejection, Request};
use crate::response::{Caller, LocalReply, Settlement, Watch, allowance_headers};

/// The most of a response that is copied into the VM at once.
const BODY_PIECE_BYTES: usize = 64 * 1_024;

pub(super) struct Filter {
    id: RequestId,
    worker: Rc<RefCell<Worker>>,
    /// Whether the worker has an exchange for this request.
    is_tracked: bool,
}

impl Filter {
    pub fn new(id: RequestId, worker: Rc<RefCell<Worker>>) -> Self {
        Self { id, worker, is_tracked: false }
    }

    fn admit(&self, worker: &mut Worker) -> (Action, bool) {
        let (source, now) = (CurrentRequest::default(), clock::now());
        let policy = worker.policy_for_request(now);
        let request = Request::new(&policy, &source);
        let (claims, rejections) = request.claims(now.wall);
        if reject(worker, &request, &rejections) {
            return (Action::Pause, false);
        }
        if claims.is_empty() {
            return (Action::Continue, false);
        }

        let watch = Watch::new(&claims);
        // Now, because a request's headers are out of reach once it has been resumed.
        if watch.reads_body() {
            self.set_http_request_header("accept-encoding", Some("identity"));
        }
        let mut exchange =
            Exchange { phase: Phase::Held, caller: Caller::of(&request), allowance: None, watch };
        let verdict = worker.engine.begin(self.id, claims, now);
        let goes_on = verdict.is_some_and(|verdict| exchange.apply(&verdict));
        worker.exchanges.insert(self.id, exchange);
        worker.follow_up(now);
        (if goes_on { Action::Continue } else { Action::Pause }, true)
    }

    /// Lets the watch see a part of the response, and settles the costs that it finds.
    fn watch(&self, see: impl FnOnce(&mut Watch) -> Vec<Settlement>) {
        let Some(mut worker) = self.tracking() else { return };
        let exchange = worker
            .exchanges
            .get_mut(&self.id)
            .filter(|it| it.phase == Phase::Released && it.watch.is_active());
        let settlements = exchange.map(|exchange| see(&mut exchange.watch)).unwrap_or_default();
        if !settlements.is_empty() {
            let now = clock::now();
            settlements
                .into_iter()
                .for_each(|(rule, cost)| worker.engine.settle(self.id, rule, cost, now));
            worker.follow_up(now);
        }
    }

    fn watch_headers(&self, map: MapType, is_last: bool) {
        let header = |name: &str| {
            hostcalls::get_map_value_bytes(map, name).or_report("read a response header").flatten()
        };
        self.watch(|watch| watch.on_headers(header));
        if is_last {
            self.watch(|watch| watch.finish(true));
        }
    }

    fn end(&mut self) {
        self.watch(|watch| watch.finish(false));
        if let Some(mut worker) = self.tracking() {
            worker.exchanges.remove(&self.id);
            if !worker.engine.try_forget(self.id) {
                let now = clock::now();
                worker.engine.end(self.id, now);
                worker.follow_up(now);
            }
        }
        self.is_tracked = false;
    }

    fn tracking(&self) -> Option<std::cell::RefMut<'_, Worker>> {
        self.is_tracked.then(|| self.worker.try_borrow_mut().ok()).flatten()
    }
}

/// Answers a request that an enforced rule cannot count, and says whether there was one.
fn reject(worker: &Worker, request: &Request, rejections: &[Rejection]) -> bool {
    let with_rule = rejections.iter().map(|it| (it, &it.rule));
    let count = |rejection: &Rejection, count| {
        worker.metrics.publish(Signal::Count(Metric::Rule(rejection.rule.id, count), 1))
    };
    let Some((rejection, rule)) = with_rule.clone().find(|(_, rule)| !rule.shadow) else {
        for (rejection, rule) in with_rule {
            count(rejection, RuleCount::WouldRefuse);
            exchange::annotate(rule, RuleCount::WouldRefuse.name(), Decider::Policy);
        }
        return false;
    };
    count(rejection, RuleCount::Refused);
    exchange::annotate(rule, "rejected", Decider::Policy);
    exchange::send(&LocalReply::rejection(rule, &rejection.objection, &Caller::of(request)));
    true
}

impl HttpContext for Filter {
    /// While a request is paused here, Envoy holds back its body and trailers too.
    fn on_http_request_headers(&mut self, _count: usize, _end_of_stream: bool) -> Action {
        let admitted = self.worker.try_borrow_mut().map(|mut worker| self.admit(&mut worker));
        let action;
        (action, self.is_tracked) = admitted.unwrap_or((Action::Continue, false));
        action
    }

    /// Weir's own replies come through here, and so does Envoy's to a held request that timed out.
    fn on_http_response_headers(&mut self, _count: usize, end_of_stream: bool) -> Action {
        let released = self.tracking().and_then(|worker| {
            let exchange =
                worker.exchanges.get(&self.id).filter(|it| it.phase == Phase::Released)?;
            Some(exchange.allowance.as_ref().map(allowance_headers))
        });
        match released {
            Some(headers) => {
                for (name, value) in headers.unwrap_or_default() {
                    self.set_http_response_header(name, Some(&value));
                }
                self.watch_headers(MapType::HttpResponseHeaders, end_of_stream);
            }
            None => self.end(),
        }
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
    /// Envoy calls this however the request ends.
    fn on_done(&mut self) -> bool {
        self.end();
        true
    }
}
