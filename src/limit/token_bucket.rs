//! Starts full, holds `burst`, refills continuously.

use super::{Definition, HORIZON, Meter, Quota, Spend};
use crate::time::Micros;

pub(super) static DEFINITION: Definition = Definition {
    name: "tokenBucket",
    key_suffixes: &[""],
    lua: include_str!("token_bucket.lua"),
    load: |state, quota, now| Some(Box::new(Bucket::load(state, quota, now)?)),
};

/// Exactly `used - progress / period` units count at the time `at`.
pub(super) struct Bucket {
    used: i64,
    progress: i64,
    at: Micros,
    /// When the bucket was last full. Refill has already paid for any older charge.
    pub(super) epoch: i64,
    quota: Quota,
    now: Micros,
    retuned: bool,
}

impl Bucket {
    pub(super) fn load(state: &[i64], quota: &Quota, now: Micros) -> Option<Self> {
        let [used, progress, at, rate, epoch] = match state {
            [] => [0, 0, now, quota.limit, now],
            stored => stored.try_into().ok()?,
        };
        if rate < 1 || progress >= quota.period {
            return None;
        }
        // The time since the last request refills at the rate of that request, as the key's
        // expiry assumed. A clock that stepped back refills nothing until it has caught up.
        let period = i128::from(quota.period);
        let refill = i128::from((now - at).max(0)) * i128::from(rate) + i128::from(progress);
        let (used, progress) = match i64::try_from(refill / period) {
            Ok(whole) if whole < used => (used - whole, (refill % period) as i64),
            _ => (0, 0),
        };
        let retuned = rate != quota.limit;
        Some(Self { used, progress, at: at.max(now), epoch, quota: *quota, now, retuned })
    }

    /// How much refilling it takes until no more than `level` units count.
    pub(super) fn drain_time(&self, level: i64) -> Micros {
        let excess = i128::from(self.used - level) * i128::from(self.quota.period);
        let excess = (excess - i128::from(self.progress)).max(0);
        let rate = i128::from(self.quota.limit);
        ((excess + rate - 1) / rate).min(i128::from(HORIZON)) as Micros
    }

    /// How long it takes to refill for `span`: longer, after the clock has stepped back.
    pub(super) fn until_refilled(&self, span: Micros) -> Micros {
        if span > 0 { self.at - self.now + span } else { 0 }
    }

    pub(super) fn give_back(&mut self, units: i64) {
        self.used = (self.used - units).max(0);
        if self.used == 0 {
            self.progress = 0;
        }
    }
}

impl Meter for Bucket {
    fn state(&self) -> Vec<i64> {
        vec![self.used, self.progress, self.at, self.quota.limit, self.epoch]
    }

    fn used(&self) -> i64 {
        self.used
    }

    fn until_room(&self, units: i64) -> Micros {
        self.until_refilled(self.drain_time(self.quota.capacity - units))
    }

    fn until_full(&self) -> Micros {
        self.until_refilled(self.drain_time(0))
    }

    fn take(&mut self, spend: Spend) {
        if self.used == 0 {
            self.epoch = self.at;
        }
        self.used += spend.units;
    }

    fn receipt(&self) -> i64 {
        self.epoch
    }

    fn refund(&mut self, units: i64, receipt: i64) {
        if receipt == self.epoch {
            self.give_back(units);
        }
    }

    fn retuned(&self) -> bool {
        self.retuned
    }
}
