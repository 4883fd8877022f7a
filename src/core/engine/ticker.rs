//! The host's one timer, and the clock that deadlines run on.
//!
//! A worker too busy to tick is too busy to read Redis's replies. Its responsive clock leaves that
//! time out, so that a busy worker is not taken for an outage.

use crate::time::{MILLISECOND, Monotonic, Now, Responsive, Span};

/// How often to tick while anything waits.
pub(super) const FAST_TICK: Span = Span::milliseconds(10);
const SLOWEST_TICK: Span = Span::seconds(1);
/// Envoy's ticks are about 4 ms coarse.
const USUAL_LATENESS: Span = Span::milliseconds(8);
/// What a turn of the event loop counts for when it makes the tick late. A call takes several turns
/// to come back, however long each lasts.
const BUSY_TURN: Span = Span::milliseconds(4);

#[derive(Default)]
pub(super) struct Ticker {
    /// When it was set, and when it is due.
    set: Option<(Monotonic, Monotonic)>,
    /// The host's timer repeats with this period, from the tick that has just come.
    repeating: Option<(Monotonic, Span)>,
    /// All the time that the responsive clock has left out.
    left_out: Span,
}

impl Ticker {
    pub fn clock(&self, now: Now) -> Responsive {
        let stands_at =
            self.set.map_or(now.monotonic, |(_, due)| now.monotonic.min(due + USUAL_LATENESS));
        Responsive(stands_at.0) - self.left_out
    }

    pub fn is_fast(&self) -> bool {
        self.set.is_some_and(|(set_at, due)| due - set_at <= FAST_TICK)
    }

    pub fn on_tick(&mut self, now: Now) {
        self.repeating = self.set.map(|(set_at, due)| (now.monotonic, due - set_at));
        if let Some((set_at, due)) =
            self.set.take().filter(|(_, due)| now.monotonic > *due + USUAL_LATENESS)
        {
            let busy_since = set_at.max(due - FAST_TICK);
            self.left_out = self.left_out + (now.monotonic - busy_since) - BUSY_TURN;
        }
    }

    /// The wait to set, unless the timer will fire by then anyway.
    pub fn arm(&mut self, wait: Option<Span>, now: Now) -> Option<Span> {
        let wait = wait.unwrap_or(SLOWEST_TICK).clamp(Span(1), SLOWEST_TICK);
        let wait = Span::milliseconds((wait.0 + MILLISECOND - 1) / MILLISECOND);
        let is_sooner =
            self.set.is_none_or(|(_, due)| now.monotonic + wait + Span(MILLISECOND) < due);
        if !is_sooner {
            return None;
        }
        self.set = Some((now.monotonic, now.monotonic + wait));
        (self.repeating.take() != Some((now.monotonic, wait))).then_some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::at;
    use super::*;

    #[test]
    fn a_punctual_tick_counts_in_full_and_a_late_one_as_one_short_turn() {
        let mut timer = Ticker::default();
        for (set, fires, clock) in [(0, 14, 14), (14, 500, 18), (500, 510, 28)] {
            assert_eq!(timer.arm(Some(FAST_TICK), at(set)), (set == 0).then_some(FAST_TICK));
            timer.on_tick(at(fires));
            assert_eq!(timer.clock(at(fires)), Responsive(clock * MILLISECOND));
        }
    }
}
