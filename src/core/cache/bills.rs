//! What an account admitted in Redis's absence, window by window. Unlike other debts it does not fade,
//! since a closed window is still billed. This is a stored format.

use serde::{Deserialize, Serialize};

use crate::limit::{AccountTerms, Detail, MAX_USED, Quota, Receipt, Units};
use crate::time::{Micros, Monotonic, Span};

/// The windows that one client's debt can span. Past this, the oldest is given up.
const MAX_BILLS: usize = 64;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Bills(Vec<Bill>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bill {
    pub units: Units,
    /// When the first of them was admitted.
    pub at: Receipt,
    window_end: Micros,
    /// By then Redis keeps the window no longer.
    lapses: Monotonic,
    limit: i64,
    terms: AccountTerms,
}

impl Bill {
    /// As it was when the units were admitted.
    pub fn quota(&self, period: Micros) -> Quota {
        let (limit, detail) = (self.limit, Detail::Account(self.terms));
        Quota { limit, capacity: limit, period, detail }
    }
}

impl Bills {
    /// `units` may be a refund, or none: the terms are kept for a doubted debt too.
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
        let place = self.0.partition_point(|bill| bill.window_end < window_end);
        match self.0.get_mut(place).filter(|bill| bill.window_end == window_end) {
            Some(bill) => {
                let units = Units((bill.units.0 + units).clamp(0, MAX_USED));
                *bill = Bill { units, limit, terms, ..*bill };
            }
            None => {
                let units = Units(units.max(0));
                self.0.insert(place, Bill { units, at, window_end, lapses, limit, terms });
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_BILLS));
    }

    pub fn total(&self) -> i64 {
        self.0.iter().map(|bill| bill.units.0).sum()
    }

    pub fn last(&self) -> Option<&Bill> {
        self.0.last()
    }

    pub fn lapse(&self) -> Option<Monotonic> {
        self.last().map(|bill| bill.lapses)
    }

    /// Leaves only the latest terms.
    pub fn take_due(&mut self) -> Vec<Bill> {
        let terms = self.last().map(|bill| Bill { units: Units::ZERO, ..*bill });
        let mut due = std::mem::replace(&mut self.0, terms.into_iter().collect());
        due.retain(|bill| bill.units > Units::ZERO);
        due
    }
}
