//! What one client asked of one limit, as if nothing had been refused.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use weir_core::limit::{Algorithm, MAX_AMOUNT, Owner, Quota, Tally, Units};
use weir_core::policy::Settings;
use weir_core::request::Counter;
use weir_core::time::{Micros, SECOND, Span, Wall};

#[derive(Default)]
pub struct Demand {
    /// The most units in one period, or requests in flight.
    pub busiest: i64,
    window: Vec<i64>,
    in_flight: BinaryHeap<Reverse<Wall>>,
    /// For a bucket, one for each way in which it can refuse.
    rates: Vec<Rate>,
}

/// What one request asks.
#[derive(Clone, Copy)]
pub struct Ask {
    pub time: Wall,
    pub duration: Span,
    /// The room that it needs to pass, and what it leaves used.
    pub needs: i64,
    pub spends: i64,
}

/// The least rate at which a bucket must refill, in units a microsecond.
///
/// A request passes if, since every earlier moment, no more was asked than `slack` and the refill of
/// that time and `lead`. So the rate is the steepest line from the running total at an earlier moment.
/// Only the lower convex hull of those points can give it, and a point that is passed over for a
/// steeper line is never needed again.
#[derive(Default)]
struct Rate {
    hull: VecDeque<(Micros, i64)>,
    total: i64,
    /// As a fraction. With no time under it, no rate is enough.
    steepest: Option<(i64, Micros)>,
}

impl Demand {
    /// `burst` is the rule's own, if it has one.
    pub fn add(&mut self, counter: &Counter, burst: Option<i64>, ask: Ask) {
        let (algorithm, Quota { period, .. }) = (counter.algorithm(), counter.quota);
        if algorithm.leases() {
            while self.in_flight.peek().is_some_and(|Reverse(ends)| *ends <= ask.time) {
                self.in_flight.pop();
            }
            self.in_flight.push(Reverse(ask.time + ask.duration));
            self.busiest = self.busiest.max(self.in_flight.len() as i64);
            return;
        }
        let is_sliding = algorithm == Algorithm::SlidingWindow
            || (algorithm == Algorithm::BoundedBucket && burst.is_none());
        let window = if is_sliding { Algorithm::SlidingWindow } else { Algorithm::FixedWindow };
        let boundless = Quota { limit: MAX_AMOUNT, capacity: MAX_AMOUNT, ..counter.quota };
        if let Some(mut tally) = Tally::open(window, &self.window, &boundless, ask.time.0) {
            self.busiest = self.busiest.max(tally.used() + ask.needs);
            tally.overdraw(Units(ask.spends), Owner::default());
            self.window = tally.state().to_vec();
        }
        let by_capacity = |capacity: Option<i64>, spare| {
            capacity.map_or((period, spare), |capacity| (0, capacity + spare))
        };
        let (time, terms) = match counter.rule.settings {
            _ if is_sliding => return,
            Settings::TokenBucket { .. } => (ask.time.0, [Some(by_capacity(burst, 0)), None]),
            Settings::SpringCloudGateway { .. } => {
                (ask.time.0 - ask.time.0 % SECOND, [Some(by_capacity(burst, 0)), None])
            }
            Settings::LeakyBucket { queue, max_delay } => {
                (ask.time.0, [Some(by_capacity(queue, 1)), Some((max_delay, ask.needs))])
            }
            _ => return,
        };
        if self.rates.is_empty() {
            self.rates = terms.iter().flatten().map(|_| Rate::default()).collect();
        }
        self.rates
            .iter_mut()
            .zip(terms.into_iter().flatten())
            .for_each(|(rate, (lead, slack))| rate.add(time, ask, lead, slack));
    }

    /// The smallest limit that would have refused it nothing. `None` if its bursts fit no limit.
    pub fn needed_limit(&self, period: Micros) -> Option<i64> {
        let least = if self.rates.is_empty() { self.busiest } else { 1 };
        self.rates.iter().filter_map(|rate| rate.steepest).try_fold(least, |most, (units, span)| {
            let limit = (i128::from(units) * i128::from(period) + i128::from(span) - 1)
                .checked_div(span.into())?;
            Some(most.max(limit.min(MAX_AMOUNT.into()) as i64))
        })
    }
}

/// Compares two slopes, each as a rise and a run.
fn is_steeper((rise, run): (i64, Micros), (other_rise, other_run): (i64, Micros)) -> bool {
    i128::from(rise) * i128::from(other_run) > i128::from(other_rise) * i128::from(run)
}

impl Rate {
    fn add(&mut self, time: Micros, ask: Ask, lead: Micros, slack: i64) {
        let slope = |from: (Micros, i64), to: (Micros, i64)| (to.1 - from.1, to.0 - from.0);
        let point = (time, self.total);
        if self.hull.back().is_none_or(|last| last.0 < time) {
            while let Some(before) = self.hull.len().checked_sub(2).map(|place| self.hull[place])
                && !is_steeper(slope(before, point), slope(before, self.hull[self.hull.len() - 1]))
            {
                self.hull.pop_back();
            }
            self.hull.push_back(point);
        }
        let target = (time + lead, self.total.saturating_add(ask.needs) - slack);
        loop {
            let line = slope(self.hull[0], target);
            if is_steeper(line, self.steepest.unwrap_or((0, 1))) {
                self.steepest = Some(line);
            }
            match self.hull.get(1) {
                Some(next)
                    if !is_steeper(slope(self.hull[0], *next), self.steepest.unwrap_or((0, 1))) =>
                {
                    self.hull.pop_front()
                }
                _ => break,
            };
        }
        self.total = self.total.saturating_add(ask.spends);
    }
}
