//! Debts: what the cache admitted in Redis's absence, and must charge to it at most once. They fade as the
//! counter refills. An account's never fade, so the ledger keeps those itself.

use super::{Hold, Origin, SetId, Shared, Table, Terms, Weight};
use crate::limit::{Owner, Tally, Units};
use crate::policy::Policy;
use crate::request::{Counter, Key};
use crate::stored::entry::WindowDebt;
use crate::time::{Monotonic, Now, Span};

/// A call that has not reached Redis after this long is taken to be lost.
const LOST_AFTER: Span = Span::seconds(1);

/// What Redis must be told about units that the cache counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebtKind {
    None,
    Owed,
    /// Their call may have run.
    Unconfirmed,
    /// They are a deposit, which their request answers for until its cost is final.
    Deferred,
}

/// A debt that has left the cache, and is the holder's to pay or to put back.
pub struct Debt {
    pub owed: Units,
    /// What release 0.3.0 has left for an account.
    pub window_debts: Vec<WindowDebt>,
    pub unconfirmed: Units,
    /// If Redis shows this many units used, it has seen the unconfirmed ones.
    pub level: Units,
    pub life: Span,
    /// Some of it stays in the cache for now.
    pub is_partial: bool,
    pub origin: Origin,
}

/// The counters in one set that have a debt under one of this policy's rules.
pub fn debtors(table: &Table<impl Shared>, set: SetId, policy: &Policy, now: Now) -> Vec<Counter> {
    let debtors = table.entries(set, now).into_iter().filter_map(|(id, entry)| {
        let unpaid = *entry.unpaid?;
        let key = |identity: u128| Key { digest: id.0 ^ identity, plain: unpaid.plain_key };
        Counter::recall(policy, unpaid.rule, key, unpaid.limit, unpaid.capacity, now.wall)
    });
    debtors.collect()
}

/// Takes a counter's debt out of the cache, but for unconfirmed units whose call may yet arrive.
pub fn collect(
    table: &Table<impl Shared>,
    counter: &Counter,
    timeout: Span,
    now: Now,
) -> Option<Debt> {
    table.edit(counter.id(), now, |entry| {
        let weight = Weight::even(entry.unpaid.as_ref()?.weight.max(1));
        let tally = entry.open(counter, weight, now)?;
        entry.record(&tally);
        let mut unpaid = entry.unpaid.take().unwrap_or_default();
        let (owed, window_debts) =
            (Units(std::mem::take(&mut unpaid.owed)), std::mem::take(&mut unpaid.window_debts));
        let is_settled = now.monotonic - unpaid.unconfirmed_at >= LOST_AFTER;
        let unconfirmed =
            Units(if is_settled { std::mem::take(&mut unpaid.unconfirmed) } else { 0 });
        let is_paying = owed > Units::ZERO || !window_debts.is_empty();
        // Unconfirmed units top Redis up to a level that includes these, so they wait for this call.
        if is_paying {
            unpaid.unconfirmed_at = now.monotonic;
        }
        entry.unpaid = Some(unpaid).filter(|unpaid| !unpaid.is_empty());

        // Redis may have counted a unconfirmed call a timeout before the cache did, and the charge
        // may take another to arrive.
        let later = entry.clock(now) + 2 * timeout.0;
        let level =
            Units(Tally::open(counter.algorithm(), &entry.state, &counter.quota, later)?.used())
                - entry.recounted;
        let is_partial = entry.unpaid.is_some();
        let (life, origin) = (Span(tally.until_full()), Origin::of(entry, &tally, now));
        let is_changed = is_paying || !is_partial;
        Some((
            is_changed,
            Debt { owed, window_debts, unconfirmed, level, life, is_partial, origin },
        ))
    })
}

/// For units that the cache has just counted, though their call may have run. Another worker's reply
/// may have brought them in already.
pub fn note_unconfirmed(
    table: &Table<impl Shared>,
    counter: &Counter,
    units: Units,
    asked_at: Monotonic,
    now: Now,
) {
    table.edit(counter.id(), now, |entry| {
        entry.recounted = entry.recounted + units;
        Some((entry.received_at() >= asked_at, ()))
    });
}

/// Puts back a debt whose call failed.
pub fn restore(
    table: &Table<impl Shared>,
    counter: &Counter,
    units: Units,
    terms: Terms,
    origin: Origin,
    now: Now,
) {
    table.edit(counter.id(), now, |entry| {
        let weight =
            entry.unpaid.as_ref().map_or(terms.weight, |it| Weight::even(it.weight.max(1)));
        let mut tally = entry.open(counter, weight, now)?;
        // Redis's state has come in meanwhile, in which the debt would seem to have lapsed.
        // It may have counted unconfirmed units already.
        let is_owed = terms.debt_kind == DebtKind::Owed;
        if is_owed && origin.is_replaced_in(entry) && !origin.has_lapsed(now) {
            tally.overdraw(weight.weigh(units), Owner::default());
        }
        entry.record(&tally);
        entry.incur(counter, Terms { weight, ..terms }, units.0, now);
        Some((true, ()))
    });
}

/// Makes a debt of a deferred hold's final cost, of which Redis may have seen `unconfirmed`.
pub fn assume(
    table: &Table<impl Shared>,
    counter: &Counter,
    hold: Hold,
    cost: Units,
    unconfirmed: Units,
    now: Now,
) {
    let weight = hold.terms.weight;
    table.edit(counter.id(), now, |entry| {
        let mut tally = entry.open(counter, weight, now)?;
        if hold.origin.is_replaced_in(entry) {
            tally.overdraw(weight.weigh(cost - unconfirmed), Owner::default());
        }
        entry.record(&tally);
        for (units, debt_kind) in
            [(unconfirmed, DebtKind::Unconfirmed), (cost - unconfirmed, DebtKind::Owed)]
        {
            if units > Units::ZERO {
                entry.incur(counter, Terms { weight, debt_kind }, units.0, now);
            }
        }
        Some((true, ()))
    });
}
