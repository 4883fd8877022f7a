//! What one worker has served one client in one window, and how much of that Redis is known to have.
//!
//! Redis has what was last stated under a sequence number, plus the takes that it has granted under that
//! number. Whenever that may differ from what was served, the total is stated anew under the next.

use std::ops::{Add, Sub};
use std::rc::Rc;

use crate::limit::Units;
use crate::redis::{StoredTotal, TotalOp};
use crate::request::Counter;
use crate::stored::debts::{Debt, Total};
use crate::time::{Monotonic, RedisTime, Span};

/// A replica that takes over may lack the last moments, so each change is stated again after this long.
const VERIFY_AFTER: Span = Span::seconds(5);
/// Redis lets a hold lapse after six of these.
pub const RENEW_HOLDS_AFTER: Span = Span::seconds(5);
/// For this long after its last change, a total can restore what Redis loses.
const KEEP_FOR: Span = Span::seconds(65);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub settled: Units,
    /// The deposits of calls that are still running, less what those have used so far.
    pub held: Units,
}

/// A total as one job carries it.
pub struct Statement {
    /// The total's number in this worker.
    pub number: u32,
    pub total: Total,
    pub op: TotalOp,
    /// How often Redis was known to have written the total when the job left. `None` until then.
    pub writes_when_sent: Option<i64>,
}

pub(super) struct RunningTotal {
    /// Has the terms of the latest request.
    pub counter: Rc<Counter>,
    pub stated: Total,
    pub served: Amounts,
    /// The takes that are on their way. A new statement follows them, and so must include them.
    pub asked: Amounts,
    /// Redis may come to something other than `served` and `asked` together.
    pub is_stale: bool,
    /// Since when Redis may lack part of what was served.
    pub unconfirmed_since: Option<Monotonic>,
    pub confirmed_at: RedisTime,
    /// Redis has yet to confirm a change, as opposed to a repetition.
    pub has_changed: bool,
    pub verify_at: Option<Monotonic>,
    pub renew_at: Monotonic,
    pub close_at: Monotonic,
    pub window_end: RedisTime,
    /// When it must next be looked at.
    pub due: Monotonic,
    pub writes: i64,
    /// The jobs that carry it.
    pub jobs: u32,
    /// One of them has yet to leave, and will state it.
    pub is_queued: bool,
    /// The log has it as it is now.
    pub is_logged: bool,
    /// A lost call or `weir settle` may state it later, so Redis must not forget it early.
    pub may_be_repeated: bool,
}

impl RunningTotal {
    pub fn new(
        counter: Rc<Counter>,
        stated: Total,
        confirmed_at: RedisTime,
        now: Monotonic,
    ) -> Self {
        Self {
            counter,
            stated,
            served: Amounts { settled: stated.settled, held: Units::ZERO },
            asked: Amounts::default(),
            is_stale: false,
            unconfirmed_since: None,
            confirmed_at,
            has_changed: false,
            verify_at: None,
            renew_at: now + RENEW_HOLDS_AFTER,
            close_at: now + KEEP_FOR,
            window_end: stated.at,
            due: Monotonic(i64::MAX),
            writes: 0,
            jobs: 0,
            is_queued: false,
            is_logged: false,
            may_be_repeated: false,
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.jobs > 0 || self.served.held > Units::ZERO
    }

    pub fn mark_stale(&mut self, now: Monotonic) {
        self.is_stale = true;
        self.unconfirmed_since.get_or_insert(now);
    }

    /// For a change that Redis has had no part in.
    pub fn add(&mut self, amounts: Amounts, now: Monotonic) {
        self.served = self.served + amounts;
        self.has_changed = true;
        self.is_logged &= amounts.settled == Units::ZERO;
        self.mark_stale(now);
    }

    /// Redis has just confirmed a change.
    pub fn restart_timers(&mut self, now: Monotonic) {
        (self.verify_at, self.close_at) = (Some(now + VERIFY_AFTER), now + KEEP_FOR);
    }

    /// Fills in a statement that is leaving, with a take of `takes`.
    pub fn state(&mut self, statement: &mut Statement, takes: Amounts, now: Monotonic) {
        // A call that is sent again did not run, but a statement since may have counted its take.
        if statement.writes_when_sent.is_some() {
            self.asked = self.asked - takes;
            self.is_stale |= statement.total.sequence < self.stated.sequence;
        }
        if std::mem::take(&mut self.is_stale) {
            self.restate(self.served + self.asked);
            self.renew_at = now + RENEW_HOLDS_AFTER;
        }
        self.asked = self.asked + takes;
        self.is_logged &= self.asked == Amounts::default();
        self.is_queued = false;
        (statement.total, statement.writes_when_sent) = (self.stated, Some(self.writes));
    }

    /// Redis has run a statement with this sequence number, which left at `sent_at`.
    pub fn confirm(
        &mut self,
        sequence: i64,
        stored: &StoredTotal,
        sent_at: Monotonic,
        now: Monotonic,
    ) {
        let (writes_before, writes) = stored.writes;
        if writes_before < std::mem::replace(&mut self.writes, writes) {
            self.has_changed = true;
            self.mark_stale(now);
        }
        self.stated.at = stored.at;
        if self.is_stale || sequence < self.stated.sequence {
            self.unconfirmed_since = self.unconfirmed_since.map(|since| since.max(sent_at));
        } else if self.unconfirmed_since.take().is_some() && std::mem::take(&mut self.has_changed) {
            self.restart_timers(now);
        }
    }

    /// What was served, under a number above all that have been sent. It holds nothing, since it is for
    /// when this worker is gone.
    pub fn final_statement(&mut self) -> Total {
        self.restate(Amounts { held: Units::ZERO, ..self.served });
        self.is_stale = true;
        self.stated
    }

    pub fn debt(&mut self) -> Debt {
        let total = self.final_statement();
        let Counter { rule, window, key, quota, .. } = &*self.counter;
        Debt {
            account: rule.account_id(window),
            client: key.digest,
            label: key.plain.clone(),
            limit: quota.limit,
            terms: quota.account().copied().unwrap_or_default(),
            total,
            confirmed_at: self.confirmed_at,
            may_be_repeated: self.may_be_repeated || self.jobs > 0,
        }
    }

    /// Whether the log lacks something that `weir settle` would need.
    pub fn is_worth_logging(&self) -> bool {
        let may_be_in_redis = self.writes > 0 || self.may_be_repeated || self.jobs > 0;
        !self.is_logged && (may_be_in_redis || self.served.settled != Units::ZERO)
    }

    fn restate(&mut self, Amounts { settled, held }: Amounts) {
        self.stated = Total { sequence: self.stated.sequence + 1, settled, held, ..self.stated };
    }
}

impl Amounts {
    /// What a take of `cost` adds.
    pub fn taken(cost: Units, op: TotalOp) -> Self {
        match op {
            TotalOp::Hold => Self { held: cost, ..Self::default() },
            _ => Self { settled: cost, ..Self::default() },
        }
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { settled: self.settled + other.settled, held: self.held + other.held }
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { settled: self.settled - other.settled, held: self.held - other.held }
    }
}
