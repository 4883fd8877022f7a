//! For `tolerance`: the units by which this proxy is ahead of Redis.
//!
//! They stand beside the state that Redis last reported, and unlike a debt they do not fade. Every
//! proxy's copy refills, and each would take that for room of its own.

use super::{DebtKind, Hold, Origin, Shared, Table, Terms, Weight};
use crate::limit::{Balance, Owner, Reading, Receipt, Units};
use crate::request::Counter;
use crate::time::{Now, Span};

/// A request that has gone ahead.
pub struct Admission {
    pub reading: Reading,
    pub receipt: Receipt,
    /// The key is busy enough to use up the proxy's part before Redis would be told.
    pub is_urgent: bool,
}

/// Adds `cost` to the units ahead, if the counter has room for it and they stay within `part`. One
/// request may always go ahead. A worker that says nothing for `patience` is taken to be gone.
pub fn extend(
    table: &Table<impl Shared>,
    counter: &Counter,
    cost: Units,
    part: Units,
    patience: Span,
    now: Now,
) -> Option<Admission> {
    table.edit(counter.id(), now, |entry| {
        let mut tally = entry.open(counter, Weight::ONE, now)?;
        let (before, after) = (entry.ahead.units, entry.ahead.units + cost);
        let is_first = before == Units::ZERO;
        // Credit and overage are money, which only Redis spends.
        let needs_more = |it: Balance| it.allowance + after.0.max(1) > counter.quota.limit;
        if entry.unpaid.is_some()
            || tally.balance().is_some_and(needs_more)
            || !(is_first || after <= part)
            || !tally.fits(before + cost.max(Units::ONE))
        {
            return None;
        }
        let reported = tally.state();
        tally.overdraw(after, Owner::default());
        entry.record(&tally);
        entry.state = reported;
        (entry.ahead.units, entry.ahead.lapses) = (after, now.monotonic + patience);
        Some((
            true,
            Admission {
                reading: tally.reading(cost),
                receipt: tally.receipt(),
                is_urgent: !is_first && after + after > part,
            },
        ))
    })
}

/// For units that did not go ahead after all, or that Redis has answered for without a state, as it
/// does for a banned client.
pub fn shorten(table: &Table<impl Shared>, counter: &Counter, units: Units, now: Now) {
    table.edit(counter.id(), now, |entry| Some((entry.ahead.shorten(units), ())));
}

/// Makes a deposit in the cache of units whose call has failed.
pub fn abandon(
    table: &Table<impl Shared>,
    counter: &Counter,
    (units, at): (Units, Receipt),
    now: Now,
) -> Option<Hold> {
    table.edit(counter.id(), now, |entry| {
        let mut tally = entry.open(counter, Weight::ONE, now)?;
        entry.ahead.shorten(units);
        tally.record(units, at);
        entry.record(&tally);
        let (debt_kind, receipt) = match counter.is_account() {
            true => (DebtKind::None, at),
            false => (DebtKind::Deferred, tally.receipt()),
        };
        let terms = Terms { weight: Weight::ONE, debt_kind };
        Some((true, Hold { terms, receipt, origin: Origin::of(entry, &tally, now) }))
    })
}
