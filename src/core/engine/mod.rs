//! One worker's decisions: events in, actions out, and no clock.
//!
//! The host reports requests, messages from the bridge and ticks. After each it polls, in this
//! order, for messages to send, verdicts to apply, signals to publish and a timer to set.
//!
//! Each part owns its state. They share the burst cache, the ledger's totals, and the words in `event`,
//! `job`, `signal` and `verdict`. `routing` carries events between them.

mod event;
mod job;
mod mirror;
mod routing;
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
mod waiting;

pub use health::{FirstStatus, ProxyInfo};
pub use job::RequestId;
pub use ledger::RENEW_HOLDS_AFTER;
pub use link::StreamLoss;
pub use signal::{Metric, RuleCount, Signal};
pub use timers::{Timer, Timers};
pub use verdict::{Allowance, Decider, Outcome, QuotaUsage, Settlement, Verdict};

use std::rc::Rc;

use self::answers::Answers;
use self::event::Output;
use self::health::Health;
use self::job::{AttemptId, Job};
use self::ledger::{Ledger, Reach};
use self::link::Link;
use self::requests::{Context, Requests};
use self::ticker::{FAST_TICK, Ticker};
use self::waiting::Waiters;
use crate::cache::{BurstCache, Shared};
use crate::limit::Owner;
use crate::policy::{Policy, RuleId, Store};
use crate::redis::{Cause, Failure};
use crate::request::{Claim, Counter};
use crate::stored::cells::Pauses;
use crate::time::{Now, Span};

pub struct Engine<S> {
    policy: Rc<Policy>,
    cache: BurstCache<S>,
    pub timers: Timers,
    ticker: Ticker,
    out: Output,

    requests: Requests,
    waiters: Waiters,
    /// One for each shard that has been used.
    links: Vec<Link>,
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
            waiters: Waiters::new(owner),
            links: vec![Link::new(&policy)],
            health: Health::new(&policy, shared, &cache.table.namespace, owner, own),
            ledger: Ledger::new(&policy, owner),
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
    #[inline(never)]
    pub fn begin(&mut self, id: RequestId, claims: Vec<Claim>, now: Now) -> Option<Verdict> {
        if self.uses_redis() {
            self.on_traffic(now);
            self.health.poll_status(now, self.ticker.clock(now), &mut self.out);
            self.route(now);
        }
        let claims = match self.waiters.is_empty() {
            true => Some(claims),
            false => self.with_waiters(now, |waiters, cx| waiters.join(id, claims, cx)),
        };
        let verdict = claims.and_then(|claims| self.attempt(id.into(), claims, now));
        self.route(now);
        verdict
    }

    fn attempt(&mut self, id: AttemptId, claims: Vec<Claim>, now: Now) -> Option<Verdict> {
        let mut answers = Vec::new();
        if self.uses_redis() {
            let is_up = claims.iter().all(|claim| self.health.reaches(&claim.counter));
            answers = self.answers.answer(&claims, is_up, now, &mut self.out);
            // First, or the client would be given again what it had in the outage.
            if is_up && self.ledger.has_debts() {
                claims.iter().for_each(|claim| {
                    self.ledger.collect(&claim.counter, &self.cache, now, &mut self.out)
                });
            }
        }
        let has_room = self.links.iter().all(|link| link.has_room_for(claims.len()));
        let verdict = self
            .with_requests(now, |requests, cx| requests.begin(id, claims, answers, has_room, cx));
        if verdict.as_ref().is_some_and(|verdict| verdict.decider == Decider::Overloaded) {
            self.out.count(Metric::RedisErrors(Cause::Overloaded));
            self.health.mention(
                "a request could not wait for Redis",
                Cause::Overloaded,
                now,
                &mut self.out,
            );
        }
        verdict
    }

    /// What the looks of a request that has its verdict have found.
    pub fn quota_report(&self, id: RequestId) -> Vec<QuotaUsage> {
        self.requests.quota_report(self.waiters.attempt_of(id))
    }

    /// Takes what the response says about one rule.
    pub fn settle(&mut self, id: RequestId, rule: RuleId, settlement: Settlement, now: Now) {
        let id = self.waiters.attempt_of(id);
        self.with_requests(now, |requests, cx| requests.settle(id, rule, settlement, cx));
        self.route(now);
    }

    /// Gives back all that an admitted request has been charged.
    pub fn refund(&mut self, id: RequestId, now: Now) {
        let id = self.waiters.attempt_of(id);
        self.with_requests(now, |requests, cx| requests.refund(id, cx));
        self.route(now);
    }

