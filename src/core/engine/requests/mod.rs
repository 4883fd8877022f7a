//! The requests that some rule applies to: their checks, their verdicts and their alarms.

mod bill;
mod charge;
mod check;
mod request;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::charge::Step;
use self::check::{Check, Progress};
use self::request::{Known, Request, Stage};
use super::event::Output;
use super::job::{AttemptId, CheckId, Job, Purpose, RequestId};
use super::ledger::{LineItems, Totals};
use super::verdict::{Attempt, Decider, LocalAnswer, QuotaUsage, Settlement, Verdict};
use crate::cache::{BurstCache, Shared};
use crate::limit::{Owner, Reading, Units};
use crate::policy::{OnRedisError, RuleId};
use crate::redis::{CounterState, Failure};
use crate::request::{Claim, Counter, Payment};
use crate::sort;
use crate::time::{Monotonic, Now, Span};

/// What a request needs to know of the world, and where its events go.
pub(super) struct Context<'a, S> {
    pub cache: &'a BurstCache<S>,
    pub totals: &'a mut Totals,
    pub line_items: &'a mut LineItems,
    pub uses_redis: bool,
    /// Whether Redis can be asked about a counter, which depends on its shard.
    pub reaches: &'a dyn Fn(&Counter) -> bool,
    pub replicas: i64,
    /// Whether all the proxies divide by that number, as a `tolerance` needs.
    pub knows_replicas: bool,
    pub timeout: Span,
    pub now: Now,
    pub out: &'a mut Output,
}

pub(super) struct Requests {
    open: FxHashMap<AttemptId, Request>,
    alarms: BTreeSet<(Monotonic, AttemptId)>,
    /// The requests that have a verdict for the host.
    ready: VecDeque<AttemptId>,
    next_owner: Owner,
}

