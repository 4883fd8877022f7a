//! From a request's claims to its verdict.

use std::rc::Rc;

use super::flight::{CacheHold, Decision, Flight, Line, RedisHold, Stage, Standing};
use super::{Decider, Engine, Metric, RequestId, RuleCount, Verdict};
use crate::cache::{Account, Liability, Shared};
use crate::limit::{Reading, Wait};
use crate::policy::{OnRedisError, Policy, Rule, Store};
use crate::request::Claim;
use crate::time::Now;

impl<S: Shared> Engine<S> {
    /// Gives the verdict at once if it can, and otherwise through [`Self::poll_verdict`]. Either way
    /// the host must call [`Self::end`] when the request is over. There must be a claim.
    pub fn begin(&mut self, id: RequestId, claims: Vec<Claim>, now: Now) -> Option<Verdict> {
        let policy = Rc::clone(&self.policy);
        let line =
            |claim: Claim| policy.rules.get(claim.counter.rule).map(|rule| Line::new(claim, rule));
        let mut flight =
            Flight::new(claims.into_iter().filter_map(line).collect(), self.next_owner());
        for line in flight.lines.iter_mut().filter(|line| line.claim.counter.quota.limit == 0) {
            line.decide(false, Decider::Policy, Some(Reading::CLOSED));
        }

        let asks_redis = policy.store == Store::Redis && {
            self.start(now);
            self.consult_board(now);
            self.refuse_from_memory(&policy, &mut flight, now);
            self.spend_prefetched(&policy, &mut flight, now);
            !self.health.is_down()
        };
        let is_refused = flight.enforced().any(Line::refuses);
        for (line, rule) in with_rules(&policy, &mut flight).filter(|(line, _)| line.is_waiting()) {
            if is_refused {
                line.standing = Standing::Moot;
            } else if !asks_redis {
                line.standing = Standing::Failed { maybe_ran: false };
            } else if self.is_repaying() {
                // First, or the client would be given again what it had in the outage.
                self.collect_debt(rule, &line.claim.counter, now);
            }
        }
        if flight.is_waiting() {
            self.unsent.push_back(id);
            self.deadlines.push_back((self.timer.patient(now) + policy.redis.timeout, id));
        }
        self.advance(id, &mut flight, now);
        let verdict = flight.verdict(&policy);
        self.flights.insert(id, flight);
        verdict
    }

    /// Only if every rule is accounted for, since the advertised wait must hold for them all.
    fn refuse_from_memory(&mut self, policy: &Policy, flight: &mut Flight, now: Now) {
        if self.spent.is_empty() || self.health.is_down() {
            return;
        }
        let mut recalled = Vec::new();
        for (line, rule) in with_rules(policy, flight) {
            if line.is_waiting() && !line.shadow && !self.pools.covers(rule, &line.claim, now) {
                let Some(reading) = self.spent.recall(rule, &line.claim, now) else { return };
                recalled.push((line, reading));
            }
        }
        for (line, reading) in
            recalled.into_iter().filter(|(_, reading)| reading.wait != Wait::None)
        {
            line.decide(false, Decider::Remembered, Some(reading));
        }
    }

    fn spend_prefetched(&mut self, policy: &Policy, flight: &mut Flight, now: Now) {
        if flight.enforced().any(Line::refuses) {
            return;
        }
        for (line, rule) in
            with_rules(policy, flight).filter(|(line, rule)| rule.prefetch && line.is_waiting())
        {
            if let Some((reading, receipt)) = self.pools.spend(rule, &line.claim, now) {
                line.decide(true, Decider::Prefetch, Some(reading));
                line.in_redis = Some(RedisHold { receipt });
            }
            self.fetch_ahead(rule, &line.claim, now);
        }
    }

    /// Gives up on Redis for this request.
    pub(super) fn stop_waiting(&mut self, id: RequestId, now: Now) {
        self.with_flight(id, now, |_, flight| {
            for line in flight.lines.iter_mut().filter(|line| line.is_waiting()) {
                line.standing =
                    Standing::Failed { maybe_ran: matches!(line.standing, Standing::Sent) };
            }
        });
    }

    /// Takes a flight as far as what is known allows. Doing it twice changes nothing.
    pub(super) fn advance(&mut self, id: RequestId, flight: &mut Flight, now: Now) {
        let policy = Rc::clone(&self.policy);
        if flight.stage == Stage::Deciding {
            if flight.enforced().any(Line::is_waiting) {
                return;
            }
            self.conclude(&policy, flight, now);
        }
        let (stage, owner, is_turned_away) = (flight.stage, flight.owner, flight.is_turned_away());
        for (line, rule) in with_rules(&policy, flight) {
            match line.standing {
                Standing::Unsent | Standing::Failed { .. } if is_turned_away => {
                    line.standing = Standing::Moot
                }
                Standing::Failed { .. } => self.decide_alone(line, rule, Some(owner), now),
                _ => {}
            }
            self.count(line, stage);
        }
        self.reconcile(&policy, flight, now);
        self.set_alarm(id, &policy, flight, now);
    }