    /// Ends a request that leaves nothing to do, as most do, without the cost of reading the clock.
    /// If this returns false, the host must call [`Self::end`].
    pub fn try_forget(&mut self, id: RequestId) -> bool {
        self.waiters.attempt_of(id) == AttemptId::from(id) && self.requests.try_forget(id.into())
    }

    /// The request is over, however it ended.
    pub fn end(&mut self, id: RequestId, now: Now) {
        let last = self.waiters.attempt_of(id);
        let attempt = (!self.waiters.is_empty()).then(|| self.requests.attempt(last));
        // Its permits are released first, so that whoever tries next finds them free.
        self.with_requests(now, |requests, cx| requests.end(last, cx));
        if let Some(attempt) = attempt {
            self.with_waiters(now, |waiters, cx| waiters.end(id, attempt, cx));
        }
        self.route(now);
    }

    /// Takes the bridge's answer to the oldest unanswered message on a shard's stream.
    pub fn on_message(&mut self, shard: usize, bytes: &[u8], now: Now) {
        let clock = self.ticker.clock(now);
        self.with_link(shard, |link, out| link.on_message(bytes, now, clock, out));
        self.route(now);
        self.cache.publish(now);
    }

    /// A shard's stream is gone, and its messages with it.
    pub fn on_stream_lost(&mut self, shard: usize, loss: StreamLoss, now: Now) {
        let failure = Failure { cause: Cause::Bridge, maybe_ran: loss == StreamLoss::Closed };
        self.with_link(shard, |link, out| link.on_closed(failure, out));
        self.route(now);
    }

    /// Gives the shards whose streams the host must close, because they have stopped answering.
    #[must_use]
    #[inline(never)]
    pub fn on_tick(&mut self, now: Now) -> Vec<usize> {
        self.ticker.on_tick(now);
        self.cache.publish(now);
        let clock = self.ticker.clock(now);
        let links = self.links.iter_mut().enumerate();
        let stuck = links
            .filter_map(|(shard, it)| it.on_tick(now, clock, &mut self.out).then_some(shard))
            .collect();
        self.route(now);
        self.health.stays_awake = self.has_totals();
        let awaits_recovery = !(self.ledger.is_empty() && self.requests.is_empty());
        self.health.on_tick(awaits_recovery, now, clock, &mut self.out);
        self.answers.on_tick(now, &mut self.out);
        self.route(now);
        self.with_requests(now, Requests::on_tick);
        self.with_waiters(now, Waiters::on_tick);
        let reach = |counter: &Counter| reach(&self.health, &self.links, counter);
        if self.health.has_started() && self.links.iter().any(Link::has_time_to_spare) {
            let is_ready = |counter: &Counter| reach(counter) == Reach::Ready;
            self.ledger.repay(&self.policy, &self.cache, is_ready, now, &mut self.out);
        }
        self.ledger.totals.on_tick(reach, now, &mut self.out);
        self.ledger.line_items.on_tick(reach, now, &mut self.out);
        self.route(now);
        self.hand_over(Vec::new(), now);
        if self.health.is_dormant(now) {
            self.requests.shrink();
            self.ledger.totals.shrink();
            self.links.iter_mut().for_each(Link::shrink);
            self.out.events.shrink_to_fit();
        }
        stuck
    }

    /// The policy has been replaced, and no more requests will come.
    pub fn retire(&mut self, now: Now) {
        self.with_requests(now, Requests::bill_what_has_passed);
        self.ledger.retire();
        self.answers.retire(now, &mut self.out);
        self.route(now);
        self.links.iter_mut().for_each(Link::hurry);
        let unsent = self.links.iter_mut().flat_map(Link::take_adjustments).collect();
        self.hand_over(unsent, now);
    }

    /// Whether any request has lately moved an account's books.
    pub fn has_totals(&self) -> bool {
        !self.ledger.totals.is_empty()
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
        self.requests.is_empty()
            && self.waiters.is_empty()
            && !self.links.iter().any(Link::has_jobs)
            && self.ledger.is_empty()
            && self.ledger.line_items.is_empty()
            && self.ledger.totals.are_confirmed()
    }

    /// Whether the streams could be closed now without losing anything.
    pub fn awaits_nothing(&self) -> bool {
        self.links.iter().all(Link::awaits_nothing)
    }

    /// Whether polling would give a verdict or a message.
    pub fn has_work(&self, now: Now) -> bool {
        self.requests.has_verdicts()
            || self.waiters.has_refusals()
            || self.links.iter().any(|link| link.has_message(now))
    }

