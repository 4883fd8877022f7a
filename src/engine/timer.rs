//! The worker's one timer, and a clock that stands still while its tick is overdue.
//!
//! A worker too busy to tick is too busy to read Redis's replies. Deadlines run on this patient
//! clock, so that a busy worker is not taken for an outage.

use crate::time::{MILLISECOND, Micros, Now, SECOND};

/// Envoy's ticks are about 4 ms coarse.
const USUAL_LATENESS: Micros = 8 * MILLISECOND;
const SLOWEST_TICK: Micros = SECOND;

#[derive(Default)]
pub(super) struct Timer {
    /// On the steady clock.
    due: Option<Micros>,
    /// All the time for which the patient clock has stood still.
    lateness: Micros,
}

impl Timer {
    pub fn patient(&self, now: Now) -> Micros {
        self.due.map_or(now.steady, |due| now.steady.min(due + USUAL_LATENESS)) - self.lateness
    }

    pub fn on_tick(&mut self, now: Now) {
        self.lateness = now.steady - self.patient(now);
        self.due = None;
    }

    /// The wait to set, unless the timer will fire by then anyway.
    pub fn arm(&mut self, wait: Option<Micros>, now: Now) -> Option<Micros> {
        let wait = wait.unwrap_or(SLOWEST_TICK).clamp(1, SLOWEST_TICK);
        let wait = (wait + MILLISECOND - 1) / MILLISECOND * MILLISECOND;
        let is_sooner = self.due.is_none_or(|due| now.steady + wait + MILLISECOND < due);
        is_sooner.then(|| {
            self.due = Some(now.steady + wait);
            wait
        })
    }
}
