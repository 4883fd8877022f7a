//! What is common to all algorithms. `redis/driver.lua` is its twin.

use serde::{Deserialize, Serialize};

use super::{Algorithm, HORIZON, MAX_USED, Meter, Quota, Spend};
use crate::time::Micros;

/// A change to a counter. It is stored in shared data, so add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Takes `cost` if it fits. `owner` names the request, for a leased slot.
    Take { cost: i64, owner: i64 },
    /// Gives back what a `Take` took. A leased slot's receipt is its owner.
    Refund { units: i64, receipt: i64 },
    /// Adds units that are already spent, stopping when `ceiling` are used.
    Charge { units: i64, ceiling: i64, life: Micros },
    /// Extends a slot's lease, or takes the slot again if it lapsed and there is room.
    Renew { units: i64, owner: i64 },
    /// Writes nothing.
    Look,
}

/// When a request would pass. A longer wait compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    None,
    For(Micros),
    Never,
}

/// A counter as a client is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub capacity: i64,
    pub remaining: i64,
    pub reset: Micros,
    /// For the next request of the same cost.
    pub wait: Wait,
}

impl Reading {
    /// Of a rule whose limit is 0.
    pub const CLOSED: Self = Self { capacity: 0, remaining: 0, reset: 0, wait: Wait::Never };
}

/// One counter at one moment.
pub struct Tally {
    meter: Box<dyn Meter>,
    quota: Quota,
    changed: bool,
}

impl Tally {
    /// An empty `state` is a full allowance. `None` if the algorithm could not have written it.
    pub fn open(algorithm: &Algorithm, state: &[i64], quota: &Quota, now: Micros) -> Option<Self> {
        if quota.limit < 1 || quota.period < 1 {
            return None;
        }
        let meter = (algorithm.load)(state, quota, now)?;
        Some(Self { changed: meter.retuned(), meter, quota: *quota })
    }

    /// A cost of 0 takes nothing, but needs one unit left.
    pub fn wait(&self, cost: i64) -> Wait {
        let units = cost.max(1);
        if units > self.quota.capacity {
            return Wait::Never;
        }
        match self.meter.until_room(units) {
            ..=0 => Wait::None,
            span => Wait::For(span.min(HORIZON)),
        }
    }

    pub fn fits(&self, cost: i64) -> bool {
        self.wait(cost) == Wait::None
    }

    /// Returns false for a `Take` that does not fit.
    pub fn apply(&mut self, op: Op) -> bool {
        let period = self.quota.period;
        match op {
            Op::Take { cost, .. } if !self.fits(cost) => return false,
            Op::Take { cost, owner } => self.take(Spend { units: cost, life: period, owner }),
            Op::Charge { units, ceiling, life } => {
                let units = units.min(ceiling.min(MAX_USED) - self.used());
                self.take(Spend { units, life, owner: 0 });
            }
            Op::Refund { units, receipt } => {
                self.meter.refund(units, receipt);
                self.changed = true;
            }
            Op::Renew { units, owner } => {
                self.meter.renew(Spend { units, life: period, owner });
                self.changed = true;
            }
            Op::Look => self.changed = false,
        }
        true
    }

    fn take(&mut self, spend: Spend) {
        if spend.units > 0 {
            self.meter.take(spend);
            self.changed = true;
        }
    }

    pub fn reading(&self, cost: i64) -> Reading {
        Reading {
            capacity: self.quota.capacity,
            remaining: (self.quota.capacity - self.used()).max(0),
            reset: self.until_full(),
            wait: self.wait(cost),
        }
    }

    pub fn used(&self) -> i64 {
        self.meter.used()
    }

    pub fn until_full(&self) -> Micros {
        if self.used() == 0 { 0 } else { self.meter.until_full().min(HORIZON) }
    }

    /// How long to hold the request that has just taken `cost`.
    pub fn until_turn(&self, cost: i64) -> Micros {
        self.meter.until_turn(cost)
    }

    /// For a refund of what has just been taken.
    pub fn receipt(&self) -> i64 {
        self.meter.receipt()
    }

    /// Whether the state needs writing back.
    pub fn changed(&self) -> bool {
        self.changed
    }

    pub fn state(&self) -> Vec<i64> {
        if self.used() == 0 { Vec::new() } else { self.meter.state() }
    }
}
