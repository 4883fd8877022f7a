//! Never more than `limit` in any span of `per`.
//!
//! Units are filed under the time at which they stop counting, rounded up to a fiftieth of the
//! period, so a key holds about fifty entries whatever its limit.

use super::{Definition, Meter, Quota, Spend, State};
use crate::time::Micros;

const STEPS: i64 = 50;

pub(super) static DEFINITION: Definition = Definition {
    name: "slidingWindow",
    key_suffixes: &[""],
    lua: ("sliding_window", include_str!("sliding_window.lua")),
    load: |state, quota, now| Some(Box::new(Log::load(state, quota, now)?)),
};

struct Step {
    units: i64,
    ends: Micros,
}

pub(super) struct Log {
    /// Oldest first.
    steps: Vec<Step>,
    quota: Quota,
    now: Micros,
}

impl Log {
    pub(super) fn load(state: &[i64], quota: &Quota, now: Micros) -> Option<Self> {
        let (pairs, []) = state.as_chunks::<2>() else { return None };
        let steps = pairs.iter().map(|&[units, ends]| Step { units, ends });
        Some(Self { steps: steps.filter(|step| now < step.ends).collect(), quota: *quota, now })
    }
}

impl Meter for Log {
    fn state(&self) -> State {
        self.steps.iter().flat_map(|step| [step.units, step.ends]).collect()
    }

    fn used(&self) -> i64 {
        self.steps.iter().fold(0, |used, step| step.units.saturating_add(used).min(1 << 60))
    }

    fn until_room(&self, units: i64) -> Micros {
        let mut excess = self.used() + units - self.quota.capacity;
        let mut wait = 0;
        for step in &self.steps {
            if excess <= 0 {
                break;
            }
            excess -= step.units;
            wait = step.ends - self.now;
        }
        wait
    }

    fn until_full(&self) -> Micros {
        self.receipt() - self.now
    }

    fn take(&mut self, spend: Spend) {
        let width = (self.quota.period / STEPS).max(1);
        let ends = (self.now + spend.life + width - 1) / width * width;
        match self.steps.last_mut() {
            // After the clock steps back, the newest step is later than `ends`, and takes them.
            Some(newest) if ends <= newest.ends => newest.units += spend.units,
            _ => self.steps.push(Step { units: spend.units, ends }),
        }
    }

    fn receipt(&self) -> i64 {
        self.steps.last().map_or(self.now, |newest| newest.ends)
    }

    fn refund(&mut self, units: i64, receipt: i64) {
        if let Some(step) = self.steps.iter_mut().find(|step| step.ends == receipt) {
            step.units -= units;
        }
        self.steps.retain(|step| step.units > 0);
    }
}
