//! What follows a verdict: turns, leases, refunds, and costs that are known only afterwards.

use std::rc::Rc;

use super::decide::with_rules;
use super::flight::{CacheHold, Flight, Line, RedisHold, Stage, Standing};
use super::link::{Job, Purpose};
use super::{Engine, FAST_TICK, RequestId};
use crate::cache::{Account, Liability, Shared};
use crate::limit::{MAX_USED, Op};
use crate::policy::{OnRedisError, Policy, Rule, Store};
use crate::request::Counter;
use crate::time::Now;

/// A slot outlives two lost renewals.
const RENEWALS_PER_LEASE: i64 = 3;
const RENEWALS_PER_TICK: usize = 50;

impl<S: Shared> Engine<S> {
    /// Fixes what a request costs under one rule. Only the first word on it counts.
    pub fn settle(&mut self, id: RequestId, rule: usize, cost: i64, now: Now) {
        self.with_flight(id, now, |_, flight| {
            if let Some(line) = flight.lines.iter_mut().find(|line| line.rule() == rule) {
                line.final_cost.get_or_insert(cost);
            }
        });
    }

    /// Ends a request that leaves nothing to do, as most do, without the cost of reading the clock.
    /// If this returns false, the host must call [`Self::end`].
    pub fn try_forget(&mut self, id: RequestId) -> bool {
        let is_plain = |flight: &Flight| {
            let is_done = |line: &Line| line.unanswered == 0 && !line.is_waiting();
            flight.alarm.is_none() && flight.progress().0 && flight.lines.iter().all(is_done)
        };
        self.flights.get(&id).is_some_and(is_plain) && self.flights.remove(&id).is_some()
    }

    /// The request is over, however it ended.
    pub fn end(&mut self, id: RequestId, now: Now) {
        self.with_flight(id, now, |_, flight| {
            flight.is_ended = true;
            if flight.stage == Stage::Deciding {
                flight.stage = Stage::Abandoned;
                flight.lines.iter_mut().for_each(|line| line.standing = Standing::Moot);
            }
        });
    }

    /// Brings what each line was charged to what it turned out to cost.
    pub(super) fn reconcile(&mut self, policy: &Policy, flight: &mut Flight, now: Now) {
        let (is_turned_away, is_ended) = (flight.is_turned_away(), flight.is_ended);
        for (line, rule) in with_rules(policy, flight) {
            if is_turned_away || line.refuses() || (is_ended && rule.algorithm.leases()) {
                line.final_cost = Some(0);
            }
            match line.final_cost.map(|cost| cost - line.claim.cost) {
                Some(refund @ ..=-1) => self.refund(line, rule, -refund, now),
                Some(excess @ 1..) if !line.has_paid_excess => {
                    self.charge_excess(line, rule, excess, now)
                }
                _ => {}
            }
        }
    }

    fn refund(&mut self, line: &mut Line, rule: &Rule, units: i64, now: Now) {
        let counter = &line.claim.counter;
        if let Some(CacheHold { receipt, weight, liability }) = line.in_cache.take() {
            let account = Account { rule, counter, weight, liability };
            self.cache.adjust(account, Op::Refund { units, receipt }, now);
            line.cache_is_refunded = true;
        }
        if let Some(RedisHold { receipt }) = line.in_redis.take_if(|_| line.unanswered == 0) {
            self.adjust_redis(counter, Op::Refund { units, receipt }, line.cache_is_refunded, now);
        }
    }

    fn charge_excess(&mut self, line: &mut Line, rule: &Rule, units: i64, now: Now) {
        let (counter, op) =
            (&line.claim.counter, Op::Charge { units, ceiling: MAX_USED, life: rule.period });
        match (line.in_cache, line.in_redis) {
            (Some(CacheHold { weight, liability, .. }), _) => {
                // Whatever became of the deposit, Redis has not seen this.
                let liability =
                    if liability == Liability::None { liability } else { Liability::Owed };
                self.cache.adjust(Account { rule, counter, weight, liability }, op, now);
                self.repayment.request_sweep();
            }
            (None, Some(_)) => self.adjust_redis(counter, op, false, now),
            (None, None) => return,
        }
        line.has_paid_excess = true;
    }

    pub(super) fn adjust_redis(&mut self, counter: &Counter, op: Op, cache_knows: bool, now: Now) {
        let purpose = Purpose::Adjust { cache_knows, expires: now.steady + counter.quota.period };
        self.submit(Job { counter: counter.clone(), op, purpose }, now);
    }

    /// One alarm serves a flight's turn and all its renewals.
    pub(super) fn set_alarm(
        &mut self,
        id: RequestId,
        policy: &Policy,
        flight: &mut Flight,
        now: Now,
    ) {
        for (line, rule) in with_rules(policy, flight).filter(|(_, rule)| rule.algorithm.leases()) {
            let is_held = line.final_cost.is_none() && line.decision().is_some();
            let next = now.steady + rule.period / RENEWALS_PER_LEASE;
            line.renew_at = is_held.then_some(line.renew_at.unwrap_or(next));
        }
        let turn = match flight.stage {
            Stage::Held { until } if !flight.is_ended => Some(until),
            _ => None,
        };
        let alarm = flight.lines.iter().filter_map(|line| line.renew_at).chain(turn).min();
        if alarm != flight.alarm {
            if let Some(old) = std::mem::replace(&mut flight.alarm, alarm) {
                self.alarms.remove(&(old, id));
            }
            self.alarms.extend(alarm.map(|due| (due, id)));
        }
    }

    pub(super) fn on_alarm(&mut self, request: RequestId, flight: &mut Flight, now: Now) {
        flight.alarm = None;
        if matches!(flight.stage, Stage::Held { until } if until <= now.steady) {
            flight.stage = Stage::Admitted;
        }
        let (policy, owner) = (Rc::clone(&self.policy), flight.owner);
        let op = Op::Renew { units: 1, owner };
        for (place, (line, rule)) in with_rules(&policy, flight).enumerate() {
            if line.renew_at.take_if(|due| *due <= now.steady).is_none() {
                continue;
            }
            let counter = &line.claim.counter;
            if policy.store == Store::Redis && !self.health.is_down() && self.has_room_for_job() {
                let purpose = Purpose::Renew { request, line: place };
                self.outbox.push_back(Job { counter: counter.clone(), op, purpose });
                line.unanswered += 1;
                line.in_redis = Some(RedisHold { receipt: owner });
            } else if rule.on_redis_error == OnRedisError::Local {
                let hold = CacheHold {
                    receipt: owner,
                    weight: self.weight(rule),
                    liability: Liability::None,
                };
                line.in_cache.get_or_insert(hold);
            } else if line.in_cache.is_none() {
                continue;
            }
            if let Some(CacheHold { weight, liability, .. }) = line.in_cache {
                self.cache.adjust(Account { rule, counter, weight, liability }, op, now);
            }
        }
    }

    /// Tells Redis, a few at a time, of the slots that were granted or renewed without it.
    pub(super) fn renew_all_soon(&mut self, now: Now) {
        let holders: Vec<RequestId> = self.alarms.iter().map(|(_, id)| *id).collect();
        for (ids, ticks) in holders.chunks(RENEWALS_PER_TICK).zip(0..) {
            for &id in ids {
                self.with_flight(id, now, |_, flight| {
                    for due in flight.lines.iter_mut().filter_map(|line| line.renew_at.as_mut()) {
                        *due = (*due).min(now.steady + ticks * FAST_TICK);
                    }
                });
            }
        }
    }
}