impl Requests {
    pub fn new(first_owner: Owner) -> Self {
        Self {
            open: FxHashMap::default(),
            alarms: BTreeSet::new(),
            ready: VecDeque::new(),
            next_owner: first_owner,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_verdicts(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_alarm(&self) -> Option<Monotonic> {
        self.alarms.first().map(|(due, _)| *due)
    }

    pub fn is_waiting(&self, id: CheckId) -> bool {
        self.open
            .get(&id.request)
            .and_then(|request| request.checks.get(id.place))
            .is_some_and(Check::is_waiting)
    }

    /// Gives the verdict if it is known at once. `has_room` is false if too many are waiting for Redis.
    pub fn begin(
        &mut self,
        id: AttemptId,
        claims: Vec<Claim>,
        answers: Vec<LocalAnswer>,
        has_room: bool,
        cx: &mut Context<impl Shared>,
    ) -> Option<Verdict> {
        let owner = self.next_owner;
        self.next_owner = owner.next();
        let mut request = Request {
            may_wait: id > RequestId::MAX.into() || claims.iter().any(Claim::may_wait),
            checks: claims.into_iter().map(|claim| Check::new(claim, cx)).collect(),
            owner,
            stage: Stage::Deciding,
            is_ended: false,
        };
        for check in request.checks.iter_mut().filter(|check| check.claim.is_closed()) {
            check.decide(false, Decider::Policy, Some(Reading::CLOSED));
            check.ban(true, cx);
        }
        for LocalAnswer { place, by, reading, quota, granted } in answers {
            if let Some(check) = request.checks.get_mut(place) {
                check.claim.set_quota(quota);
                check.decide(granted.is_some(), by, Some(reading));
                granted.into_iter().for_each(|receipt| check.step(Step::Granted(receipt), cx));
            }
        }
        if cx.uses_redis {
            request.decide_local_rules(cx);
        }
        let is_refused = request.enforced().any(Check::refuses);
        // A request that must wait for one rule has the others decided exactly too.
        let is_tolerant = |check: &Check| {
            !check.is_waiting()
                || (check.rule().tolerance.is_some()
                    && !matches!(check.claim.payment, Payment::Free | Payment::Looks)
                    && check.reaches_redis(cx))
        };
        if !is_refused && has_room && cx.knows_replicas && request.enforced().all(is_tolerant) {
            request.go_ahead(id, cx);
        }
        for (place, check) in
            request.checks.iter_mut().enumerate().filter(|(_, check)| check.is_waiting())
        {
            match (check.reaches_redis(cx), has_room) {
                _ if is_refused => check.progress = Progress::Skipped,
                (false, _) => check.progress = Progress::Unanswered { maybe_ran: false },
                (true, true) => check.ask(
                    check.deciding_op(owner),
                    Purpose::Decide(CheckId { request: id, place }),
                    cx,
                ),
                (true, false) if check.claim.payment == Payment::Looks => {
                    check.progress = Progress::Unanswered { maybe_ran: false }
                }
                (true, false) if check.is_shadow() => check.progress = Progress::Skipped,
                // The burst cache must not decide these, or a flood would widen the limit.
                (true, false) => check.decide(
                    check.rule().on_redis_error == OnRedisError::Allow
                        || check.claim.counter.quota.is_unlimited(),
                    Decider::Overloaded,
                    None,
                ),
            }
        }
        request.advance(id, cx);
        self.alarms.extend(request.alarm().map(|due| (due, id)));
        let verdict = request.verdict();
        self.open.insert(id, request);
        verdict
    }

    /// The burst cache has not counted what Redis granted this check.
    pub fn on_cache_missed(&mut self, id: CheckId) {
        if let Some(check) =
            self.open.get_mut(&id.request).and_then(|it| it.checks.get_mut(id.place))
        {
            check.is_missed_by_cache = true;
        }
    }

    pub fn on_completed(
        &mut self,
        id: CheckId,
        state: &CounterState,
        cx: &mut Context<impl Shared>,
    ) {
        self.update(id.request, cx, |request, cx| request.on_completed(id.place, state, cx));
    }

    pub fn on_failed(
        &mut self,
        id: CheckId,
        job: &Job,
        failure: Failure,
        cx: &mut Context<impl Shared>,
    ) {
        self.update_check(id, cx, |check, cx| check.on_failed(job, failure, cx));
    }

    pub fn on_overdue(&mut self, id: CheckId, cx: &mut Context<impl Shared>) {
        self.update_check(id, cx, |check, cx| check.on_overdue(cx));
    }

    pub fn on_redis_up(&mut self, cx: &mut Context<impl Shared>) {
        for id in self.ids() {
            self.update(id, cx, |request, cx| {
                for (place, check) in request.checks.iter_mut().enumerate() {
                    check.reassert(CheckId { request: id, place }, request.owner, cx);
                }
            });
        }
    }

    /// Under a pause a request is served before Redis answers, and this worker may be gone by then.
    pub fn bill_what_has_passed(&mut self, cx: &mut Context<impl Shared>) {
        for id in self.ids() {
            self.update(id, cx, |request, cx| {
                let has_passed = request.stage == Stage::Admitted;
                let checks = request.checks.iter_mut();
                checks
                    .filter(|it| has_passed && it.is_waiting() && it.is_billed_in_pause())
                    .for_each(|it| it.on_overdue(cx));
            });
        }
    }

    fn ids(&self) -> Vec<AttemptId> {
        let mut ids: Vec<AttemptId> = self.open.keys().copied().collect();
        sort::ascending(&mut ids);
        ids
    }

    pub fn on_tick(&mut self, cx: &mut Context<impl Shared>) {
        let now = cx.now.monotonic;
        while let Some(&(due, id)) = self.alarms.first().filter(|(due, _)| *due <= now) {
            self.alarms.remove(&(due, id));
            self.update(id, cx, |request, cx| {
                if matches!(request.stage, Stage::Held { until } if until <= now) {
                    request.stage = Stage::Admitted;
                }
                for (place, check) in request.checks.iter_mut().enumerate() {
                    if check.renew_at.is_some_and(|due| due <= now) {
                        check.renew(CheckId { request: id, place }, request.owner, cx);
                    }
                }
            });
        }
    }

    pub fn settle(
        &mut self,
        id: AttemptId,
        rule: RuleId,
        settlement: Settlement,
        cx: &mut Context<impl Shared>,
    ) {
        self.update(id, cx, |request, _| {
            request
                .checks
                .iter_mut()
                .filter(|check| check.rule().id == rule)
                .for_each(|check| check.settle(settlement));
        });
    }

    pub fn refund(&mut self, id: AttemptId, cx: &mut Context<impl Shared>) {
        self.update(id, cx, |request, _| {
            request.checks.iter_mut().for_each(|check| check.settle(Settlement::Cost(Units::ZERO)))
        });
    }

    pub fn end(&mut self, id: AttemptId, cx: &mut Context<impl Shared>) {
        self.update(id, cx, |request, _| request.end());
    }

    /// What its looks have found.
    pub fn quota_report(&self, id: AttemptId) -> Vec<QuotaUsage> {
        let checks = self.open.get(&id).into_iter().flat_map(|request| &request.checks);
        let lines = checks.filter(|it| it.claim.payment == Payment::Looks).filter_map(|check| {
            Some(QuotaUsage {
                counter: check.claim.counter.clone(),
                balance: **check.balance.as_ref()?,
                is_estimate: check.decision()?.by == Decider::Fallback,
            })
        });
        lines.collect()
    }

    pub fn is_blocked(&self, id: AttemptId) -> bool {
        self.open.get(&id).is_some_and(|request| request.stage == Stage::Blocked)
    }

    /// What became of an attempt that could wait for a permit, and has been decided.
    pub fn attempt(&self, id: AttemptId) -> Option<Attempt> {
        let request = self.open.get(&id).filter(|it| it.may_wait && !it.is_ended)?;
        let blocker = request.blocker().filter(|_| request.stage == Stage::Blocked);
        let checks = request.checks.iter();
        Some(Attempt {
            claims: checks.map(|check| (check.claim.clone(), check.usage())).collect(),
            is_admitted: matches!(request.stage, Stage::Admitted | Stage::Held { .. }),
            blocked: blocker
                .and_then(|check| Some((Rc::clone(&check.claim.counter), request.judge()?))),
        })
    }

    /// For a verdict that [`Self::begin`] gave when the host was not there to take it.
    pub fn announce(&mut self, id: AttemptId) {
        self.ready.push_back(id);
    }

    /// Ends a request if that leaves nothing to do.
    pub fn try_forget(&mut self, id: AttemptId) -> bool {
        let is_plain = |request: &Request| {
            request.news() != Known::None && request.checks.iter().all(Check::is_complete)
        };
        self.open.get(&id).is_some_and(is_plain) && self.open.remove(&id).is_some()
    }

    pub fn poll_verdict(&mut self) -> Option<(AttemptId, Verdict)> {
        std::iter::from_fn(|| self.ready.pop_front()).find_map(|id| {
            Some((id, self.open.get(&id).filter(|request| !request.is_ended)?.verdict()?))
        })
    }

    pub fn shrink(&mut self) {
        self.open.shrink_to_fit();
        self.ready.shrink_to_fit();
    }

    fn update_check<S: Shared>(
        &mut self,
        id: CheckId,
        cx: &mut Context<S>,
        change: impl FnOnce(&mut Check, &mut Context<S>),
    ) {
        self.update(id.request, cx, |request, cx| {
            request.checks.get_mut(id.place).map(|check| change(check, cx)).unwrap_or_default()
        });
    }

    /// Every change to a request goes through here, and is followed by whatever it makes possible.
    fn update<S: Shared>(
        &mut self,
        id: AttemptId,
        cx: &mut Context<S>,
        change: impl FnOnce(&mut Request, &mut Context<S>),
    ) {
        let Some(request) = self.open.get_mut(&id) else { return };
        let (news, alarm) = (request.news(), request.alarm());
        change(request, cx);
        request.advance(id, cx);
        if request.news() != news && !request.is_ended {
            self.ready.push_back(id);
        }
        alarm.map(|due| self.alarms.remove(&(due, id)));
        self.alarms.extend(request.alarm().map(|due| (due, id)));
        if request.is_finished() {
            self.open.remove(&id);
        }
    }
}
