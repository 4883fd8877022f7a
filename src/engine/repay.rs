//! Tells Redis, at a gentle pace, what happened while it was away.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Engine;
use super::link::{Job, Purpose};
use crate::cache::{Account, Liability, Shared};
use crate::limit::Op;
use crate::policy::{OnRedisError, Rule};
use crate::redis::Failure;
use crate::request::Counter;
use crate::time::{MILLISECOND, Micros, Now};

const SETS_PER_TICK: usize = 64;
const JOBS_PER_TICK: usize = 50;
/// With more messages than this unanswered, Redis has enough to do.
const MAX_BACKLOG: usize = 16;
const MAX_POSTPONED: usize = 16_384;
/// Between a failure and the next attempt.
const RETRY_AFTER: Micros = 250 * MILLISECOND;

#[derive(Default)]
pub(super) struct Repayment {
    /// The next set of the cache to search for debts.
    cursor: Option<usize>,
    wants_sweep: bool,
    next_sweep: Micros,
    /// Adjustments that Redis has not had, and when to try each again.
    postponed: VecDeque<(Micros, Job)>,
}

impl Repayment {
    pub fn take_postponed(&mut self) -> impl Iterator<Item = Job> {
        self.postponed.drain(..).map(|(_, job)| job)
    }

    pub fn request_sweep(&mut self) {
        self.wants_sweep = true;
    }
}

impl<S: Shared> Engine<S> {
    pub(super) fn is_repaying(&self) -> bool {
        let Repayment { cursor, wants_sweep, postponed, .. } = &self.repayment;
        self.health.is_up() && (cursor.is_some() || *wants_sweep || !postponed.is_empty())
    }

    pub(super) fn repay(&mut self, now: Now) {
        if !self.is_repaying() || self.link.unanswered.len() > MAX_BACKLOG {
            return;
        }
        let budget = self.outbox.len() + JOBS_PER_TICK;
        while self.outbox.len() < budget
            && self.has_room_for_job()
            && let Some((_, job)) =
                self.repayment.postponed.pop_front_if(|(due, _)| *due <= now.steady)
        {
            if matches!(job.purpose, Purpose::Adjust { expires, .. } if now.steady < expires) {
                self.outbox.push_back(job);
            }
        }

        let repayment = &mut self.repayment;
        if repayment.cursor.is_none() && repayment.wants_sweep && repayment.next_sweep <= now.steady
        {
            (repayment.cursor, repayment.wants_sweep) = (Some(0), false);
            repayment.next_sweep = now.steady + RETRY_AFTER;
        }
        let policy = Rc::clone(&self.policy);
        for _ in 0..SETS_PER_TICK {
            let Some(set) = self.repayment.cursor.filter(|_| self.outbox.len() < budget) else {
                break;
            };
            for counter in self.cache.debtors(set, &policy, now) {
                policy
                    .rules
                    .get(counter.rule)
                    .inspect(|rule| self.collect_debt(rule, &counter, now));
            }
            self.repayment.cursor = Some(set + 1).filter(|next| *next < self.cache.set_count());
        }
    }

    pub(super) fn collect_debt(&mut self, rule: &Rule, counter: &Counter, now: Now) {
        if self.health.is_down() {
            return self.repayment.request_sweep();
        }
        let Some(debt) = self.cache.collect(rule, counter, self.policy.redis.timeout, now) else {
            return;
        };
        self.repayment.wants_sweep |= debt.is_partial;
        let capacity = counter.quota.capacity;
        // Doubted units only top Redis up to what the cache counted, so they are never counted twice.
        let parts = [
            (debt.owed, capacity, Liability::Owed),
            (debt.doubted, capacity.min(debt.level), Liability::Doubted),
        ];
        for (units, ceiling, liability) in parts.into_iter().filter(|(units, ..)| *units > 0) {
            let op = Op::Charge { units, ceiling, life: debt.life.min(rule.period) };
            self.submit(
                Job { counter: counter.clone(), op, purpose: Purpose::Debt(liability) },
                now,
            );
        }
    }

    pub(super) fn restore_debt(&mut self, job: &Job, rule: &Rule, liability: Liability, now: Now) {
        if let Op::Charge { units, .. } = job.op {
            let account =
                Account { rule, counter: &job.counter, weight: self.weight(rule), liability };
            self.cache.restore(account, units, now);
            self.repayment.request_sweep();
        }
    }

    /// The cache gets the adjustment now, and Redis later if that is safe.
    pub(super) fn postpone(&mut self, mut job: Job, rule: &Rule, failure: Failure, now: Now) {
        if let Purpose::Adjust { cache_knows, .. } = &mut job.purpose
            && !std::mem::replace(cache_knows, true)
            && rule.on_redis_error == OnRedisError::Local
        {
            let account =
                Account { rule, counter: &job.counter, weight: 1, liability: Liability::None };
            self.cache.adjust(account, job.op, now);
        }
        let can_repeat = !failure.maybe_ran || rule.algorithm.leases();
        if can_repeat {
            let postponed = &mut self.repayment.postponed;
            if postponed.len() >= MAX_POSTPONED {
                postponed.pop_front();
            }
            postponed.push_back((now.steady + RETRY_AFTER, job));
        }
    }
}
