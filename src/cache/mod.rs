//! The burst cache: the counters that a proxy keeps for itself, shared by its workers.

pub mod bans;
pub mod client_limits;
pub mod debt;
mod entry;
pub mod lead;
mod namespace;
mod set;
mod shared;
mod table;
pub mod traffic;
mod weight;

pub use debt::Liability;
pub use namespace::Namespace;
pub use shared::Shared;
pub use table::{SetId, Table};
pub use weight::Weight;

use entry::{Entry, Version};

use crate::limit::{Op, Owner, Reading, Receipt, Tally, Units, Wait};
use crate::policy::Policy;
use crate::request::{Counter, CounterId};
use crate::time::{Monotonic, Now, RedisTime, SECOND, Span};

/// Permits that were taken in the same sixteenth of a lease share an owner.
const OWNERS_PER_LEASE: i64 = 16;

pub struct BurstCache<S> {
    pub table: Table<S>,
}

/// The terms on which this proxy counts alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub weight: Weight,
    pub liability: Liability,
}

/// Units that the cache has taken for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub terms: Terms,
    receipt: Receipt,
    pub origin: Origin,
}

/// The state that counted some units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    version: Version,
    /// By then they count no longer.
    lapses: Monotonic,
}

/// The cache's answer to a request.
pub struct Answer {
    pub fits: bool,
    pub reading: Reading,
    pub hold: Option<Hold>,
    pub turn: Span,
}

/// A counter's state as Redis reported it.
pub struct Snapshot<'a> {
    pub tally: &'a Tally,
    pub redis_time: RedisTime,
    pub refused: bool,
    /// The units of this proxy's lead that it answers for.
    pub caught_up: Units,
}

#[derive(Clone, Copy, Default)]
pub struct Mirrored {
    pub has_debt: bool,
    /// The entry has neither this state nor a later one.
    pub is_missed: bool,
}

impl Terms {
    /// For units that Redis knows of already.
    pub const PLAIN: Self = Self { weight: Weight::ONE, liability: Liability::None };
}

impl<S: Shared> BurstCache<S> {
    pub fn new(shared: S, policy: &Policy) -> Self {
        let namespace = Namespace::of(policy, &shared);
        Self { table: Table::new(shared, namespace, policy.local.max_keys) }
    }

    /// Says whether `cost` fits, and with `takes` takes it.
    pub fn decide(
        &self,
        counter: &Counter,
        cost: Units,
        terms: Terms,
        takes: bool,
        now: Now,
    ) -> Answer {
        let (weight, owner) = (terms.weight, local_owner(counter, now));
        let units = weight.weigh(cost);
        let capacity = Units(weight.quota(&counter.quota).capacity);
        // A whole share of one unit must be left, even for a cost of 0. What fits the limit but not
        // the share passes on a full counter, and overdraws it, so the share's rate still holds.
        let needed = match cost.0 <= counter.quota.capacity {
            true => units.max(Units(weight.whole())).min(capacity),
            false => capacity + Units::ONE,
        };
        let answer = self.table.edit(counter.id(), now, |entry| {
            let mut tally = entry.open(counter, weight, now)?;
            let fits =
                tally.fits((needed + weight.weigh(entry.lead.units)).min(capacity.max(needed)));
            let hold = (fits && takes).then(|| {
                tally.overdraw(units, owner);
                entry.incur(counter, terms, cost.0, now);
                let receipt =
                    if counter.rule.algorithm().leases() { owner.into() } else { tally.receipt() };
                Hold { terms, receipt, origin: Origin::of(entry, &tally, now) }
            });
            let is_changed = tally.changed() || (!fits && !entry.priority.refused);
            entry.priority.refused |= !fits;
            entry.record(&tally);

            let mut reading = tally.reading(needed);
            reading.capacity =
                weight.share_of(reading.capacity).max(cost.0.min(counter.quota.capacity));
            reading.remaining = weight.share_of(reading.remaining);
            Some((is_changed, Answer { fits, reading, hold, turn: tally.until_turn(units) }))
        });
        answer.unwrap_or(Answer {
            fits: false,
            reading: Reading { wait: Wait::For(SECOND), ..Reading::CLOSED },
            hold: None,
            turn: Span::ZERO,
        })
    }

