//! The answers that need no round trip: prefetched tokens, and remembered refusals.

mod prefetch;
mod refusals;
#[cfg(test)]
mod tests;

use self::prefetch::Pools;
use self::refusals::Refusals;
use super::event::{Event, Output};
use super::job::{Job, Purpose};
use super::verdict::{Decider, LocalAnswer};
use crate::limit::{Op, Owner, Receipt, Units, Wait};
use crate::policy::Store;
use crate::redis::CounterState;
use crate::redis::call::Status;
use crate::request::{Claim, Payment};
use crate::time::{Monotonic, Now};

#[derive(Default)]
pub(super) struct Answers {
    pools: Pools,
    refusals: Refusals,
    /// No more requests will come, so a block goes back as soon as it arrives.
    is_retired: bool,
}

impl Answers {
    /// Whether there are blocks, which must be returned on time.
    pub fn needs_ticks(&self) -> bool {
        !self.pools.is_empty()
    }

    /// For those of a request's claims that can be answered here.
    pub fn answer(
        &mut self,
        claims: &[Claim],
        redis_is_up: bool,
        now: Now,
        out: &mut Output,
    ) -> Vec<LocalAnswer> {
        let is_beside_the_point = |claim: &Claim| {
            claim.payment != Payment::Due || (claim.is_closed() && !claim.counter.is_shadow())
        };
        if claims.iter().any(is_beside_the_point) {
            return Vec::new();
        }
        if let Some(refusals) = redis_is_up.then(|| self.recall_refusals(claims, now)).flatten() {
            return refusals;
        }
        let mut answers = Vec::new();
        for (place, claim) in claims
            .iter()
            .enumerate()
            .filter(|(_, it)| it.counter.rule.prefetches() && it.counter.quota.counts())
            .filter(|(_, it)| it.counter.rule.store == Store::Redis)
        {
            if let Some((reading, quota, receipt)) = self.pools.spend(claim, now) {
                answers.push(LocalAnswer {
                    place,
                    by: Decider::Prefetch,
                    reading,
                    quota,
                    granted: Some(receipt),
                });
            }
            if let Some(cost) = self.pools.note_demand(claim, now) {
                let op = Op::Take { cost, owner: Owner::default() };
                out.emit(Event::Submit(Job::new(&claim.counter, op, Purpose::Prefetch)));
            }
        }
        answers
    }

    /// Only if every rule is accounted for, since the advertised wait must hold for them all.
    fn recall_refusals(&mut self, claims: &[Claim], now: Now) -> Option<Vec<LocalAnswer>> {
        if self.refusals.is_empty() {
            return None;
        }
        let mut refusals = Vec::new();
        for (place, claim) in claims.iter().enumerate() {
            let is_asked = !claim.counter.is_shadow() && claim.counter.rule.store == Store::Redis;
            if is_asked && !self.pools.covers(claim, now) {
                let (reading, quota) = self.refusals.recall(claim, now)?;
                let answer =
                    LocalAnswer { place, by: Decider::Remembered, reading, quota, granted: None };
                refusals.extend((reading.wait != Wait::None).then_some(answer));
            }
        }
        (!refusals.is_empty()).then_some(refusals)
    }

    /// Every reply says how its counter stands.
    pub fn on_completed(
        &mut self,
        job: &Job,
        state: &CounterState,
        sent_at: Monotonic,
        now: Now,
        out: &mut Output,
    ) {
        let is_done = state.status == Status::Done;
        self.refusals.observe(
            &job.counter,
            state,
            sent_at,
            !is_done || matches!(job.op, Op::Refund { .. }) || job.purpose == Purpose::Restate,
        );
        if job.counter.rule.prefetches() {
            self.pools.observe(&job.counter, state.tally.reading(Units::ONE), state.quota);
        }
        if let (Purpose::Prefetch, Op::Take { cost, .. }) = (job.purpose, job.op) {
            let units = if is_done { cost } else { Units::ZERO };
            self.pools.receive(&job.counter, units, state.tally.receipt(), sent_at);
            if self.is_retired {
                self.retire(now, out);
            }
        }
    }

    pub fn on_prefetch_failed(&mut self, job: &Job, now: Now) {
        self.pools.receive(&job.counter, Units::ZERO, Receipt::default(), now.monotonic);
    }

    pub fn on_tick(&mut self, now: Now, out: &mut Output) {
        self.return_unspent(now.monotonic, now, out);
        self.refusals.forget_old(now);
    }

    pub fn retire(&mut self, now: Now, out: &mut Output) {
        self.is_retired = true;
        self.return_unspent(Monotonic(i64::MAX), now, out);
    }

    /// Gives Redis back what is left of the blocks that have expired by `time`.
    fn return_unspent(&mut self, time: Monotonic, now: Now, out: &mut Output) {
        for (counter, units, receipt) in self.pools.expire(time) {
            out.emit(Event::Submit(Job::adjustment(
                &counter,
                Op::Refund { units, receipt },
                false,
                now,
            )));
        }
    }
}
