//! One worker's decisions: events in, actions out, and no clock.
//!
//! The host reports requests, messages from the bridge and ticks. After each it polls, in this
//! order, for messages to send, verdicts to apply, signals to publish and a timer to set.
//!
//! Each part owns its state and knows no other. They share the burst cache and the words in `event`,
//! `job`, `signal` and `verdict`. [`Engine`] only carries events between them.

mod event;
mod job;
mod mirror;
mod signal;
#[cfg(test)]
mod testing;
mod ticker;
mod timers;
mod verdict;

mod answers;
mod health;
mod ledger;
mod link;
mod requests;

pub use health::{FirstStatus, ProxyInfo};
pub use job::RequestId;
pub use link::StreamLoss;
pub use signal::{Metric, RuleCount, Signal};
pub use timers::{Timer, Timers};
pub use verdict::{Allowance, Decider, Outcome, QuotaUsage, Settlement, Verdict};

use std::rc::Rc;

use self::answers::Answers;
use self::event::{Event, Output};
use self::health::Health;
use self::job::{Job, Purpose};
use self::ledger::Ledger;
use self::link::Link;
use self::requests::{Context, Requests};
use self::ticker::{FAST_TICK, Ticker};
use crate::cache::{BurstCache, Shared, Weight, traffic};
use crate::limit::{Op, Owner};
use crate::policy::{LocalShare, Policy, RuleId, Store};
use crate::redis::{Cause, CounterState, Failure};
use crate::request::Claim;
use crate::stored::cells::Pauses;
use crate::time::{Monotonic, Now, Span};

pub struct Engine<S> {
    policy: Rc<Policy>,
    cache: BurstCache<S>,
    pub timers: Timers,
    ticker: Ticker,
    out: Output,

    requests: Requests,
    link: Link,
    health: Health<S>,
    ledger: Ledger,
    answers: Answers,
}

impl<S: Shared + Clone> Engine<S> {
    /// `seed` must be random: it keeps this worker's permits apart from every other's.
    pub fn new(policy: Rc<Policy>, shared: S, seed: u64, own: ProxyInfo) -> Self {
        let (cache, owner) = (BurstCache::new(shared.clone(), &policy), Owner::from_seed(seed));
        Self {
            requests: Requests::new(owner.next()),
            link: Link::new(&policy),
            health: Health::new(&policy, shared, &cache.table.namespace, owner, own),
            ledger: Ledger::new(&policy),
            answers: Answers::default(),
            timers: Timers::default(),
            ticker: Ticker::default(),
            out: Output::default(),
            cache,
            policy,
        }
    }

    /// For every request, whether or not a rule applies to it: the engine talks to Redis only while
    /// they keep coming. Returns whether there is something new to poll for.
    pub fn on_traffic(&mut self, now: Now) -> bool {
        let wakes =
            self.uses_redis() && self.health.on_request(now, self.ticker.clock(now), &mut self.out);
        self.route(now);
        wakes
    }

    /// While it is awaited, the host must hold back any request that could be refused.
    pub fn first_status(&self) -> FirstStatus {
        self.health.first_status
    }

    /// The host has no more requests that waited for the first status.
    pub fn stop_awaiting_status(&mut self) {
        if self.health.first_status == FirstStatus::Overdue {
            self.health.first_status = FirstStatus::Known;
        }
    }

    /// `None` if nothing is paused.
    pub fn pauses(&mut self, now: Now) -> Option<&Pauses> {
        self.uses_redis()
            .then(|| self.health.pauses(now, &mut self.out))
            .filter(|it| !it.is_empty())
    }

