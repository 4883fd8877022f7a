//! How a proxy that counts alone keeps to its share of a limit.
//!
//! It starts from the whole fleet's state, and counts each unit several times over, for the proxies
//! that are doing the same unseen.

use crate::limit::{MAX_USED, Quota, Units};

/// A weight is held in parts of this many.
const SCALE: i64 = 1_024;
const MAX_WEIGHT: f64 = 100_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weight {
    scaled: i64,
    /// Added before rounding down. It differs between requests, so that fractions average out.
    dither: i64,
    /// Whether the limit is rounded up to give each proxy a whole share.
    rounds_up: bool,
}

impl Weight {
    pub const ONE: Self = Self::even(1);

    pub const fn even(proxies: i64) -> Self {
        Self { scaled: proxies * SCALE, dither: 0, rounds_up: true }
    }

    /// `serial` counts up from one request to the next.
    pub fn of_share(share: f64, serial: i64) -> Self {
        // The golden ratio spreads consecutive numbers evenly.
        let dither = serial.rem_euclid(SCALE) * 633 % SCALE;
        let scaled = (share.recip().clamp(1.0, MAX_WEIGHT) * SCALE as f64) as i64;
        Self { scaled: scaled.max(SCALE), dither, rounds_up: false }
    }

    /// Rounded down.
    pub fn whole(self) -> i64 {
        self.scaled / SCALE
    }

    pub fn is_one(self) -> bool {
        self.scaled == SCALE
    }

    pub fn weigh(self, units: Units) -> Units {
        if self.is_one() {
            return units.min(Units::MAX);
        }
        let scaled = i128::from(units.0) * i128::from(self.scaled) + i128::from(self.dither);
        Units((scaled / i128::from(SCALE)).min(MAX_USED.into()) as i64)
    }

    /// This proxy's part of an amount.
    pub fn share_of(self, amount: i64) -> i64 {
        if self.is_one() {
            return amount;
        }
        (i128::from(amount) * i128::from(SCALE) / i128::from(self.scaled)) as i64
    }

    pub fn quota(self, quota: &Quota) -> Quota {
        let step = if self.rounds_up { self.whole() } else { 1 };
        let round_up = |amount: i64| (amount + step - 1) / step * step;
        Quota { limit: round_up(quota.limit), capacity: round_up(quota.capacity), ..*quota }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fractional_weight_averages_out() {
        let total: i64 =
            (0..700).map(|serial| Weight::of_share(0.7, serial).weigh(Units::ONE).0).sum();
        assert!((998..=1002).contains(&total), "{total}");
    }
}
