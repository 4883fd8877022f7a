//! The changes that can be made to a counter.

use std::cmp::Ordering;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use super::Quota;
use crate::time::{Span, Wall};

/// It is stored in shared data, so add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Takes `cost` if it fits.
    Take { cost: Units, owner: Owner },
    /// Gives back what a `Take` took.
    Refund { units: Units, receipt: Receipt },
    /// Adds units that are already spent, stopping when `ceiling` are used.
    Charge { units: Units, ceiling: Units, life: Span },
    /// Extends a permit's lease, or takes the permit again if it lapsed and there is room.
    Renew { units: Units, owner: Owner },
    /// Writes nothing.
    Look,
    /// Empties the counter.
    Reset,
    /// Counts units that a response has confirmed, and starts a ban if none is left then.
    Confirm { units: Units },
    /// Starts a ban that was decided without Redis.
    Ban { until: Wall },
    /// An account's `Charge`, to the window that the units were admitted in. Redis learns of the units
    /// from the total that goes with it. `ceiling` means nothing.
    Record { units: Units, ceiling: Option<Units>, at: Receipt },
    /// An account's `Refund`, as release 0.3.0 left it in a handover. `sources` means nothing.
    Return { units: Units, sources: [i64; 3], at: Receipt },
}

/// What limits and costs are measured in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Units(pub i64);

/// Who holds a `concurrency` permit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner(pub i64);

/// Identifies a `Take`, so that a refund goes only where the charge went. An account's is its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt(pub i64);

impl Units {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);
    /// The deepest overdraft.
    pub const MAX: Self = Self(super::MAX_USED);
}

impl Add for Units {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Units {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Owner {
    /// Owners stay below this, to be exact in Lua.
    const COUNT: u64 = 1 << 52;

    pub fn from_seed(seed: u64) -> Self {
        Self((seed % Self::COUNT) as i64).next()
    }

    pub fn next(self) -> Self {
        Self(self.0 % Self::COUNT as i64 + 1)
    }
}

/// A permit's receipt is its owner.
impl From<Owner> for Receipt {
    fn from(owner: Owner) -> Self {
        Self(owner.0)
    }
}

impl Op {
    /// Changes an account only by the total that goes with it, and by the limit that it is sent with.
    pub const RESTATE: Self = Self::Record { units: Units::ZERO, ceiling: None, at: Receipt(0) };

    /// Adds units that have been admitted, however far past the limit.
    pub fn excess(units: Units, quota: &Quota, at: Receipt) -> Self {
        match quota.account() {
            Some(_) => Self::Record { units, ceiling: None, at },
            None => Self::Charge { units, ceiling: Units::MAX, life: Span(quota.period) },
        }
    }

    /// What turns a `deposit` into a final `cost`, if they differ.
    pub fn correction(
        deposit: Units,
        cost: Units,
        quota: &Quota,
        receipt: Receipt,
    ) -> Option<Self> {
        match cost.cmp(&deposit) {
            Ordering::Equal => None,
            Ordering::Greater => Some(Self::excess(cost - deposit, quota, receipt)),
            Ordering::Less => Some(Self::Refund { units: deposit - cost, receipt }),
        }
    }

    /// The units of a `Charge` or a `Record`, and for an account when they were admitted.
    pub fn admitted(self) -> Option<(Units, Receipt)> {
        match self {
            Self::Charge { units, .. } => Some((units, Receipt::default())),
            Self::Record { units, at, .. } => Some((units, at)),
            _ => None,
        }
    }
}