    /// Gives the verdict at once if it can, and otherwise through [`Self::poll_verdict`]. Either way
    /// the host must call [`Self::end`] when the request is over. There must be a claim.
    pub fn begin(&mut self, id: RequestId, claims: Vec<Claim>, now: Now) -> Option<Verdict> {
        let mut answers = Vec::new();
        if self.uses_redis() {
            self.on_traffic(now);
            self.health.poll_status(now, self.ticker.clock(now), &mut self.out);
            let is_up = self.can_ask_redis();
            answers = self.answers.answer(&claims, is_up, now, &mut self.out);
            // First, or the client would be given again what it had in the outage.
            if is_up && self.ledger.has_debts() {
                claims.iter().for_each(|claim| {
                    self.ledger.collect(&claim.counter, &self.cache, now, &mut self.out)
                });
            }
            self.route(now);
        }
        let may_wait = self.link.has_room_for(claims.len());
        let verdict = self
            .with_requests(now, |requests, cx| requests.begin(id, claims, answers, may_wait, cx));
        if verdict.as_ref().is_some_and(|verdict| verdict.decider == Decider::Overloaded) {
            self.out.count(Metric::RedisErrors(Cause::Overloaded));
            self.health.mention(
                "a request could not wait for Redis",
                Cause::Overloaded,
                now,
                &mut self.out,
            );
        }
        self.route(now);
        verdict
    }

    /// What the looks of a request that has its verdict have found.
    pub fn quota_report(&self, id: RequestId) -> Vec<QuotaUsage> {
        self.requests.quota_report(id)
    }

    /// Takes what the response says about one rule.
    pub fn settle(&mut self, id: RequestId, rule: RuleId, settlement: Settlement, now: Now) {
        self.with_requests(now, |requests, cx| requests.settle(id, rule, settlement, cx));
        self.route(now);
    }

    /// Gives back all that an admitted request has been charged.
    pub fn refund(&mut self, id: RequestId, now: Now) {
        self.with_requests(now, |requests, cx| requests.refund(id, cx));
        self.route(now);
    }

    /// Ends a request that leaves nothing to do, as most do, without the cost of reading the clock.
    /// If this returns false, the host must call [`Self::end`].
    pub fn try_forget(&mut self, id: RequestId) -> bool {
        self.requests.try_forget(id)
    }

    /// The request is over, however it ended.
    pub fn end(&mut self, id: RequestId, now: Now) {
        self.with_requests(now, |requests, cx| requests.end(id, cx));
        self.route(now);
    }

    /// Takes the bridge's answer to the oldest unanswered message.
    pub fn on_message(&mut self, bytes: &[u8], now: Now) {
        self.link.on_message(bytes, now, self.ticker.clock(now), &mut self.out);
        self.route(now);
        self.cache.publish(now);
    }

    /// The stream is gone, and its messages with it.
    pub fn on_stream_lost(&mut self, loss: StreamLoss, now: Now) {
        let failure = Failure { cause: Cause::Bridge, maybe_ran: loss == StreamLoss::Closed };
        self.link.on_closed(failure, &mut self.out);
        self.route(now);
    }

    /// Returns whether the host must close the stream, because it has stopped answering.
    #[must_use]
    pub fn on_tick(&mut self, now: Now) -> bool {
        self.ticker.on_tick(now);
        self.cache.publish(now);
        let clock = self.ticker.clock(now);
        let is_stuck = self.link.on_tick(now, clock, &mut self.out);
        self.route(now);
        self.health.on_tick(
            !(self.ledger.is_empty() && self.requests.is_empty()),
            now,
            clock,
            &mut self.out,
        );
        self.answers.on_tick(now, &mut self.out);
        self.route(now);
        self.with_requests(now, Requests::on_tick);
        if self.health.has_started() && self.link.has_time_to_spare() {
            self.ledger.repay(&self.policy, &self.cache, now, &mut self.out);
        }
        self.route(now);
        self.hand_over(Vec::new(), now);
        if self.health.is_dormant(now) {
            self.requests.shrink();
            self.link.shrink();
            self.out.events.shrink_to_fit();
        }
        is_stuck
    }

    /// The policy has been replaced, and no more requests will come.
    pub fn retire(&mut self, now: Now) {
        self.ledger.retire();
        self.answers.retire(now, &mut self.out);
        self.route(now);
        self.link.hurry();
        let unsent = self.link.take_adjustments();
        self.hand_over(unsent, now);
    }

    pub fn policy(&self) -> &Rc<Policy> {
        &self.policy
    }

