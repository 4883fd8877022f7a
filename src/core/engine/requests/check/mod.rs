//! A request's dealings with one counter.

mod alone;
mod renewal;

use super::Context;
use super::bill::Bill;
use super::charge::{Charge, Corrections, Place, Step};
use crate::cache::{DebtKind, Shared, Usage, ahead, debt};
use crate::engine::event::Event;
use crate::engine::job::{Job, Purpose};
use crate::engine::verdict::{Decider, Settlement};
use crate::limit::{Algorithm, Balance, Op, Owner, Quota, Reading, Tally, Units};
use crate::policy::{Rule, Store};
use crate::redis::call::Status;
use crate::redis::{CounterState, Failure};
use crate::request::{Claim, Counter, Payment};
use crate::time::{Monotonic, Span};

pub(super) struct Check {
    pub claim: Claim,
    pub progress: Progress,
    charge: Charge,
    asked_at: Monotonic,
    /// What it costs in the end, once that is known.
    pub final_cost: Option<Units>,
    /// What the response's status calls for, once the check has been decided.
    follow_up: Option<Op>,
    /// Whether the metrics have counted its decision.
    pub is_counted: bool,
    /// If so, a refund in the cache would cancel some other request's units.
    pub is_missed_by_cache: bool,
    pub renew_at: Option<Monotonic>,
    /// What a look found.
    pub balance: Option<Box<Balance>>,
    /// For a check that moves an account's books in Redis.
    bill: Option<Box<Bill>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Progress {
    Waiting,
    /// Redis gave no decision, and `onRedisError` is yet to be applied.
    Unanswered {
        maybe_ran: bool,
    },
    Decided(Decision),
    /// The request was refused or abandoned without it.
    Skipped,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Decision {
    pub fits: bool,
    pub by: Decider,
    /// `None` if nothing was counted.
    pub reading: Option<Reading>,
    /// When the request may go on.
    pub turn: Monotonic,
    /// `None` unless its counter decided it, as opposed to a ban, the policy or `onRedisError`.
    pub usage: Option<Usage>,
}

impl Check {
    pub fn new(claim: Claim, cx: &Context<impl Shared>) -> Self {
        let is_billed = claim.counter.is_account()
            && claim.is_payable()
            && cx.uses_redis
            && claim.counter.rule.store == Store::Redis;
        Self {
            bill: is_billed.then(Box::default),
            final_cost: (!claim.is_payable()).then_some(Units::ZERO),
            progress: Progress::Waiting,
            charge: Charge::default(),
            asked_at: cx.now.monotonic,
            follow_up: None,
            is_counted: claim.payment == Payment::Looks,
            is_missed_by_cache: false,
            renew_at: None,
            balance: None,
            claim,
        }
    }

    pub fn rule(&self) -> &Rule {
        &self.claim.counter.rule
    }

    pub fn uses_redis(&self, cx: &Context<impl Shared>) -> bool {
        cx.uses_redis && self.rule().store == Store::Redis
    }

    pub fn reaches_redis(&self, cx: &Context<impl Shared>) -> bool {
        self.uses_redis(cx) && (cx.reaches)(&self.claim.counter)
    }

    /// Whether the books have it even if it does not fit, because a pause lets it pass.
    pub fn is_billed_in_pause(&self) -> bool {
        self.bill.is_some() && self.claim.counter.is_paused && !self.rule().shadow
    }

    /// Brings the books to what the request has been served. It must have its verdict.
    pub fn post(&mut self, is_ended: bool, cx: &mut Context<impl Shared>) {
        if let Some(bill) = &mut self.bill {
            bill.post(&self.claim, self.final_cost, is_ended, self.charge.hold.is_some(), cx);
            if let Some(item) =
                self.claim.line_item.take_if(|_| is_ended || self.final_cost.is_some())
            {
                bill.itemize(&self.claim.counter, &item, cx);
            }
        }
    }

    pub fn is_shadow(&self) -> bool {
        self.claim.counter.is_shadow()
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.progress, Progress::Waiting)
    }

    pub fn is_unanswered(&self) -> bool {
        matches!(self.progress, Progress::Unanswered { .. })
    }

    fn is_undecided(&self) -> bool {
        self.is_waiting() || self.is_unanswered()
    }

    pub fn awaits_redis(&self) -> bool {
        self.charge.awaits_redis()
    }

    /// Whether nothing would follow from its request's end.
    pub fn is_complete(&self) -> bool {
        match self.charge.place {
            Place::Settled => true,
            Place::Asking | Place::Closing => false,
            Place::InCache { .. } if self.charge.is_deferred() => false,
            _ => !self.rule().refunds() && self.claim.line_item.is_none(),
        }
    }

    pub fn decision(&self) -> Option<&Decision> {
        match &self.progress {
            Progress::Decided(decision) => Some(decision),
            _ => None,
        }
    }

    pub fn refuses(&self) -> bool {
        self.decision().is_some_and(|decision| !decision.fits)
    }

    pub fn usage(&self) -> Option<Usage> {
        self.decision()?.usage
    }

    /// For a decision that involves no waiting for a turn.
    pub fn decide(&mut self, fits: bool, by: Decider, reading: Option<Reading>) {
        self.progress = Progress::Decided(Decision {
            fits,
            by,
            reading,
            turn: Monotonic::LONG_AGO,
            usage: None,
        });
    }

    pub fn step(&mut self, step: Step, cx: &mut Context<impl Shared>) {
        let corrections = self.charge.apply(&step);
        if let Step::CountedLocally { maybe_in_redis: true, .. }
        | Step::LeftBehind { maybe_in_redis: true, .. } = step
        {
            let Claim { counter, cost, .. } = &self.claim;
            debt::note_unconfirmed(&cx.cache.table, counter, *cost, self.asked_at, cx.now);
        }
        if corrections != Corrections::default() {
            self.correct(corrections, cx);
        }
    }

    /// Brings whoever has counted the deposit to the final cost.
    fn correct(
        &self,
        Corrections { cache, redis, debt }: Corrections,
        cx: &mut Context<impl Shared>,
    ) {
        let (counter, deposit, hold) = (&self.claim.counter, self.claim.cost, self.charge.hold);
        let cost = self.final_cost.unwrap_or(deposit);
        let cost = if cost > deposit && self.has_outlasted_quota(cx) { deposit } else { cost };
        let settle = |hold| cx.cache.settle(counter, hold, (deposit, cost), cx.now);
        let of_repaid_debt = hold.filter(|_| cache).and_then(settle);
        let granted = redis.filter(|_| !counter.is_account());
        let of_grant = granted.and_then(|it| Op::correction(deposit, cost, &counter.quota, it));
        if let Some(op) = of_grant.or(of_repaid_debt) {
            let cache_knows = hold.is_some() || (self.is_missed_by_cache && cost < deposit);
            cx.out.emit(Event::Submit(Job::adjustment(counter, op, cache_knows, cx.now)));
        }
        let Some((hold, debt_kind)) = hold.zip(debt) else { return };
        let lapsed = if hold.origin.has_lapsed(cx.now) { deposit } else { Units::ZERO };
        if cost > lapsed {
            let is_unconfirmed = debt_kind == DebtKind::Unconfirmed;
            let unconfirmed = if is_unconfirmed { cost.min(deposit) - lapsed } else { Units::ZERO };
            debt::assume(&cx.cache.table, counter, hold, cost - lapsed, unconfirmed, cx.now);
            cx.out.emit(Event::Indebted(counter.clone()));
        }
    }

    /// Whether the window that admitted it is a quota's, and is over. Its cost must not spend the next.
    fn has_outlasted_quota(&self, cx: &Context<impl Shared>) -> bool {
        let Counter { window, .. } = &*self.claim.counter;
        let reading = self.decision().and_then(|decision| decision.reading);
        window.algorithm == Algorithm::FixedWindow
            && window.is_long()
            && reading.is_some_and(|it| self.asked_at + Span(it.reset) <= cx.now.monotonic)
    }

    pub fn ask(&mut self, op: Op, purpose: Purpose, cx: &mut Context<impl Shared>) {
        self.asked_at = cx.now.monotonic;
        self.step(Step::Asked, cx);
        let mut job = Job::new(&self.claim.counter, op, purpose);
        if let Some(bill) = self.bill.as_mut().filter(|_| op != Op::Look) {
            bill.attach(&mut job, cx);
        }
        cx.out.emit(Event::Submit(job));
    }

    /// What decides it in Redis.
    pub fn deciding_op(&self, owner: Owner) -> Op {
        let Claim { counter, cost, payment, .. } = &self.claim;
        match payment {
            Payment::Made => {
                Op::Charge { units: *cost, ceiling: Units::MAX, life: counter.period() }
            }
            Payment::Due | Payment::Excessive => Op::Take { cost: *cost, owner },
            Payment::Free | Payment::Looks => Op::Look,
        }
    }

    /// For a sharer, `shared` is what was free of the counter that it shares.
    pub fn on_completed(
        &mut self,
        state: &CounterState,
        owner: Owner,
        shared: Option<Units>,
        cx: &mut Context<impl Shared>,
    ) {
        let (CounterState { status, tally, .. }, cost) = (state, self.claim.cost);
        if self.claim.payment == Payment::Looks {
            self.step(Step::NotGranted { maybe_ran: false }, cx);
            return self.report(state.quota, Some(tally), Decider::Redis);
        }
        if let Some(bill) = &mut self.bill {
            bill.end_take(Some(*status == Status::Done), cx);
        }
        let receipt = if self.rule().algorithm().leases() { owner.into() } else { tally.receipt() };
        let step = if *status == Status::Done {
            Step::Granted(receipt)
        } else {
            Step::NotGranted { maybe_ran: false }
        };
        self.step(step, cx);
        if self.is_undecided() {
            self.claim.set_quota(state.quota);
            if state.quota.is_unlimited() && state.ban.is_none() {
                return self.exempt(Decider::Redis);
            }
            let (fits, turn) = (
                matches!(status, Status::Done | Status::Unused),
                cx.now.monotonic + tally.until_turn(cost),
            );
            let (needs, taken) = (
                self.claim.counter.needs(cost),
                if *status == Status::Done { cost } else { Units::ZERO },
            );
            let reading = match shared.and_then(|free| tally.with_fair_share(free - taken)) {
                Some(share) => share.reading(needs.min(Units(share.capacity()))),
                None => state.reading(needs),
            };
            let usage = Usage { used: Units(tally.used()) - taken, free: tally.free() + taken };
            let usage = (state.ban.is_none() && state.quota.counts()).then_some(usage);
            let (by, reading) = (Decider::Redis, Some(reading));
            self.progress = Progress::Decided(Decision { fits, by, reading, turn, usage });
        }
    }

    pub fn on_overdue(&mut self, cx: &mut Context<impl Shared>) {
        if let Some(bill) = &mut self.bill {
            bill.end_take(None, cx);
        }
        if self.is_waiting() {
            self.progress = Progress::Unanswered { maybe_ran: true };
        }
    }

    pub fn on_failed(
        &mut self,
        job: &Job,
        Failure { maybe_ran, .. }: Failure,
        cx: &mut Context<impl Shared>,
    ) {
        let was_sent = job.statement.as_ref().is_some_and(|it| it.writes_when_sent.is_some());
        if let Some(bill) = self.bill.as_mut().filter(|_| was_sent) {
            bill.end_take(None, cx);
        }
        // Releasing a permit that was never granted does no harm.
        let step = match job.op {
            op if let Some(units) = op.admitted().filter(|_| job.awaited_by().is_none())
                && let Some(hold) =
                    ahead::abandon(&cx.cache.table, &self.claim.counter, units, cx.now) =>
            {
                Step::LeftBehind { hold, maybe_in_redis: maybe_ran }
            }
            Op::Renew { owner, .. } => Step::Granted(owner.into()),
            Op::Take { owner, .. } if maybe_ran && job.algorithm().leases() => {
                // Or its release would free another request's permit in the cache.
                self.is_missed_by_cache = true;
                Step::Granted(owner.into())
            }
            _ => Step::NotGranted { maybe_ran },
        };
        self.step(step, cx);
        if self.is_undecided() {
            self.progress = Progress::Unanswered { maybe_ran };
        }
    }

    /// Answers a look, which never refuses.
    fn report(&mut self, quota: Quota, tally: Option<&Tally>, by: Decider) {
        if self.is_undecided() {
            self.claim.set_quota(quota);
            self.balance = Some(Box::new(tally.map(Tally::as_balance).unwrap_or_default()));
            self.decide(true, by, None);
        }
    }

    /// For a client that turns out to have no limit, and so is charged nothing but in the books.
    fn exempt(&mut self, by: Decider) {
        self.decide(true, by, None);
        if self.bill.is_none() {
            self.final_cost = Some(Units::ZERO);
        }
    }

    pub fn settle(&mut self, settlement: Settlement) {
        let (cost, follow_up) = match settlement {
            _ if self.claim.counter.quota.is_unlimited() && self.bill.is_none() => return,
            Settlement::SoFar(used) => {
                return self.bill.iter_mut().for_each(|bill| bill.used_so_far = used);
            }
            Settlement::Cost(cost) => (Some(cost), None),
            Settlement::Unreached => {
                let is_dear =
                    self.claim.response_cost.is_some() || self.claim.counter.window.is_long();
                (is_dear.then_some(Units::ZERO), None)
            }
            Settlement::Reset => (Some(Units::ZERO), Some(Op::Reset)),
            Settlement::Confirmed => {
                let confirms = self.rule().counts_confirmations()
                    && self.claim.cost > Units::ZERO
                    && !self.claim.is_closed()
                    && !self.claim.counter.quota.is_unlimited()
                    && !self.claim.counter.is_paused
                    && self.final_cost != Some(Units::ZERO);
                (
                    self.claim.response_cost.is_none().then_some(self.claim.cost),
                    confirms.then_some(Op::Confirm { units: self.claim.cost }),
                )
            }
        };
        (self.final_cost, self.follow_up) =
            (self.final_cost.or(cost), self.follow_up.or(follow_up));
    }

    pub fn follow_response(&mut self, cx: &mut Context<impl Shared>) {
        match self.follow_up.take().filter(|op| *op == Op::Reset || !self.refuses()) {
            Some(op) if self.uses_redis(cx) => {
                cx.out.emit(Event::Submit(Job::adjustment(&self.claim.counter, op, false, cx.now)))
            }
            Some(op) => {
                cx.cache.adjust(&self.claim.counter, op, cx.now);
            }
            None => {}
        }
    }
}
