//! Carries out what one worker's engine asks for.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::errors::Reported;
use super::exchange::Exchange;
use super::metrics::Metrics;
use super::residency::Residency;
use super::shared::SharedData;
use super::stream::Stream;
use super::waker::Waker;
use super::{clock, errors};
use crate::engine::{Engine, Metric, RequestId, RuleCount, Signal, Verdict};
use crate::policy::Policy;
use crate::request::Claim;
use crate::response::Observation;
use crate::time::{Monotonic, Now, Span};

/// Envoy runs each reply or resumption inside the one before, and some 300 overflow V8's stack.
const VERDICTS_PER_CALLBACK: usize = 32;
/// How long a replaced policy may take to deliver its last refunds.
const RETIREMENT: Span = Span::seconds(2);
/// A module update replaces the bridge too. A stream that was opened just before that leads to the
/// old one, which would cut it off when it has drained. A busy proxy is slow to load the new one, so
/// a new policy changes streams for a while.
const BRIDGE_UPDATED_WITHIN: Span = Span::seconds(60);
const RECONNECT_INTERVAL: Span = Span::seconds(5);

thread_local! {
    /// Whether this VM has seen a request, which the main thread's and the throwaway one never do.
    static SERVES_REQUESTS: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Worker {
    residency: Residency,
    pub engine: Engine<SharedData>,
    pub metrics: Metrics,
    /// The requests that some rule applies to, for as long as they live.
    pub exchanges: FxHashMap<RequestId, Exchange>,
    /// Those of them whose filter chain a redirect has ended, until the next takes them up.
    redirected: Vec<RequestId>,
    /// Tells this policy's rules from the same rules in another Redis.
    redis_tag: u64,
    next_body_warning: Monotonic,
    root: u32,
    stream: Stream,
    /// When next to move to a new stream, and when to stop that.
    reconnections: Range<Monotonic>,
    waker: Waker,
    retire_by: Option<Monotonic>,
}

impl Worker {
    pub fn new(policy: Policy, text: Vec<u8>, root: u32) -> Self {
        let (policy, now) = (Rc::new(policy), clock::now());
        let random = |salt: u8| RandomState::new().hash_one(salt);
        let mut worker = Self {
            engine: Engine::new(Rc::clone(&policy), SharedData, random(0)),
            metrics: Metrics::new(&policy),
            exchanges: FxHashMap::default(),
            redirected: Vec::new(),
            redis_tag: FxBuildHasher.hash_one(policy.redis.address()),
            next_body_warning: Monotonic::LONG_AGO,
            root,
            stream: Stream::new(&policy.redis.envoy_cluster),
            reconnections: now.monotonic + RECONNECT_INTERVAL
                ..now.monotonic + BRIDGE_UPDATED_WITHIN,
            waker: Waker::new(random(1)),
            retire_by: None,
            residency: Residency::new(policy, text, now.monotonic),
        };
        // An update carries on where the old policy left off. A stream cannot be opened while
        // configuring, so that is left to the first tick.
        if SERVES_REQUESTS.get() {
            worker.engine.on_traffic(now);
            worker.report(now);
        }
        worker
    }

    /// Begins every request.
    pub fn policy_for_request(&mut self, now: Now) -> Rc<Policy> {
        SERVES_REQUESTS.set(true);
        let (policy, is_reread) = self.residency.for_request(now.monotonic);
        if is_reread {
            self.engine.swap_policy(Rc::clone(&policy));
        }
        if self.engine.on_traffic(now) {
            self.follow_up(now);
        }
        policy
    }

    /// The same for every filter that would charge the same counters.
    pub fn tag(&self, claim: &Claim) -> u64 {
        claim.counter.identity().hash as u64 ^ self.redis_tag
    }

    pub fn settle(&mut self, id: RequestId, observations: Vec<Observation>) {
        let Some(now) = observations.first().map(|_| clock::now()) else { return };
        for Observation { rule, settlement, is_unreadable } in observations {
            if is_unreadable {
                self.metrics
                    .publish(Signal::Count(Metric::Rule(rule, RuleCount::CostUnreadable), 1));
            }
            self.engine.settle(id, rule, settlement, now);
        }
        self.follow_up(now);
    }

    pub fn end(&mut self, id: RequestId) {
        let Some(mut exchange) = self.exchanges.remove(&id) else { return };
        if exchange.verdict().is_some() {
            self.settle(id, exchange.watch.finish(false));
        }
        if !self.engine.try_forget(id) {
            let now = clock::now();
            self.engine.end(id, now);
            self.follow_up(now);
        }
    }

    pub fn park_redirected(&mut self, id: RequestId) {
        self.exchanges.entry(id).and_modify(|exchange| exchange.is_redirected = true);
        self.redirected.push(id);
    }

    pub fn has_redirected(&self) -> bool {
        !self.redirected.is_empty()
    }

    pub fn adopt_redirected(&mut self, id: RequestId) -> Option<&Verdict> {
        self.redirected.swap_remove(self.redirected.iter().position(|other| *other == id)?);
        self.exchanges.get(&id)?.verdict()
    }

    pub fn warn_of_unread_body(&mut self, now: Now) {
        if self.next_body_warning <= now.monotonic {
            self.next_body_warning = now.monotonic + Span::seconds(60);
            self.metrics.publish(Signal::Warning(
                "a rule reads the request's body, but no body reader has read it; print the configuration again with `weir envoy` or `weir istio`".to_owned(),
            ));
        }
    }

    pub fn owns(&self, token: u32) -> bool {
        self.stream.is(token)
    }

    pub fn on_tick(&mut self) {
        let now = clock::now();
        // The new chain has not reached this filter, as when its route turns it off.
        std::mem::take(&mut self.redirected).into_iter().for_each(|id| self.end(id));
        if let Some(policy) = self.residency.shed(now.monotonic) {
            self.engine.swap_policy(policy);
            self.exchanges.shrink_to_fit();
        }
        if self.engine.on_tick(now) {
            self.stream.close();
        }
        self.run(now);
        if self
            .retire_by
            .take_if(|deadline| self.engine.is_idle() || *deadline <= now.monotonic)
            .is_some()
        {
            self.shut_down();
            hostcalls::done().or_report("delete a replaced policy");
        }
    }

    pub fn on_woken(&mut self, queue: u32) {
        self.waker.on_woken(queue);
        self.run(clock::now());
    }

    pub fn on_message(&mut self, message: &[u8]) {
        let now = clock::now();
        self.engine.on_message(message, now);
        self.run(now);
    }

    pub fn on_stream_closed(&mut self) {
        let now = clock::now();
        self.stream.close();
        self.engine.on_stream_closed(true, now);
        self.run(now);
    }

    /// Returns whether the root can be deleted now. If not, a tick says when it can.
    pub fn retire(&mut self) -> bool {
        let now = clock::now();
        self.engine.retire(now);
        if self.engine.is_idle() {
            self.shut_down();
            return true;
        }
        self.retire_by = Some(now.monotonic + RETIREMENT);
        self.run(now);
        false
    }

    fn shut_down(&mut self) {
        self.stream.close();
        hostcalls::set_tick_period(Duration::ZERO).or_report("stop the timer");
    }

    /// Only for the root's callbacks. A local reply sets a flag that would stop whichever request's
    /// callback was running.
    fn run(&mut self, now: Now) {
        let is_due = !self.reconnections.is_empty() && self.reconnections.start <= now.monotonic;
        if is_due && self.engine.awaits_nothing() {
            self.reconnections.start = now.monotonic + RECONNECT_INTERVAL;
            self.stream.close();
        }
        while let Some(message) = self.engine.poll_message(now) {
            if let Err(was_open) = self.stream.send(&message) {
                self.engine.on_stream_closed(was_open, now);
            }
        }
        let mut has_left_root = false;
        for (id, verdict) in
            std::iter::from_fn(|| self.engine.poll_verdict()).take(VERDICTS_PER_CALLBACK)
        {
            if let Some(exchange) =
                self.exchanges.get_mut(&id).filter(|exchange| !exchange.is_redirected)
                && hostcalls::set_effective_context(id).or_report("find a held request").is_some()
            {
                has_left_root = true;
                if exchange.apply(verdict) {
                    hostcalls::resume_http_request().or_report("resume a request");
                }
            }
        }
        if has_left_root {
            hostcalls::set_effective_context(self.root).or_report("return to the root");
        }
        self.follow_up(now);
    }

    /// Ends every callback that has touched the engine.
    pub fn follow_up(&mut self, now: Now) {
        if self.engine.has_work(now) {
            self.waker.wake();
        }
        self.report(now);
    }

    fn report(&mut self, now: Now) {
        self.engine.drain_signals().for_each(|signal| self.metrics.publish(signal));
        if let failed @ 1.. = errors::take_count() {
            self.metrics.publish(Signal::Count(Metric::HostErrors, failed));
        }
        if let Some(wait) = self.engine.poll_timer(now) {
            hostcalls::set_tick_period(Duration::from_micros(wait.0 as u64))
                .or_report("set the timer");
        }
    }
}
