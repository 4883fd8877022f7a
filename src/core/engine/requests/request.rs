//! One request, from its arrival until it has ended and Redis has answered everything about it.

use std::cmp::Reverse;
use std::rc::Rc;

use smallvec::SmallVec;

use super::Context;
use super::charge::Step;
use super::check::{Check, Progress};
use crate::cache::Shared;
use crate::engine::event::Event;
use crate::engine::job::{AttemptId, CheckId};
use crate::engine::signal::{Metric, RuleCount};
use crate::engine::verdict::{Allowance, Decider, Outcome, Verdict};
use crate::limit::{Owner, Quota, Units, Wait};
use crate::redis::CounterState;
use crate::sort;
use crate::time::Monotonic;

pub(super) struct Request {
    pub checks: Vec<Check>,
    /// Owns the request's permits.
    pub owner: Owner,
    pub stage: Stage,
    pub is_ended: bool,
    /// Whether it has waited for a permit, or one of its rules would let it.
    pub may_wait: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Deciding,
    /// Admitted, and waiting for its turn.
    Held {
        until: Monotonic,
    },
    Admitted,
    Refused,
    /// Refused only by rules that let it wait for a permit. It holds nothing, and another attempt may follow.
    Blocked,
    /// The client left before there was a verdict.
    Abandoned,
}

/// How much there is for the host to learn of a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    None,
    /// A shadow rule has yet to be decided.
    Verdict,
    Everything,
}

impl Request {
    pub fn enforced(&self) -> impl DoubleEndedIterator<Item = &Check> + Clone {
        self.checks.iter().filter(|check| !check.is_shadow())
    }

