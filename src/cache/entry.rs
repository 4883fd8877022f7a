//! What the cache knows of one counter. The fields and their order are a stored format.

use serde::{Deserialize, Serialize};

use crate::limit::Tally;
use crate::time::{Micros, Now};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    /// First, so that it can be decoded alone.
    pub worth: Worth,
    /// The algorithm's state, on the clock of whoever began it: Redis's, or this proxy's wall clock.
    pub state: Vec<i64>,
    /// That clock less the steady one.
    pub skew: Micros,
    /// When Redis reported the state, on its own clock.
    pub reported_at: Micros,
    pub unpaid: Option<Unpaid>,
}

/// How much would be lost by evicting an entry.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Worth {
    pub refused: bool,
    /// The part of the capacity that was used when the entry was written, out of `u16::MAX`.
    pub spent: u16,
    /// How long that was to last.
    pub life: Micros,
}

/// What was admitted without Redis, and what it takes to charge it there later.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Unpaid {
    /// Units that Redis has certainly not seen.
    pub owed: i64,
    /// Units whose calls Redis may have run.
    pub doubted: i64,
    pub doubted_at: Micros,
    /// The low bits of the rule's identity.
    pub rule: u64,
    pub limit: i64,
    pub capacity: i64,
    pub weight: i64,
    pub plain_key: Vec<u8>,
}

impl Entry {
    pub fn fresh(now: Now) -> Self {
        Self { skew: now.wall - now.steady, ..Self::default() }
    }

    pub fn clock(&self, now: Now) -> Micros {
        now.steady + self.skew
    }

    pub fn record(&mut self, tally: &Tally) {
        let reading = tally.reading(0);
        let spent = 1.0 - reading.remaining as f64 / reading.capacity as f64;
        self.worth.spent = (spent * f64::from(u16::MAX)) as u16;
        self.worth.life = reading.reset;
        self.state = tally.state();
    }
}

impl Worth {
    /// Refused keys come last of all. What was spent is taken to fade evenly.
    pub fn rank(self, life_left: Micros) -> (bool, u64) {
        let fading = life_left as f64 / self.life.max(1) as f64;
        (self.refused, (f64::from(self.spent) * fading * 1e6) as u64)
    }
}

impl Unpaid {
    /// Keeps what still counts, given that `used` weighted units do. The oldest lapse first, and
    /// doubts come from the start of an outage.
    pub fn fade(&mut self, used: i64) {
        let weight = self.weight.max(1);
        let counting = (used + weight - 1) / weight;
        self.owed = self.owed.min(counting);
        self.doubted = self.doubted.min(counting - self.owed);
    }

    pub fn is_empty(&self) -> bool {
        self.owed <= 0 && self.doubted <= 0
    }
}
