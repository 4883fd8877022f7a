//! An account in the simulation's Redis: a Rust twin for each of its windows.

use weir_core::limit::{Algorithm, Balance, Op, Quota, Sources, Tally};
use weir_core::time::{Micros, SECOND};

use crate::fixtures::START;

/// Each client buys so much credit at each of these times.
pub const PURCHASE: i64 = 15;
pub const PURCHASES: [Micros; 2] = [0, START + 4 * SECOND];

#[derive(Default)]
pub struct Books {
    pub windows: Vec<Balance>,
    pub credit_left: i64,
    pub purchases: usize,
}

fn state(
    Balance { allowance, ends, start, credit, overage, .. }: Balance,
    credit_left: i64,
) -> Vec<i64> {
    vec![allowance, ends, start, credit, overage, credit_left]
}

impl Books {
    /// The window that an operation is about.
    pub fn open(&mut self, quota: &Quota, op: Op, now: Micros) -> Tally {
        let due = PURCHASES.iter().filter(|time| **time <= now).count().max(self.purchases);
        self.credit_left += PURCHASE * (due - std::mem::replace(&mut self.purchases, due)) as i64;
        let time = match op {
            Op::Record { at, .. } | Op::Return { at, .. } => {
                if self.windows.last().is_some_and(|it| at.0 < it.ends) {
                    at.0
                } else {
                    at.0.min(now)
                }
            }
            _ => now,
        };
        let latest = self.windows.last().filter(|it| time == now && now < it.ends);
        let window = latest.or(self.windows.iter().find(|it| (it.start..it.ends).contains(&time)));
        let state = state(window.copied().unwrap_or_default(), self.credit_left);
        Tally::open(Algorithm::Account, &state, quota, time).unwrap()
    }

    /// Gives the reply.
    pub fn close(&mut self, tally: &Tally) -> Vec<i64> {
        let balance = tally.balance().unwrap();
        if tally.changed() {
            self.windows.retain(|it| it.start != balance.start);
            self.windows
                .insert(self.windows.partition_point(|it| it.start < balance.start), balance);
            self.credit_left = balance.credit_left;
        }
        let Sources { credit, overage, overdraft } = balance.sources;
        let mut reply = state(self.windows.last().copied().unwrap_or_default(), self.credit_left);
        reply.extend([tally.receipt().0, credit, overage, overdraft]);
        reply
    }
}
