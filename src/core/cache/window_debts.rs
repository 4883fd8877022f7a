//! What an account admitted in Redis's absence, window by window. Unlike other debts it does not fade,
//! since a closed window is still billed.

use crate::limit::{Detail, MAX_USED, Quota, Receipt, Units};
use crate::stored::entry::{WindowDebt, WindowDebts};
use crate::time::{Micros, Monotonic, Span};

/// The windows that one client's debt can span. Past this, the oldest is given up.
const MAX_WINDOWS: usize = 64;

impl WindowDebt {
    /// The quota as it was when the units were admitted.
    pub fn quota(&self, period: Micros) -> Quota {
        let (limit, detail) = (self.limit, Detail::Account(self.terms));
        Quota { limit, capacity: limit, period, detail }
    }
}

impl WindowDebts {
    /// `units` may be a refund, or none: the terms are kept for a unconfirmed debt too.
    pub fn add(
        &mut self,
        quota: &Quota,
        units: i64,
        at: Receipt,
        window_end: Micros,
        closes: Monotonic,
    ) {
        let Some(&terms) = quota.account() else { return };
        let (limit, lapses) = (quota.limit, closes + Span(terms.keep()));
        let place = self.0.partition_point(|debt| debt.window_end < window_end);
        match self.0.get_mut(place).filter(|debt| debt.window_end == window_end) {
            Some(debt) => {
                let units = Units((debt.units.0 + units).clamp(0, MAX_USED));
                *debt = WindowDebt { units, limit, terms, ..*debt };
            }
            None => {
                let units = Units(units.max(0));
                self.0.insert(place, WindowDebt { units, at, window_end, lapses, limit, terms });
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_WINDOWS));
    }

    pub fn total(&self) -> i64 {
        self.0.iter().map(|debt| debt.units.0).sum()
    }

    pub fn last(&self) -> Option<&WindowDebt> {
        self.0.last()
    }

    /// Leaves only the latest terms.
    pub fn take_due(&mut self) -> Vec<WindowDebt> {
        let terms = self.last().map(|debt| WindowDebt { units: Units::ZERO, ..*debt });
        let mut due = std::mem::replace(&mut self.0, terms.into_iter().collect());
        due.retain(|debt| debt.units > Units::ZERO);
        due
    }
}
