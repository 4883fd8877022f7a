//! What the cache admitted in Redis's absence, and must charge to it at most once.

use super::entry::{Entry, Unpaid};
use super::{Account, BurstCache, Shared, open, set};
use crate::limit::{MAX_USED, Tally};
use crate::policy::{Policy, Rule};
use crate::request::{Counter, Key};
use crate::time::{Micros, Now, SECOND};

/// A call that has not reached Redis after this long is taken to be lost.
const DOUBT_SETTLES_AFTER: Micros = SECOND;
/// A longer value in Spring's keys is not kept, and so not charged.
const MAX_PLAIN_KEY_BYTES: usize = 256;

/// What Redis must be told about units that the cache counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liability {
    None,
    Owed,
    /// Their call may have run.
    Doubted,
}

/// A debt that has left the cache, and is the holder's to pay or to put back.
pub struct Debt {
    pub owed: i64,
    pub doubted: i64,
    /// If Redis shows this many units used, it has seen the doubted ones.
    pub level: i64,
    pub life: Micros,
    /// Some of it stays in the cache for now.
    pub is_partial: bool,
}

impl Entry {
    /// Adds to the debt, or takes a refund off it.
    pub(super) fn incur(&mut self, account: Account, units: i64, now: Now) {
        let Account { rule, counter, weight, liability } = account;
        // A share of the limit says nothing of the level that Redis should show.
        let is_unknowable = liability == Liability::Doubted && weight > 1;
        if liability == Liability::None
            || is_unknowable
            || counter.key.plain.len() > MAX_PLAIN_KEY_BYTES
        {
            return;
        }
        let mut unpaid = Unpaid {
            rule: rule.identity.hash as u64,
            limit: counter.quota.limit,
            capacity: counter.quota.capacity,
            weight,
            plain_key: counter.key.plain.clone(),
            ..self.unpaid.take().unwrap_or_default()
        };
        if liability == Liability::Owed {
            unpaid.owed = (unpaid.owed + units).clamp(0, MAX_USED);
        } else {
            unpaid.doubted = (unpaid.doubted + units).clamp(0, MAX_USED);
            unpaid.doubted_at = now.steady;
        }
        self.unpaid = Some(unpaid).filter(|unpaid| !unpaid.is_empty());
    }
}

impl<S: Shared> BurstCache<S> {
    pub fn set_count(&self) -> usize {
        self.sets
    }

    /// The counters in one set that have a debt under one of this policy's rules.
    pub fn debtors(&self, set: usize, policy: &Policy, now: Now) -> Vec<Counter> {
        let (set, _) = self.shared.get(&self.slot(set));
        let debtor = |record: set::Record| {
            let unpaid = record.entry()?.unpaid?;
            let mut rules = policy.rules.iter().enumerate();
            let (place, rule) = rules.find(|(_, rule)| rule.identity.hash as u64 == unpaid.rule)?;
            let key = Key { digest: record.id ^ rule.identity.hash, plain: unpaid.plain_key };
            Some(Counter {
                rule: place,
                key,
                quota: rule.quota(unpaid.limit, Some(unpaid.capacity), now.wall),
            })
        };
        set::records(&set, now.steady).filter_map(debtor).collect()
    }

    /// Takes a counter's debt out of the cache, leaving doubts that are too fresh to settle.
    pub fn collect(
        &self,
        rule: &Rule,
        counter: &Counter,
        timeout: Micros,
        now: Now,
    ) -> Option<Debt> {
        self.edit(counter.key.id(rule), now, |entry| {
            let weight = entry.unpaid.as_ref()?.weight.max(1);
            let tally =
                open(entry, Account { rule, counter, weight, liability: Liability::None }, now)?;
            entry.record(&tally);
            let mut unpaid = entry.unpaid.take().unwrap_or_default();
            let owed = std::mem::take(&mut unpaid.owed);
            let is_settled = now.steady - unpaid.doubted_at >= DOUBT_SETTLES_AFTER;
            let doubted = if is_settled { std::mem::take(&mut unpaid.doubted) } else { 0 };
            entry.unpaid = Some(unpaid).filter(|unpaid| !unpaid.is_empty());

            // Redis may have counted a doubted call a timeout before the cache did, and the charge
            // may take another to arrive.
            let later = entry.clock(now) + 2 * timeout;
            let level = Tally::open(rule.algorithm, &entry.state, &counter.quota, later)?.used();
            let is_partial = entry.unpaid.is_some();
            let debt = Debt { owed, doubted, level, life: tally.until_full(), is_partial };
            Some((owed > 0 || !is_partial, debt))
        })
    }

    /// Puts back a debt whose call failed.
    pub fn restore(&self, mut account: Account, units: i64, now: Now) {
        self.edit(account.counter.key.id(account.rule), now, |entry| {
            account.weight =
                entry.unpaid.as_ref().map_or(account.weight, |unpaid| unpaid.weight.max(1));
            let tally = open(entry, account, now)?;
            entry.record(&tally);
            entry.incur(account, units, now);
            Some((true, ()))
        });
    }
}