    /// Turns a hold of `deposit` into one of `cost`.
    pub fn settle(&self, counter: &Counter, hold: Hold, deposit: Units, cost: Units, now: Now) {
        let [deposit_weighed, cost_weighed] =
            [deposit, cost].map(|units| hold.terms.weight.weigh(units));
        let Some(op) =
            Op::correction(deposit_weighed, cost_weighed, hold.receipt, counter.period())
        else {
            return;
        };
        self.table.edit(counter.id(), now, |entry| {
            if hold.terms.liability == Liability::Deferred && hold.origin.is_replaced_in(entry) {
                return None;
            }
            let mut tally = entry.open(counter, hold.terms.weight, now)?;
            let used_before = tally.used();
            tally.apply(op);
            if tally.used() != used_before {
                entry.incur(counter, hold.terms, (cost - deposit).0, now);
            }
            entry.record(&tally);
            Some((true, ()))
        });
    }

    /// Extends a permit. Without a hold, it is one that Redis granted.
    pub fn renew(
        &self,
        counter: &Counter,
        hold: Option<Hold>,
        weight: Weight,
        now: Now,
    ) -> Option<Hold> {
        let terms = hold.map_or(Terms { weight, liability: Liability::None }, |hold| hold.terms);
        let (units, owner) = (terms.weight.weigh(Units::ONE), local_owner(counter, now));
        self.table.edit(counter.id(), now, |entry| {
            let mut tally = entry.open(counter, terms.weight, now)?;
            tally.apply(Op::Refund {
                units,
                receipt: hold.map_or(Receipt::default(), |hold| hold.receipt),
            });
            tally.overdraw(units, owner);
            entry.record(&tally);
            Some((
                true,
                Hold { terms, receipt: owner.into(), origin: Origin::of(entry, &tally, now) },
            ))
        })
    }

    /// Applies an adjustment that Redis cannot have yet. Gives the length of a ban that it starts.
    pub fn adjust(&self, counter: &Counter, op: Op, now: Now) -> Option<Span> {
        match op {
            Op::Confirm { units } => return bans::confirm(&self.table, counter, units, now),
            Op::Reset => bans::clear(&self.table, counter, now),
            _ => self.correct(counter, op, now),
        }
        None
    }

    fn correct(&self, counter: &Counter, op: Op, now: Now) {
        self.table.edit(counter.id(), now, |entry| {
            let mut tally = entry.open(counter, Weight::ONE, now)?;
            tally.apply(op);
            // The debt is no part of this, and must not fade for want of units that count.
            let owed =
                entry.unpaid.as_ref().map_or(0, |it| (it.owed + it.doubted) * it.weight.max(1));
            tally.overdraw(Units(owed - tally.used()), Owner::default());
            entry.record(&tally);
            Some((true, ()))
        });
    }

    /// Notes what Redis reported, for an outage to go on from. An entry with a debt knows more than
    /// Redis does, so it is left alone.
    pub fn mirror(&self, id: CounterId, snapshot: &Snapshot, now: Now) -> Mirrored {
        let mirrored = self.table.edit(id, now, |entry| {
            // Workers can come to their replies out of order. A longer step back is Redis's clock.
            let is_stale = (1..SECOND).contains(&(entry.reported_at - snapshot.redis_time).0);
            let is_less_ahead = entry.lead.shorten(snapshot.caught_up);
            if is_stale || entry.unpaid.is_some() {
                return Some((
                    is_less_ahead,
                    Mirrored { has_debt: entry.unpaid.is_some(), is_missed: !is_stale },
                ));
            }
            let was_empty = entry.state.is_empty();
            entry.begin_version(snapshot.redis_time, now);
            entry.priority.refused |= snapshot.refused;
            entry.record(snapshot.tally);
            Some((is_less_ahead || !(was_empty && entry.state.is_empty()), Mirrored::default()))
        });
        mirrored.unwrap_or_default()
    }
}

impl Origin {
    fn of(entry: &Entry, tally: &Tally, now: Now) -> Self {
        Self { version: entry.version(), lapses: now.monotonic + Span(tally.until_full()) }
    }

    /// Whether the entry now has a state that never counted the units, such as Redis's.
    fn is_replaced_in(self, entry: &Entry) -> bool {
        entry.version() != self.version
    }

    pub fn has_lapsed(self, now: Now) -> bool {
        self.lapses <= now.monotonic
    }
}

#[cfg(test)]
impl Hold {
    pub fn on(terms: Terms) -> Self {
        Self { terms, receipt: Receipt::default(), origin: Origin::default() }
    }
}

/// Negative, to be no request's.
fn local_owner(counter: &Counter, now: Now) -> Owner {
    Owner(-1 - now.monotonic.0 / (counter.quota.period / OWNERS_PER_LEASE).max(1))
}
