//! What Redis has yet to be told: debts, which the burst cache holds and this part can find, and
//! the refunds and excess costs that it has not had.

mod handover;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use super::event::{Event, Output};
use super::job::{Job, Purpose};
use super::signal::Metric;
use crate::cache::{BurstCache, DebtKind, SetId, Shared, Terms, Weight, debt};
use crate::limit::{Op, Units};
use crate::policy::{OnRedisError, Policy};
use crate::redis::{Cause, Failure};
use crate::request::Counter;
use crate::stored::cells::Debtors;
use crate::time::{Monotonic, Now, Span};

const SETS_PER_TICK: usize = 64;
const JOBS_PER_TICK: usize = 50;
const MAX_POSTPONED: usize = 65_536;
/// Between a failure and the next attempt.
const RETRY_AFTER: Span = Span::milliseconds(250);

pub(super) struct Ledger {
    timeout: Span,
    /// Adjustments, and when to try each again.
    postponed: VecDeque<(Monotonic, Job)>,
    /// Debts for the next round of repayment.
    noted: Debtors,
    /// The sets that this round has yet to visit.
    due: BTreeSet<SetId>,
    next_round: Monotonic,
    /// Work has been left in shared data, while the policy was without its rules.
    has_unread_handover: bool,
    /// Its policy has been replaced, so it takes on nothing and hands on what it cannot send.
    is_retired: bool,
}