    /// Swaps the policy for the same without its rules, or back. Open requests hold their own.
    pub fn swap_policy(&mut self, policy: Rc<Policy>, now: Now) {
        self.policy = policy;
        if self.ledger.needs_rules() {
            self.ledger.inherit(&self.policy, &self.cache, now, &mut self.out);
        }
    }

    /// Whether there is work for Redis that only the policy's rules can make sense of.
    pub fn needs_rules(&self) -> bool {
        self.ledger.needs_rules()
    }

    /// Whether nothing more is owed to a request or to Redis.
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && !self.link.has_jobs() && self.ledger.is_empty()
    }

    /// Whether the stream could be closed now without losing anything.
    pub fn awaits_nothing(&self) -> bool {
        self.link.awaits_nothing()
    }

    /// Whether polling would give a verdict or a message.
    pub fn has_work(&self, now: Now) -> bool {
        self.requests.has_verdicts() || self.link.has_message(now)
    }

    /// The next message for the bridge. The host must answer it with [`Self::on_message`] or
    /// [`Self::on_stream_lost`].
    pub fn poll_message(&mut self, now: Now) -> Option<Vec<u8>> {
        let is_awaited = |check| self.requests.is_waiting(check);
        let message =
            self.link.poll_message(now, self.ticker.clock(now), is_awaited, &mut self.out);
        self.route(now);
        message
    }

    /// The next request to release, refuse or, if it has gone on already, log anew.
    pub fn poll_verdict(&mut self) -> Option<(RequestId, Verdict)> {
        self.requests.poll_verdict()
    }

    /// Whether the signals only tell of requests that passed, which nobody needs to see at once.
    pub fn signals_can_wait(&self) -> bool {
        self.out.signals.can_wait()
    }

    pub fn drain_signals(&mut self) -> impl Iterator<Item = Signal> {
        self.out.signals.count(Metric::CacheEvictions, self.cache.table.take_evictions());
        self.out.signals.drain()
    }

    pub fn ticks_fast(&self) -> bool {
        self.ticker.is_fast()
    }

    /// How long from now to tick, if the timer must be set again.
    pub fn poll_timer(&mut self, now: Now) -> Option<Span> {
        let (clock, deadline) = (
            self.ticker.clock(now),
            self.link.next_deadline().or(self.health.first_status_deadline()),
        );
        let is_calling =
            !(self.health.is_down() || (self.ledger.is_empty() && self.link.awaits_nothing()));
        let is_busy = deadline.is_some()
            || is_calling
            || self.answers.needs_ticks()
            || self.cache.is_flushing();
        let departure = self.link.next_departure().filter(|due| *due > now.monotonic);
        self.timers.set(Timer::Deadline, deadline.map(|due| now.monotonic + (due - clock)));
        self.timers.set(Timer::Departure, departure);
        self.timers.set(Timer::Alarm, self.requests.next_alarm());
        self.timers
            .set(Timer::Probe, self.health.next_wait(now, clock).map(|wait| now.monotonic + wait));
        self.timers.set(Timer::Upkeep, is_busy.then(|| now.monotonic + FAST_TICK));
        self.ticker.arm(self.timers.next().map(|due| due - now.monotonic), now)
    }

    /// Takes each event to the parts that it concerns, until they have no more to say.
    fn route(&mut self, now: Now) {
        while let Some(event) = self.out.events.pop_front() {
            let (clock, out) = (self.ticker.clock(now), &mut self.out);
            match event {
                Event::Submit(job) => {
                    let traffic_count = job.traffic_count();
                    [job]
                        .into_iter()
                        .chain(traffic_count)
                        .for_each(|job| self.link.submit(job, now, clock, out));
                }
                Event::Probe { calls } => self
                    .health
                    .heartbeats(calls, &self.policy, now)
                    .for_each(|heartbeat| self.link.probe(heartbeat)),
                Event::Completed(job, state, sent_at) => {
                    self.on_completed(&job, &state, sent_at, now)
                }
                Event::Failed(job, failure) => self.on_failed(job, failure, now),
                Event::Overdue(check) => {
                    self.with_requests(now, |requests, cx| requests.on_overdue(check, cx))
                }
                Event::CallSucceeded => self.health.on_call_succeeded(now),
                Event::CallFailed(cause) => self.health.on_call_failed(cause, now, clock, out),
                Event::Probed(result) => {
                    self.health.on_probed(result.as_deref().map_err(|it| *it), now, clock, out)
                }
                Event::RedisDown => self.link.on_redis_down(out),
                Event::RedisUp => {
                    self.link.on_redis_up();
                    self.with_requests(now, Requests::on_redis_up);
                }
                Event::HandoverWaiting => self.ledger.inherit(&self.policy, &self.cache, now, out),
                Event::Indebted(counter) => self.ledger.on_indebted(&counter, &self.cache, now),
            }
        }
    }

    fn on_completed(&mut self, job: &Job, state: &CounterState, sent_at: Monotonic, now: Now) {
        let (counter, tally) = (&job.counter, &state.tally);
        if let (Purpose::CountTraffic, Op::Charge { units, .. }) = (job.purpose, job.op) {
            let sample =
                traffic::Sample { own: units.0, total: tally.used(), window: tally.receipt().0 };
            return traffic::observe(&self.cache.table, counter, sample, now);
        }
        self.answers.on_completed(job, state, sent_at, now, &mut self.out);
        let mirrored = mirror::record(&self.cache, job, state, self.ledger.has_debts(), now);
        if mirrored.has_debt {
            self.ledger.collect(counter, &self.cache, now, &mut self.out);
        }
        if let Some(check) = job.check() {
            if mirrored.is_missed {
                self.requests.on_cache_missed(check);
            }
            self.with_requests(now, |requests, cx| requests.on_completed(check, state, cx));
        }
    }

    fn on_failed(&mut self, job: Job, failure: Failure, now: Now) {
        let rule = &job.counter.rule;
        if failure.cause == Cause::BadKey {
            self.out.count(Metric::RedisErrors(Cause::BadKey));
            self.health.mention(
                &format!("a call for rule {:?} failed", rule.name),
                Cause::BadKey,
                now,
                &mut self.out,
            );
        }
        match job.purpose {
            Purpose::Decide(check) | Purpose::Reassert(check) | Purpose::CatchUp { check, .. } => {
                self.with_requests(now, |requests, cx| requests.on_failed(check, &job, failure, cx))
            }
            Purpose::Prefetch => self.answers.on_prefetch_failed(&job, now),
            Purpose::Adjust { .. } | Purpose::Repay { .. } => {
                let weight = Weight::even(if rule.local_share == LocalShare::Even {
                    self.replicas()
                } else {
                    1
                });
                self.ledger.on_failed(job, failure, weight, &self.cache, now, &mut self.out);
            }
            Purpose::CountTraffic => {}
        }
    }

    fn hand_over(&mut self, unsent: Vec<Job>, now: Now) {
        if self.ledger.hand_over(unsent, &self.cache, now, &mut self.out) {
            self.health.announce_handover();
        }
    }

    fn with_requests<T>(
        &mut self,
        now: Now,
        act: impl FnOnce(&mut Requests, &mut Context<S>) -> T,
    ) -> T {
        let (uses_redis, replicas) = (self.uses_redis(), self.replicas());
        let redis_is_up = uses_redis && self.can_ask_redis();
        act(
            &mut self.requests,
            &mut Context {
                cache: &self.cache,
                uses_redis,
                redis_is_up,
                replicas,
                knows_replicas: self.policy.local.replicas.is_some()
                    || self.health.has_counted_replicas(now),
                timeout: self.policy.redis.timeout,
                now,
                out: &mut self.out,
            },
        )
    }

    fn uses_redis(&self) -> bool {
        self.policy.store == Store::Redis
    }

    fn can_ask_redis(&self) -> bool {
        !self.health.is_down() && self.health.first_status != FirstStatus::Overdue
    }

    fn replicas(&self) -> i64 {
        self.policy.local.replicas.unwrap_or(self.health.replicas())
    }
}