    fn conclude(&mut self, policy: &Policy, flight: &mut Flight, now: Now) {
        let is_undecided =
            |line: &Line| !line.shadow && matches!(line.standing, Standing::Failed { .. });
        let undecided = flight.lines.iter().filter(|line| is_undecided(line)).count();
        // Each counter is swapped by itself, so several are all looked at before any is charged.
        // If another worker then gets to one first, the refusal refunds the rest.
        if undecided > 1 || (undecided == 1 && flight.enforced().any(Line::refuses)) {
            let before: Vec<Standing> = flight.lines.iter().map(|line| line.standing).collect();
            for (line, rule) in with_rules(policy, flight).filter(|(line, _)| is_undecided(line)) {
                self.decide_alone(line, rule, None, now);
            }
            if !flight.enforced().any(Line::refuses) {
                flight
                    .lines
                    .iter_mut()
                    .zip(before)
                    .for_each(|(line, standing)| line.standing = standing);
            }
        }
        let owner = flight.owner;
        for (line, rule) in with_rules(policy, flight).filter(|(line, _)| is_undecided(line)) {
            self.decide_alone(line, rule, Some(owner), now);
        }

        let turn = flight.enforced().filter_map(Line::decision).map(|decision| decision.turn).max();
        flight.stage = match turn {
            _ if flight.enforced().any(Line::refuses) => Stage::Refused,
            Some(until) if until > now.steady => Stage::Held { until },
            _ => Stage::Admitted,
        };
    }

    /// Decides a line without Redis. With no owner, it takes nothing.
    fn decide_alone(&mut self, line: &mut Line, rule: &Rule, owner: Option<i64>, now: Now) {
        let (by, liability) = match (self.policy.store, rule.on_redis_error, line.standing) {
            (Store::Local, ..) => (Decider::Local, Liability::None),
            (_, OnRedisError::Allow, _) => return line.decide(true, Decider::Fallback, None),
            (_, OnRedisError::Deny, _) => return line.decide(false, Decider::Fallback, None),
            // A slot reaches Redis by being renewed there.
            _ if rule.algorithm.leases() => (Decider::Fallback, Liability::None),
            (.., Standing::Failed { maybe_ran: true }) => (Decider::Fallback, Liability::Doubted),
            _ => (Decider::Fallback, Liability::Owed),
        };
        let weight = self.weight(rule);
        let account = Account { rule, counter: &line.claim.counter, weight, liability };
        let answer = self.cache.decide(account, line.claim.cost, owner, now);
        if let (true, Some(owner)) = (answer.fits, owner) {
            let receipt = if rule.algorithm.leases() { owner } else { answer.receipt };
            line.in_cache = Some(CacheHold { receipt, weight, liability });
            if liability != Liability::None {
                self.repayment.request_sweep();
            }
        }
        let (fits, reading, turn) = (answer.fits, Some(answer.reading), now.steady + answer.turn);
        line.standing = Standing::Decided(Decision { fits, by, reading, turn });
    }

    /// How many proxies share the rule's limit evenly when each counts alone.
    pub(super) fn weight(&self, rule: &Rule) -> i64 {
        match self.policy.store {
            Store::Redis if rule.shares_evenly => {
                self.policy.local.replicas.unwrap_or(self.health.replicas())
            }
            _ => 1,
        }
    }

    fn count(&mut self, line: &mut Line, stage: Stage) {
        let Some(decision) = line.decision().filter(|_| !line.is_counted) else { return };
        line.is_counted = true;
        let result = match (stage, decision.fits, line.shadow) {
            (Stage::Admitted | Stage::Held { .. }, true, _) => Some(RuleCount::Allowed),
            (Stage::Admitted | Stage::Held { .. }, false, _) => Some(RuleCount::WouldRefuse),
            (Stage::Refused, false, false) => Some(RuleCount::Refused),
            _ => None,
        };
        let locally = (decision.by == Decider::Fallback).then_some(RuleCount::DecidedLocally);
        for count in result.into_iter().chain(locally) {
            self.signals.count(Metric::Rule(line.rule(), count), 1);
        }
    }
}

pub(super) fn with_rules<'a>(
    policy: &'a Policy,
    flight: &'a mut Flight,
) -> impl Iterator<Item = (&'a mut Line, &'a Rule)> {
    flight
        .lines
        .iter_mut()
        .filter_map(|line| policy.rules.get(line.rule()).map(|rule| (line, rule)))
}