impl Ledger {
    pub fn new(policy: &Policy) -> Self {
        Self {
            timeout: policy.redis.timeout,
            postponed: VecDeque::new(),
            noted: Debtors::default(),
            due: BTreeSet::new(),
            next_round: Monotonic::LONG_AGO,
            has_unread_handover: false,
            is_retired: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.postponed.is_empty() && !self.has_debts()
    }

    pub fn has_debts(&self) -> bool {
        !(self.noted.sets.is_empty() && self.due.is_empty())
    }

    pub fn needs_rules(&self) -> bool {
        self.has_debts() || self.has_unread_handover
    }

    pub fn on_indebted(&mut self, counter: &Counter, cache: &BurstCache<impl Shared>, now: Now) {
        // A first debt may be the start of an outage, and a call that is lost then would leave it unconfirmed.
        if self.noted.sets.is_empty() {
            self.next_round = now.monotonic + RETRY_AFTER;
        }
        self.noted.rules.insert(counter.identity().hash as u64);
        self.noted.sets.insert(cache.table.set_of(counter.id()));
    }

    /// Sends a little of what is owed. Refunds go first, since a debt stops at the limit.
    pub fn repay(
        &mut self,
        policy: &Policy,
        cache: &BurstCache<impl Shared>,
        now: Now,
        out: &mut Output,
    ) {
        if self.is_retired || (policy.is_unloaded && self.has_debts()) {
            return;
        }
        let budget = out.events.len() + JOBS_PER_TICK;
        while out.events.len() < budget
            && let Some((_, job)) = self.postponed.pop_front_if(|(due, _)| *due <= now.monotonic)
        {
            if matches!(job.purpose, Purpose::Adjust { expires, .. } if now.monotonic < expires) {
                out.emit(Event::Submit(job));
            }
        }
        if self.due.is_empty() && self.next_round <= now.monotonic {
            self.due = std::mem::take(&mut self.noted.sets);
            self.next_round = now.monotonic + RETRY_AFTER;
        }
        for _ in 0..SETS_PER_TICK {
            if out.events.len() >= budget {
                break;
            }
            let Some(set) = self.due.pop_first() else { break };
            debt::debtors(&cache.table, set, policy, now)
                .into_iter()
                .for_each(|counter| self.collect(&counter.into(), cache, now, out));
        }
    }

    /// Sends one counter's debt now.
    pub fn collect(
        &mut self,
        counter: &Rc<Counter>,
        cache: &BurstCache<impl Shared>,
        now: Now,
        out: &mut Output,
    ) {
        let Some(debt) = debt::collect(&cache.table, counter, self.timeout, now) else { return };
        if debt.is_partial {
            self.on_indebted(counter, cache, now);
        }
        let mut repay = |counter: Rc<Counter>, op: Op, debt_kind| {
            if op.admitted().is_some_and(|(units, _)| units > Units::ZERO) {
                let purpose = Purpose::Repay { debt_kind, origin: debt.origin };
                out.emit(Event::Submit(Job { counter, op, purpose }));
            }
        };
        let (capacity, life) = (Units(counter.quota.capacity), debt.life.min(counter.period()));
        let ceiling = counter.window.keep().map(|_| Units::MAX);
        for due in &debt.window_debts {
            let billed =
                Counter { quota: due.quota(counter.quota.period), ..Counter::clone(counter) };
            repay(
                billed.into(),
                Op::Record { units: due.units, ceiling, at: due.at },
                DebtKind::Owed,
            );
        }
        let owed = Op::Charge { units: debt.owed, ceiling: capacity, life };
        // Unconfirmed units only top Redis up to what the cache counted, so they are never counted twice.
        let unconfirmed = match counter.is_account() {
            true => Op::Record { units: debt.unconfirmed, ceiling: Some(debt.level), at: debt.at },
            false => {
                Op::Charge { units: debt.unconfirmed, ceiling: capacity.min(debt.level), life }
            }
        };
        repay(counter.clone(), owed, DebtKind::Owed);
        repay(counter.clone(), unconfirmed, DebtKind::Unconfirmed);
    }

    /// Keeps a repayment or an adjustment for later, as far as that is safe. `weight` is that of a
    /// debt under the job's rule.
    pub fn on_failed(
        &mut self,
        mut job: Job,
        failure: Failure,
        weight: Weight,
        cache: &BurstCache<impl Shared>,
        now: Now,
        out: &mut Output,
    ) {
        match (&mut job.purpose, job.op) {
            // Sending it again would meet the same key.
            _ if failure.cause == Cause::BadKey => {}
            (Purpose::Repay { debt_kind, origin }, op) if let Some(units) = op.admitted() => {
                let debt_kind = if failure.maybe_ran { DebtKind::Unconfirmed } else { *debt_kind };
                let terms = Terms { weight, debt_kind };
                debt::restore(&cache.table, &job.counter, units, terms, *origin, now);
                self.on_indebted(&job.counter, cache, now);
            }
            (Purpose::Adjust { cache_knows, .. }, op) => {
                let is_news = !std::mem::replace(cache_knows, true)
                    && job.counter.rule.on_redis_error == OnRedisError::Local;
                let ban = is_news.then(|| cache.adjust(&job.counter, op, now)).flatten();
                let can_repeat = match op {
                    // Late, it could start a ban long after its cause. The cache's ban goes instead.
                    Op::Confirm { .. } => false,
                    Op::Ban { .. } => true,
                    // Of what may have run already, only a release is safe to repeat.
                    _ => !failure.maybe_ran || job.algorithm().leases(),
                };
                let ban = ban.map(|span| Job::ban(&job.counter, span, now));
                for job in ban.into_iter().chain(can_repeat.then_some(job)) {
                    self.postpone(job, now.monotonic + RETRY_AFTER, out);
                }
            }
            _ => {}
        }
    }

    fn postpone(&mut self, job: Job, due: Monotonic, out: &mut Output) {
        if self.postponed.len() >= MAX_POSTPONED {
            self.postponed.pop_front();
            out.count(Metric::AdjustmentsDropped);
        }
        self.postponed.push_back((due, job));
    }

    pub fn retire(&mut self) {
        self.is_retired = true;
    }

    /// Leaves all that a retired ledger has to its successor, with `unsent` adjustments besides.
    /// Returns whether there was anything.
    pub fn hand_over(
        &mut self,
        unsent: Vec<Job>,
        cache: &BurstCache<impl Shared>,
        now: Now,
        out: &mut Output,
    ) -> bool {
        if !self.is_retired || (self.is_empty() && unsent.is_empty()) {
            return false;
        }
        let jobs: Vec<Job> = self.postponed.drain(..).map(|(_, job)| job).chain(unsent).collect();
        self.noted.sets.extend(&std::mem::take(&mut self.due));
        let dropped = handover::leave(&cache.table, &jobs, &self.noted, now);
        self.noted.sets.clear();
        out.signals.count(Metric::AdjustmentsDropped, dropped as u64);
        true
    }

    pub fn inherit(
        &mut self,
        policy: &Policy,
        cache: &BurstCache<impl Shared>,
        now: Now,
        out: &mut Output,
    ) {
        self.has_unread_handover = policy.is_unloaded;
        if !self.is_retired {
            let (jobs, debtors) = handover::take(&cache.table, policy, now);
            jobs.into_iter().for_each(|job| self.postpone(job, now.monotonic, out));
            self.noted.rules.extend(&debtors.rules);
            self.noted.sets.extend(&debtors.sets);
        }
    }
}
