//! The numbers that a rule, or one of its overrides, gives an algorithm for one request.

use smallvec::{SmallVec, smallvec};

use super::{Boundaries, MAX_AMOUNT};
use crate::time::Micros;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// Units per period.
    pub limit: i64,
    /// The most that can be spent at once.
    pub capacity: i64,
    /// `per`, or the lease of a permit.
    pub period: Micros,
    pub detail: Detail,
}

/// What only one algorithm needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    None,
    MaxDelay(Micros),
    Calendar(Boundaries),
    /// The limit has no `burst`, so the window of a bounded bucket holds it.
    Bounded,
}

impl Quota {
    /// The limit of a client that an `adjustable` rule must still ask Redis about.
    pub const UNLIMITED: i64 = MAX_AMOUNT + 1;

    pub fn is_unlimited(&self) -> bool {
        self.limit == Self::UNLIMITED
    }

    /// Whether the answer depends on a counter.
    pub fn counts(&self) -> bool {
        self.limit > 0 && !self.is_unlimited()
    }

    pub fn max_delay(&self) -> Micros {
        if let Detail::MaxDelay(delay) = self.detail { delay } else { 0 }
    }

    pub fn calendar(&self) -> Option<Boundaries> {
        if let Detail::Calendar(boundaries) = self.detail { Some(boundaries) } else { None }
    }
}

impl Detail {
    /// As the script is given it.
    pub fn numbers(self) -> SmallVec<[i64; 8]> {
        match self {
            Self::None => smallvec![0],
            Self::MaxDelay(delay) => smallvec![delay],
            Self::Calendar(Boundaries { start, end, next_end }) => smallvec![start, end, next_end],
            Self::Bounded => smallvec![1],
        }
    }
}
