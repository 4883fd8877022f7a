//! What Redis's replies, and their absence, mean for each job.

use std::rc::Rc;

use super::flight::{Decision, RedisHold, Standing};
use super::link::{Cargo, Job, Purpose};
use super::{Decider, Engine, Signal};
use crate::cache::{Liability, Report, Shared};
use crate::limit::{Op, Tally};
use crate::policy::{OnRedisError, Rule};
use crate::redis::call::{Outcome, Reply, Status};
use crate::redis::{Cause, Failure, resp};
use crate::time::{Micros, Now};

/// When a call was sent, and when it ran by Redis's clock.
#[derive(Clone, Copy)]
struct Timing {
    sent_at: Micros,
    redis_time: Micros,
}

impl<S: Shared> Engine<S> {
    /// Takes the bridge's answer to the oldest unanswered message.
    pub fn on_message(&mut self, mut bytes: &[u8], now: Now) {
        let Some(message) = self.link.unanswered.pop_front() else { return };
        self.signals.push(Signal::RedisLatency(now.steady - message.sent_at));
        for cargo in message.calls {
            let value;
            (value, bytes) = resp::read(bytes).unwrap_or((resp::Value::Other, &[]));
            let item_count = if let Cargo::Jobs(jobs) = &cargo { jobs.len() } else { 1 };
            match (Reply::read(&value, item_count), cargo) {
                (Reply::NoScript, cargo) => self.link.resend.push(cargo),
                (Reply::Failed(failure), cargo) => self.call_failed(cargo, failure, now),
                (Reply::Ran { outcomes, .. }, Cargo::Probe(roll)) => {
                    self.probe_ran(roll, &outcomes, now)
                }
                (Reply::Ran { now: redis_time, outcomes }, Cargo::Jobs(jobs)) => {
                    self.health.note_success(now);
                    let timing = Timing { sent_at: message.sent_at, redis_time };
                    for (job, outcome) in jobs.into_iter().zip(outcomes) {
                        self.job_ran(job, &outcome, timing, now);
                    }
                }
            }
        }
        self.drop_finished_waits();
    }

    /// The stream is gone, and its messages with it. `was_open` is false if it could not be opened.
    pub fn on_stream_closed(&mut self, was_open: bool, now: Now) {
        self.lose_messages(Failure { cause: Cause::Bridge, maybe_ran: was_open }, now);
    }

    /// Whether the stream could be closed now without losing anything.
    pub fn awaits_nothing(&self) -> bool {
        self.link.unanswered.is_empty()
    }

    /// Whether the host must close the stream, because it has stopped answering.
    pub fn poll_stuck(&mut self) -> bool {
        std::mem::take(&mut self.link.is_stuck)
    }

    pub(super) fn lose_messages(&mut self, failure: Failure, now: Now) {
        for message in std::mem::take(&mut self.link.unanswered) {
            self.link.lost += usize::from(failure.maybe_ran);
            message.calls.into_iter().for_each(|cargo| self.call_failed(cargo, failure, now));
        }
        self.drop_finished_waits();
    }

    fn call_failed(&mut self, cargo: Cargo, failure: Failure, now: Now) {
        match cargo {
            Cargo::Probe(_) => self.probe_failed(failure.cause, now),
            Cargo::Jobs(jobs) => {
                self.note_failure(failure.cause, now);
                jobs.into_iter().for_each(|job| self.job_failed(job, failure, now));
            }
        }
    }

    fn job_ran(&mut self, job: Job, outcome: &Outcome, timing: Timing, now: Now) {
        let policy = Rc::clone(&self.policy);
        let Some(rule) = policy.rules.get(job.counter.rule) else { return };
        let tally =
            Tally::open(rule.algorithm, &outcome.state, &job.counter.quota, timing.redis_time);
        let Some(tally) = tally.filter(|_| outcome.status != Status::BadKey) else {
            self.note_bad_key(rule, now);
            return self.job_failed(job, Failure::before_running(Cause::BadKey), now);
        };
        self.observe(rule, &job, outcome, &tally, timing, now);

        let is_done = outcome.status == Status::Done;
        match (job.purpose, job.op) {
            (Purpose::Decide { request, line }, Op::Take { cost, owner }) => {
                self.with_flight(request, now, |_, flight| {
                    let Some(line) = flight.lines.get_mut(line) else { return };
                    line.unanswered -= 1;
                    if is_done {
                        let receipt = if rule.algorithm.leases() { owner } else { tally.receipt() };
                        line.in_redis = Some(RedisHold { receipt });
                    }
                    if line.is_waiting() {
                        line.standing = Standing::Decided(Decision {
                            fits: outcome.status != Status::NoRoom,
                            by: Decider::Redis,
                            reading: Some(tally.reading(cost)),
                            turn: now.steady + tally.until_turn(cost),
                        });
                    }
                });
            }
            (Purpose::Renew { request, line }, _) => self.with_flight(request, now, |_, flight| {
                flight.lines.get_mut(line).into_iter().for_each(|line| line.unanswered -= 1);
            }),
            (Purpose::Prefetch, Op::Take { cost, .. }) => {
                let units = if is_done { cost } else { 0 };
                self.pools.receive(rule, &job.counter, units, tally.receipt(), timing.sent_at);
            }
            _ => {}
        }
    }

    /// Every reply says how its counter stands, which three things keep track of.
    fn observe(
        &mut self,
        rule: &Rule,
        job: &Job,
        outcome: &Outcome,
        tally: &Tally,
        timing: Timing,
        now: Now,
    ) {
        let counter = &job.counter;
        if rule.prefetch {
            self.pools.observe(rule, counter, tally.reading(1));
        }
        let follows_refusal = outcome.status != Status::Done || matches!(job.op, Op::Refund { .. });
        self.spent.observe(
            rule,
            counter,
            &outcome.state,
            timing.sent_at,
            timing.redis_time,
            follows_refusal,
        );

        let report = Report {
            tally,
            redis_time: timing.redis_time,
            refused: outcome.status == Status::NoRoom,
        };
        if rule.on_redis_error == OnRedisError::Local
            && !self.cache.mirror(rule, counter, &report, now)
        {
            self.collect_debt(rule, counter, now);
        }
    }

    pub(super) fn job_failed(&mut self, job: Job, failure: Failure, now: Now) {
        let policy = Rc::clone(&self.policy);
        let Some(rule) = policy.rules.get(job.counter.rule) else { return };
        match job.purpose {
            Purpose::Decide { request, line } | Purpose::Renew { request, line } => {
                self.with_flight(request, now, |_, flight| {
                    let receipt = flight.owner;
                    let Some(line) = flight.lines.get_mut(line) else { return };
                    line.unanswered -= 1;
                    // Freeing a slot that was never granted does no harm.
                    if failure.maybe_ran && rule.algorithm.leases() {
                        line.in_redis = Some(RedisHold { receipt });
                    }
                    if line.is_waiting() {
                        line.standing = Standing::Failed { maybe_ran: failure.maybe_ran };
                    }
                });
            }
            Purpose::Prefetch => self.pools.receive(rule, &job.counter, 0, 0, now.steady),
            // Sending it again would meet the same key.
            Purpose::Adjust { .. } | Purpose::Debt(_) if failure.cause == Cause::BadKey => {}
            Purpose::Adjust { .. } => self.postpone(job, rule, failure, now),
            Purpose::Debt(liability) => {
                let liability = if failure.maybe_ran { Liability::Doubted } else { liability };
                self.restore_debt(&job, rule, liability, now);
            }
        }
    }
}
