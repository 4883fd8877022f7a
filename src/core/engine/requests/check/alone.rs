//! Decides a check without Redis: under `store: local`, in an outage, or ahead of it within a `tolerance`.

use super::{Check, Decision, Progress};
use crate::cache::{DebtKind, Shared, Terms, Weight, ahead, bans, client_limits, traffic};
use crate::engine::event::Event;
use crate::engine::job::{CheckId, Job, Purpose};
use crate::engine::requests::Context;
use crate::engine::requests::charge::Step;
use crate::engine::verdict::Decider;
use crate::limit::{Op, Owner, Quota, Reading, Units};
use crate::policy::{LocalShare, OnRedisError};
use crate::request::{Claim, Counter, Payment};
use crate::time::Span;

/// Units that went ahead are forgotten after this and ten timeouts, when no call for them can still be out.
const AHEAD_PATIENCE: Span = Span::seconds(10);

impl Check {
    /// Decides it without Redis. Unless it `takes`, it only looks.
    pub fn decide_alone(
        &mut self,
        takes: bool,
        owner: Owner,
        shared: Option<Units>,
        cx: &mut Context<impl Shared>,
    ) {
        let maybe_ran = matches!(self.progress, Progress::Unanswered { maybe_ran: true });
        let by = if self.uses_redis(cx) { Decider::Fallback } else { Decider::Local };
        let quota = client_limits::quota(&cx.cache.table, &self.claim.counter, cx.now);
        self.claim.set_quota(quota);
        if self.claim.payment == Payment::Looks {
            return self.report(quota, cx.cache.look(&self.claim.counter, cx.now).as_ref(), by);
        }
        if let Some(left) = bans::left(&cx.cache.table, &self.claim.counter, cx.now) {
            let terms = Terms { weight: self.weight(owner, cx), debt_kind: DebtKind::None };
            let Claim { counter, cost, .. } = &self.claim;
            let own = Reading::without_counter(&quota)
                .unwrap_or_else(|| cx.cache.decide(counter, *cost, terms, false, cx.now).reading);
            return self.decide(false, by, Some(own.banned(left)));
        } else if quota.is_unlimited() {
            return self.exempt(by);
        } else if quota.is_closed() {
            self.decide(false, by, Some(Reading::CLOSED));
            return self.ban(true, cx);
        }
        let rule = self.rule();
        let debt_kind = match rule.on_redis_error {
            _ if !self.uses_redis(cx) => DebtKind::None,
            OnRedisError::Allow => return self.decide(true, by, None),
            OnRedisError::Deny => return self.decide(false, by, None),
            // A permit reaches Redis by being renewed there, and an account's units in their total.
            _ if rule.algorithm().leases() || self.claim.counter.is_account() => DebtKind::None,
            // What Redis is owed depends on the response, or on the answer that is yet to come.
            _ if rule.refunds() || self.awaits_redis() => DebtKind::Deferred,
            _ if maybe_ran => DebtKind::Unconfirmed,
            _ => DebtKind::Owed,
        };
        let terms = Terms { weight: self.weight(owner, cx), debt_kind };
        let mut answer = cx.cache.decide_share(
            &self.claim.counter,
            self.claim.cost,
            shared,
            terms,
            takes,
            cx.now,
        );
        answer.fits |= matches!(self.claim.payment, Payment::Made | Payment::Free);
        if let Some(hold) = answer.hold {
            self.step(Step::CountedLocally { hold, maybe_in_redis: maybe_ran }, cx);
            if matches!(debt_kind, DebtKind::Owed | DebtKind::Unconfirmed) {
                cx.out.emit(Event::Indebted(self.claim.counter.clone()));
            }
        }
        let turn = cx.now.monotonic + answer.turn;
        self.progress = Progress::Decided(Decision {
            fits: answer.fits,
            by,
            reading: Some(answer.reading),
            turn,
            usage: Some(answer.usage),
        });
        if !answer.fits {
            // What broke only this proxy's share of the limit is no reason for all to ban it.
            self.ban(terms.weight.is_one(), cx);
        }
    }

    /// Follows a refusal that Redis had no part in.
    pub fn ban(&mut self, tells_redis: bool, cx: &mut Context<impl Shared>) {
        let counter = &self.claim.counter;
        let is_due = counter.bans_on_refusal() && self.claim.cost > Units::ZERO;
        let Some(span) = is_due.then(|| bans::begin(&cx.cache.table, counter, cx.now)).flatten()
        else {
            return;
        };
        if self.uses_redis(cx) && tells_redis {
            cx.out.emit(Event::Submit(Job::ban(counter, span, cx.now)));
        }
        if let Progress::Decided(decision) = &mut self.progress {
            decision.reading = decision.reading.map(|reading| reading.banned(span));
        }
    }

    pub(super) fn weight(&self, owner: Owner, cx: &Context<impl Shared>) -> Weight {
        match self.rule().local_share {
            _ if !self.uses_redis(cx) => Weight::ONE,
            LocalShare::Full => Weight::ONE,
            LocalShare::Even => Weight::even(cx.replicas),
            LocalShare::Observed => Weight::of_share(
                traffic::share(&cx.cache.table, &self.claim.counter, cx.replicas, cx.now),
                owner.0,
            ),
        }
    }

    /// Takes its cost out of the rule's `tolerance`, if that has room. Also gives the client's quota.
    pub fn try_ahead(&self, cx: &Context<impl Shared>) -> Option<(ahead::Admission, Quota)> {
        let (table, Claim { counter, cost, .. }) = (&cx.cache.table, &self.claim);
        let quota = client_limits::quota(table, counter, cx.now);
        let tolerance = counter.rule.tolerance?;
        (quota.limit > 0 && bans::left(table, counter, cx.now).is_none()).then_some(())?;
        let part = Units(tolerance.part(quota.capacity, cx.replicas));
        let (counter, patience) =
            (Counter { quota, ..Counter::clone(counter) }, AHEAD_PATIENCE + cx.timeout * 10);
        Some((ahead::extend(table, &counter, *cost, part, patience, cx.now)?, quota))
    }

    pub fn withdraw_ahead(&self, cx: &Context<impl Shared>) {
        ahead::shorten(&cx.cache.table, &self.claim.counter, self.claim.cost, cx.now);
    }

    pub fn go_ahead(
        &mut self,
        id: CheckId,
        (ahead::Admission { reading, receipt, is_urgent }, quota): (ahead::Admission, Quota),
        cx: &mut Context<impl Shared>,
    ) {
        let op = Op::excess(self.claim.cost, &quota, receipt);
        self.ask(op, Purpose::CatchUp { check: id, is_urgent }, cx);
        self.decide(true, Decider::Ahead, quota.counts().then_some(reading));
        self.claim.set_quota(quota);
    }
}