    pub fn news(&self) -> Known {
        match self.stage {
            Stage::Deciding | Stage::Held { .. } | Stage::Blocked | Stage::Abandoned => Known::None,
            _ if self.checks.iter().any(Check::is_waiting) => Known::Verdict,
            _ => Known::Everything,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_ended && !self.checks.iter().any(Check::awaits_redis)
    }

    /// One alarm serves its turn and all its renewals.
    pub fn alarm(&self) -> Option<Monotonic> {
        match self.stage {
            _ if self.is_ended => None,
            Stage::Deciding | Stage::Blocked | Stage::Abandoned => None,
            Stage::Held { until } => {
                self.checks.iter().filter_map(|check| check.renew_at).chain([until]).min()
            }
            Stage::Admitted | Stage::Refused => {
                self.checks.iter().filter_map(|check| check.renew_at).min()
            }
        }
    }

    pub fn end(&mut self) {
        self.is_ended = true;
        if self.stage == Stage::Deciding {
            self.stage = Stage::Abandoned;
            self.checks.iter_mut().for_each(|check| check.progress = Progress::Skipped);
        }
    }

    pub fn on_completed(
        &mut self,
        place: usize,
        state: &CounterState,
        cx: &mut Context<impl Shared>,
    ) {
        if let Some((check, shared)) = with_shared(&mut self.checks, place) {
            check.on_completed(state, self.owner, shared, cx);
        }
    }

    /// Decides the checks that `is_wanted` without Redis, in order. Once one refuses, the rest only look.
    fn decide_alone<S: Shared>(
        &mut self,
        is_wanted: impl Fn(&Check, &Context<S>) -> bool,
        mut takes: bool,
        cx: &mut Context<S>,
    ) {
        for place in 0..self.checks.len() {
            if let Some((check, shared)) =
                with_shared(&mut self.checks, place).filter(|it| is_wanted(it.0, cx))
            {
                check.decide_alone(takes, self.owner, shared, cx);
                takes &= check.is_shadow() || !check.refuses();
            }
        }
    }

    /// They come first, so that what they refuse never reaches Redis. If Redis refuses, they are refunded.
    pub fn decide_local_rules(&mut self, cx: &mut Context<impl Shared>) {
        if !self.checks.iter().all(|check| check.uses_redis(cx)) {
            let takes = !self.enforced().any(Check::refuses);
            self.decide_alone(|check, cx| check.is_waiting() && !check.uses_redis(cx), takes, cx);
        }
    }

    /// Admits it from the cache and charges Redis afterwards, if every rule's `tolerance` has room.
    pub fn go_ahead(&mut self, id: AttemptId, cx: &mut Context<impl Shared>) {
        let is_open = |check: &Check| check.is_waiting() && !check.is_shadow();
        let open = self.checks.iter().filter(|check| is_open(check));
        let admissions: SmallVec<[_; 2]> =
            open.clone().map_while(|check| check.try_ahead(cx)).collect();
        if admissions.len() < open.clone().count() {
            return open.take(admissions.len()).for_each(|check| check.withdraw_ahead(cx));
        }
        let open = self.checks.iter_mut().enumerate().filter(|(_, check)| is_open(check));
        for ((place, check), ahead) in open.zip(admissions) {
            check.go_ahead(CheckId { request: id, place }, ahead, cx);
        }
    }

    /// Takes it as far as what is known allows. Doing it twice changes nothing.
    pub fn advance(&mut self, id: AttemptId, cx: &mut Context<impl Shared>) {
        if self.stage == Stage::Deciding {
            // Answers come in order, so the last is the likeliest to be missing.
            if self.enforced().rev().any(Check::is_waiting) {
                return;
            }
            self.conclude(cx);
            if self.may_wait {
                cx.out.emit(Event::Concluded(id));
            }
        }
        let is_turned_away =
            matches!(self.stage, Stage::Refused | Stage::Blocked | Stage::Abandoned);
        if !is_turned_away && self.checks.iter().any(Check::is_unanswered) {
            self.decide_alone(|check, _| check.is_unanswered(), true, cx);
        }
        for check in &mut self.checks {
            match check.progress {
                Progress::Waiting | Progress::Unanswered { .. } if is_turned_away => {
                    check.progress = Progress::Skipped
                }
                Progress::Waiting => continue,
                _ => {}
            }
            if is_turned_away
                || (check.refuses() && !check.is_billed_in_pause())
                || (self.is_ended && check.rule().algorithm().leases())
            {
                (check.final_cost, check.claim.line_item) = (Some(Units::ZERO), None);
            }
            check.post(self.is_ended, cx);
            if self.is_ended || check.final_cost.is_some() {
                check.step(Step::Closed, cx);
            }
            check.follow_response(cx);
            check.schedule_renewal(cx.now.monotonic);
        }
        self.checks
            .chunk_by_mut(|a, b| a.rule().id == b.rule().id)
            .for_each(|checks| count(checks, self.stage, cx));
    }

    fn conclude(&mut self, cx: &mut Context<impl Shared>) {
        let is_open = |check: &Check| !check.is_shadow() && check.is_unanswered();
        let open = self.checks.iter().filter(|check| is_open(check)).count();
        // Each counter is swapped by itself, so several are all looked at before any is charged.
        // If another worker then gets to one first, the refusal refunds the rest.
        if open > 1 || (open == 1 && self.enforced().any(Check::refuses)) {
            let before: Vec<Progress> = self.checks.iter().map(|check| check.progress).collect();
            self.decide_alone(|check, _| is_open(check), false, cx);
            if !self.enforced().any(Check::refuses) {
                self.checks
                    .iter_mut()
                    .zip(before)
                    .for_each(|(check, progress)| check.progress = progress);
            }
        }
        if open > 0 {
            self.decide_alone(|check, _| is_open(check), true, cx);
        }

        let turn = self.enforced().filter_map(Check::decision).map(|decision| decision.turn).max();
        self.stage = match turn {
            _ if self.may_wait && self.blocker().is_some() => Stage::Blocked,
            _ if self.enforced().any(Check::refuses) => Stage::Refused,
            Some(until) if until > cx.now.monotonic => Stage::Held { until },
            _ => Stage::Admitted,
        };
    }

    /// The first check that refuses it, if all that do would let it wait.
    pub fn blocker(&self) -> Option<&Check> {
        let mut refusing = self.enforced().filter(|check| check.refuses());
        let lets_wait =
            |check: &Check| check.rule().longest_wait().is_some() && check.usage().is_some();
        refusing.clone().all(lets_wait).then(|| refusing.next()).flatten()
    }

    /// What the host is told, once there is anything to tell.
    pub fn verdict(&self) -> Option<Verdict> {
        (self.news() != Known::None).then(|| self.judge()).flatten()
    }

    pub fn judge(&self) -> Option<Verdict> {
        let reading = |check: &Check| check.decision().and_then(|decision| decision.reading);
        // A limit that is known to refuse outranks one that could not be asked.
        let tightness = |check: &&Check| match reading(check) {
            Some(reading) if check.refuses() => (0, Reverse(reading.wait), 0),
            None if check.refuses() => (1, Reverse(Wait::None), 0),
            reading => (2, Reverse(Wait::None), reading.map_or(i64::MAX, |it| it.remaining)),
        };
        let mut enforced = SmallVec::<[&Check; 4]>::new();
        self.enforced().for_each(|check| enforced.push(check));
        sort::by_key(&mut enforced, tightness);
        let (outcome, check) = match (self.stage, enforced.first().copied()) {
            (Stage::Refused | Stage::Blocked, Some(it)) if reading(it).is_some() => {
                (Outcome::Refused, it)
            }
            (Stage::Refused, tightest) => (Outcome::Unavailable, tightest?),
            _ if let Some(shadow) = self.checks.iter().find(|check| check.refuses()) => {
                (Outcome::WouldRefuse, shadow)
            }
            (_, Some(tightest)) => (Outcome::Allowed, tightest),
            _ if let Some(shadow) = self.checks.iter().find(|check| check.is_waiting()) => {
                (Outcome::Pending, shadow)
            }
            _ => (Outcome::Allowed, self.checks.first()?),
        };
        // A client with no limit has no allowance to describe, but a ban has a wait.
        let banned = |check: &Check| reading(check).filter(|_| check.refuses());
        let allowances = enforced.iter().filter_map(|check| {
            let (counter, cost) = (&check.claim.counter, check.claim.cost);
            Some(Allowance {
                reading: reading(check)
                    .filter(|_| !counter.quota.is_unlimited())
                    .or(banned(check))?,
                rule: Rc::clone(&counter.rule),
                window: Rc::clone(&counter.window),
                quota: if counter.quota.is_unlimited() {
                    Quota { limit: 0, capacity: 0, ..counter.quota }
                } else {
                    counter.quota
                },
                cost,
            })
        });
        let mut tightest_first = Vec::with_capacity(self.checks.len());
        for allowance in allowances {
            // A client is told of the limit or of its share of that, whichever is tighter.
            let is_told = |other: &Allowance| {
                (other.rule.id, other.quota.period) == (allowance.rule.id, allowance.quota.period)
            };
            let is_shared = allowance.rule.counts_sharers || allowance.rule.sharers.is_some();
            if !(is_shared && tightest_first.iter().any(is_told)) {
                tightest_first.push(allowance);
            }
        }
        let decider = check.decision().map_or(Decider::Pending, |decision| decision.by);
        Some(Verdict {
            outcome,
            rule: Rc::clone(&check.claim.counter.rule),
            decider,
            client: check.refuses().then(|| check.claim.counter.client()),
            allowances: tightest_first,
        })
    }
}

/// The check at `place`. A sharer's comes with what was free of the counter that it shares, whose check stands before it.
fn with_shared(checks: &mut [Check], place: usize) -> Option<(&mut Check, Option<Units>)> {
    let (own, earlier) = checks.get_mut(..=place)?.split_last_mut()?;
    let is_sharer = |check: &Check| check.claim.counter.is_sharer();
    let shared = is_sharer(own).then(|| earlier.iter().rfind(|check| !is_sharer(check))).flatten();
    let usage = shared.filter(|check| check.rule().id == own.rule().id).and_then(Check::usage);
    Some((own, usage.map(|it| it.free)))
}

/// Counts the request once for a rule, when all of that rule's checks have been answered.
fn count(checks: &mut [Check], stage: Stage, cx: &mut Context<impl Shared>) {
    let decisions = checks.iter().filter_map(Check::decision);
    let Some(first) = checks.first().filter(|first| !first.is_counted && stage != Stage::Blocked)
    else {
        return;
    };
    if checks.iter().any(Check::is_waiting) || decisions.clone().next().is_none() {
        return;
    }
    let (rule, fits) = (first.rule(), decisions.clone().all(|decision| decision.fits));
    log::debug!(
        "weir: rule {:?} for client {}: {:?}",
        rule.name,
        first.claim.counter.key.digest_text(),
        decisions.clone().collect::<Vec<_>>()
    );
    let result = match (stage, fits, first.is_shadow()) {
        (Stage::Admitted | Stage::Held { .. }, true, _) => Some(RuleCount::Allowed),
        (Stage::Admitted | Stage::Held { .. }, false, _) => Some(RuleCount::WouldRefuse),
        (Stage::Refused, false, false) => Some(RuleCount::Refused),
        _ => None,
    };
    let locally =
        decisions.clone().any(|it| it.by == Decider::Fallback).then_some(RuleCount::DecidedLocally);
    result.into_iter().chain(locally).for_each(|count| cx.out.count(Metric::Rule(rule.id, count)));
    checks.iter_mut().for_each(|check| check.is_counted = true);
}
