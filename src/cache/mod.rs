//! The burst cache: the counters that a proxy keeps for itself, shared by its workers.
//!
//! It is set-associative. A counter's ID picks one of a fixed number of slots, which holds a few
//! entries and is replaced whole by compare-and-swap.

mod debt;
mod entry;
mod set;
mod shared;

pub use debt::{Debt, Liability};
pub use shared::Shared;

use std::cell::Cell;

use entry::Entry;

use crate::limit::{Op, Reading, Tally, Wait};
use crate::policy::{Identity, Policy, Rule};
use crate::request::Counter;
use crate::time::{Micros, Now, SECOND};

const MAX_WAYS: usize = 32;

pub struct BurstCache<S> {
    shared: S,
    /// With a version, since shared memory outlives policies and modules and is common to plugins.
    prefix: String,
    sets: usize,
    ways: usize,
    evictions: Cell<u64>,
}

/// A counter, and the terms on which this proxy counts it alone.
#[derive(Clone, Copy)]
pub struct Account<'a> {
    pub rule: &'a Rule,
    pub counter: &'a Counter,
    /// How many proxies share the limit evenly. Each unit is counted this many times.
    pub weight: i64,
    pub liability: Liability,
}

/// The cache's answer to a request.
pub struct Answer {
    pub fits: bool,
    pub reading: Reading,
    pub receipt: i64,
    pub turn: Micros,
}

/// A counter's state as Redis reported it.
pub struct Report<'a> {
    pub tally: &'a Tally,
    pub redis_time: Micros,
    pub refused: bool,
}

impl<S: Shared> BurstCache<S> {
    pub fn new(shared: S, policy: &Policy) -> Self {
        let sets = policy.local.max_keys.div_ceil(MAX_WAYS);
        let prefix = Identity::domain_prefix(&policy.domain);
        Self { shared, prefix, sets, ways: policy.local.max_keys / sets, evictions: Cell::new(0) }
    }

    pub fn shared(&self) -> &S {
        &self.shared
    }

    /// Entries evicted since this was last asked.
    pub fn take_evictions(&self) -> u64 {
        self.evictions.take()
    }

    /// Takes `cost` for `owner` if it fits. With no owner, it only looks.
    pub fn decide(&self, account: Account, cost: i64, owner: Option<i64>, now: Now) -> Answer {
        let units = cost * account.weight;
        // A whole share of one unit must be left, even for a cost of 0.
        let needed = units.max(account.weight);
        let answer = self.edit(account.counter.key.id(account.rule), now, |entry| {
            let mut tally = open(entry, account, now)?;
            let fits = tally.fits(needed);
            if let (true, Some(owner)) = (fits, owner) {
                tally.apply(Op::Take { cost: units, owner });
                entry.incur(account, cost, now);
            }
            let is_changed = tally.changed() || (!fits && !entry.worth.refused);
            entry.worth.refused |= !fits;
            entry.record(&tally);

            let mut reading = tally.reading(needed);
            reading.capacity /= account.weight;
            reading.remaining /= account.weight;
            let (receipt, turn) = (tally.receipt(), tally.until_turn(units));
            Some((is_changed, Answer { fits, reading, receipt, turn }))
        });
        answer.unwrap_or(Answer {
            fits: false,
            reading: Reading { wait: Wait::For(SECOND), ..Reading::CLOSED },
            receipt: 0,
            turn: 0,
        })
    }

    /// Refunds, charges or renews. The units in `op` are not yet weighted.
    pub fn adjust(&self, account: Account, mut op: Op, now: Now) {
        let change = match op {
            Op::Charge { units, .. } => units,
            Op::Refund { units, .. } => -units,
            _ => 0,
        };
        if let Op::Charge { units, .. } | Op::Refund { units, .. } | Op::Renew { units, .. } =
            &mut op
        {
            *units *= account.weight;
        }
        self.edit(account.counter.key.id(account.rule), now, |entry| {
            let mut tally = open(entry, account, now)?;
            let used_before = tally.used();
            tally.apply(op);
            if tally.used() != used_before {
                entry.incur(account, change, now);
            }
            entry.record(&tally);
            Some((true, ()))
        });
    }

    /// Notes what Redis reported, for an outage to go on from. An entry with a debt knows more than
    /// Redis does, so it is left alone, and this returns false.
    pub fn mirror(&self, rule: &Rule, counter: &Counter, report: &Report, now: Now) -> bool {
        let is_settled = self.edit(counter.key.id(rule), now, |entry| {
            // Workers can come to their replies out of order. A longer step back is Redis's clock.
            let is_stale = (1..SECOND).contains(&(entry.reported_at - report.redis_time));
            if is_stale || entry.unpaid.is_some() {
                return Some((false, entry.unpaid.is_none()));
            }
            let was_empty = entry.state.is_empty();
            entry.reported_at = report.redis_time;
            entry.skew = report.redis_time - now.steady;
            entry.worth.refused |= report.refused;
            entry.record(report.tally);
            Some((!(was_empty && entry.state.is_empty()), true))
        });
        is_settled.unwrap_or(true)
    }

    fn slot(&self, set: usize) -> String {
        [&self.prefix, itoa::Buffer::new().format(set)].concat()
    }

    /// `change` says whether the entry must be written. It runs again if another worker was quicker.
    fn edit<T>(
        &self,
        id: u128,
        now: Now,
        mut change: impl FnMut(&mut Entry) -> Option<(bool, T)>,
    ) -> Option<T> {
        let slot = self.slot((id as u64 % self.sets as u64) as usize);
        let (result, evicted) = self.shared.update(&slot, |set| {
            let record = set::records(set, now.steady).find(|record| record.id == id);
            let mut entry =
                record.and_then(|record| record.entry()).unwrap_or_else(|| Entry::fresh(now));
            match change(&mut entry) {
                Some((true, result)) => {
                    let (set, evicted) = set::with(set, id, &entry, self.ways, now.steady);
                    (Some(set), Some((result, evicted)))
                }
                unchanged => (None, unchanged.map(|(_, result)| (result, false))),
            }
        })??;
        self.evictions.set(self.evictions.get() + u64::from(evicted));
        Some(result)
    }
}

/// The entry's state now, with its debt cut to what still counts.
fn open(entry: &mut Entry, account: Account, now: Now) -> Option<Tally> {
    let quota = account.counter.quota.weighted(account.weight);
    let open = |state: &[i64]| Tally::open(account.rule.algorithm, state, &quota, entry.clock(now));
    let tally = open(&entry.state).or_else(|| open(&[]))?;
    if let Some(unpaid) = &mut entry.unpaid {
        unpaid.fade(tally.used());
    }
    entry.unpaid.take_if(|unpaid| unpaid.is_empty());
    Some(tally)
}