    /// The next message for the bridge, and the shard on whose stream it must go. The host must answer it
    /// with [`Self::on_message`] or [`Self::on_stream_lost`]. `may_send` is given each shard, and whether it is quiet.
    pub fn poll_message(
        &mut self,
        now: Now,
        may_send: impl Fn(usize, bool) -> bool,
    ) -> Option<(usize, Vec<u8>)> {
        let (clock, is_awaited) = (self.ticker.clock(now), |check| self.requests.is_waiting(check));
        let links = self.links.iter_mut().enumerate();
        let message = links.filter(|(shard, link)| may_send(*shard, link.is_quiet())).find_map(
            |(shard, link)| {
                let on_sending = |job: &mut Job| self.ledger.totals.on_sending(job, now);
                Some((shard, link.poll_message(now, clock, is_awaited, on_sending, &mut self.out)?))
            },
        );
        self.route(now);
        message
    }

    /// The next request to release, refuse or, if it has gone on already, log anew.
    pub fn poll_verdict(&mut self) -> Option<(RequestId, Verdict)> {
        let decided = self.requests.poll_verdict().map(|(id, verdict)| (id as RequestId, verdict));
        decided.or_else(|| self.waiters.poll_refusal())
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
        let clock = self.ticker.clock(now);
        let deadline = self
            .links
            .iter()
            .filter_map(Link::next_deadline)
            .min()
            .or(self.health.first_status_deadline());
        let is_calling =
            !(self.ledger.is_empty() && self.awaits_nothing()) && self.health.is_any_up();
        let is_busy = deadline.is_some()
            || is_calling
            || self.answers.needs_ticks()
            || self.cache.is_flushing();
        let departures = self.links.iter().filter_map(Link::next_departure);
        let departure = departures.filter(|due| *due > now.monotonic).min();
        self.timers.set(Timer::Deadline, deadline.map(|due| now.monotonic + (due - clock)));
        self.timers.set(Timer::Departure, departure);
        self.timers.set(Timer::Totals, self.ledger.totals.next_visit());
        self.timers.set(Timer::LineItems, self.ledger.line_items.next_due());
        self.timers.set(Timer::Waiting, self.waiters.next_due());
        self.timers.set(Timer::Alarm, self.requests.next_alarm());
        self.timers
            .set(Timer::Probe, self.health.next_wait(now, clock).map(|wait| now.monotonic + wait));
        self.timers.set(Timer::Upkeep, is_busy.then(|| now.monotonic + FAST_TICK));
        self.ticker.arm(self.timers.next().map(|due| due - now.monotonic), now)
    }

    fn with_waiters<T>(
        &mut self,
        now: Now,
        act: impl FnOnce(&mut Waiters, &mut waiting::Context<S>) -> T,
    ) -> T {
        act(
            &mut self.waiters,
            &mut waiting::Context { table: &self.cache.table, now, out: &mut self.out },
        )
    }

    fn hand_over(&mut self, unsent: Vec<Job>, now: Now) {
        let reach = |counter: &Counter| reach(&self.health, &self.links, counter);
        if self.ledger.hand_over(unsent, &self.cache, reach, now, &mut self.out) {
            self.health.announce_handover();
        }
        self.route(now);
    }

    fn with_link(&mut self, shard: usize, act: impl FnOnce(&mut Link, &mut Output)) {
        while let Some(last) = self.links.last().filter(|_| self.links.len() <= shard) {
            self.links.push(last.for_next_shard());
        }
        if let Some(link) = self.links.get_mut(shard) {
            act(link, &mut self.out);
        }
    }

    fn with_requests<T>(
        &mut self,
        now: Now,
        act: impl FnOnce(&mut Requests, &mut Context<S>) -> T,
    ) -> T {
        let (uses_redis, replicas) = (self.uses_redis(), self.replicas());
        self.ledger.totals.clock.hear(self.health.heard(), now);
        act(
            &mut self.requests,
            &mut Context {
                cache: &self.cache,
                uses_redis,
                totals: &mut self.ledger.totals,
                line_items: &mut self.ledger.line_items,
                reaches: &|counter| self.health.reaches(counter),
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

    fn replicas(&self) -> i64 {
        self.policy.local.replicas.unwrap_or(self.health.replicas())
    }
}

fn reach(health: &Health<impl Shared + Clone>, links: &[Link], counter: &Counter) -> Reach {
    match health.shard_of(counter) {
        shard if health.is_down(shard) => Reach::Down,
        shard if links.get(shard).is_none_or(Link::has_time_to_spare) => Reach::Ready,
        _ => Reach::Busy,
    }
}
