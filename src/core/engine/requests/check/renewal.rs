//! Keeps what a check holds alive in Redis, for as long as its request lasts.

use super::Check;
use crate::cache::Shared;
use crate::engine::job::{CheckId, Purpose};
use crate::engine::requests::Context;
use crate::engine::requests::charge::{Place, Step};
use crate::limit::{Op, Owner, Units};
use crate::policy::OnRedisError;
use crate::time::Monotonic;

/// A permit outlives two lost renewals.
const RENEWALS_PER_LEASE: i64 = 3;

impl Check {
    /// Keeps a permit's renewal on the calendar for as long as it is held.
    pub fn schedule_renewal(&mut self, now: Monotonic) {
        let is_held = self.rule().algorithm().leases()
            && self.final_cost.is_none()
            && self.decision().is_some();
        self.renew_at = is_held.then(|| {
            self.renew_at.unwrap_or(now + self.claim.counter.period() / RENEWALS_PER_LEASE)
        });
    }

    pub fn renew(&mut self, id: CheckId, owner: Owner, cx: &mut Context<impl Shared>) {
        self.renew_at = None;
        let reaches_redis = self.reaches_redis(cx) && !self.awaits_redis();
        let hold = self.charge.hold;
        if hold.is_some() || (!reaches_redis && self.rule().on_redis_error == OnRedisError::Local) {
            let renewed = cx.cache.renew(&self.claim.counter, hold, self.weight(owner, cx), cx.now);
            renewed.into_iter().for_each(|hold| {
                self.step(Step::CountedLocally { hold, maybe_in_redis: false }, cx)
            });
        }
        if reaches_redis {
            self.ask(Op::Renew { units: Units::ONE, owner }, Purpose::Reassert(id), cx);
        }
    }

    /// Tells Redis, now that it is back, of what this check took without it and may yet give back.
    pub fn reassert(&mut self, id: CheckId, owner: Owner, cx: &mut Context<impl Shared>) {
        match self.charge.place {
            _ if self.renew_at.is_some() => self.renew(id, owner, cx),
            Place::InCache { maybe_in_redis: false }
                if self.charge.is_deferred() && self.reaches_redis(cx) =>
            {
                self.ask(Op::Take { cost: self.claim.cost, owner }, Purpose::Reassert(id), cx)
            }
            _ => {}
        }
    }
}
