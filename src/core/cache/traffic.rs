//! For `localShare: observed`: the part of a counter's requests that come through this proxy.
//!
//! Redis counts the whole fleet's. Each reply shows how far that count has moved since this proxy
//! last saw it, and how much of the move was this proxy's own.

use super::{Kind, Shared, Table};
use crate::request::Counter;
use crate::stored::entry::Entry;
use crate::time::{Monotonic, Now, Span};

/// Counts are held in parts of this many.
const SCALE: f64 = 256.0;
/// Older requests fade, so that the share follows a change in routing.
const HALF_LIFE: Span = Span::seconds(10);
/// But a slow client keeps this many, or its share would be noise.
const MIN_SAMPLE: f64 = 64.0;
/// An even share has the weight of this many requests, so that a few prove little.
const PRIOR: f64 = 4.0;

/// The fleet's count, as a reply gave it.
#[derive(Clone, Copy)]
pub struct Sample {
    /// What this proxy has just added.
    pub own: i64,
    pub total: i64,
    /// Changes when the count starts again.
    pub window: i64,
}

#[derive(Default)]
struct History {
    last_total: i64,
    window: i64,
    own: f64,
    all: f64,
    at: Monotonic,
}

/// How long a count runs, and how long a share is believed after its last request.
pub fn horizon(counter: &Counter) -> Span {
    counter.period().clamp(Span::seconds(60), Span::seconds(3_600))
}

pub fn observe(table: &Table<impl Shared>, counter: &Counter, sample: Sample, now: Now) {
    table.edit(Kind::Traffic.id(counter), now, |entry| {
        let mut history = History::read(entry).unwrap_or_default();
        history.add(sample, now.monotonic);
        history.write(entry, counter);
        Some((true, ()))
    });
}

/// From 0 to 1. Asking keeps it alive, so that it lasts as long as the outage does.
pub fn share(table: &Table<impl Shared>, counter: &Counter, replicas: i64, now: Now) -> f64 {
    let share = table.edit(Kind::Traffic.id(counter), now, |entry| {
        let mut history = History::read(entry)?;
        let is_ageing = now.monotonic - history.at > horizon(counter) / 4;
        history.at = now.monotonic;
        history.write(entry, counter);
        Some((is_ageing, history.share(replicas)))
    });
    share.unwrap_or(1.0 / replicas as f64)
}

impl History {
    fn add(&mut self, Sample { own, total, window }: Sample, now: Monotonic) {
        let half_lives = (now - self.at).0 as f64 / HALF_LIFE.0 as f64;
        let kept = (-half_lives).exp2().max(MIN_SAMPLE / self.all).min(1.0);
        let seen = if window == self.window { self.last_total } else { 0 };
        self.own = self.own * kept + own as f64;
        self.all = self.all * kept + (total - seen).max(0) as f64;
        (self.last_total, self.window, self.at) = (total.max(seen), window, now);
    }

    /// A proxy looks only just after a request of its own, which would flatter it by a half.
    fn share(&self, replicas: i64) -> f64 {
        (self.own - 0.5 + PRIOR / replicas as f64) / (self.all - 0.5 + PRIOR)
    }

    fn read(entry: &Entry) -> Option<Self> {
        let &[last_total, window, own, all, at] = entry.state.as_slice() else { return None };
        Some(Self {
            last_total,
            window,
            own: own as f64 / SCALE,
            all: all as f64 / SCALE,
            at: Monotonic(at),
        })
    }

    fn write(&self, entry: &mut Entry, counter: &Counter) {
        entry.state = smallvec::smallvec![
            self.last_total,
            self.window,
            (self.own * SCALE) as i64,
            (self.all * SCALE) as i64,
            self.at.0,
        ];
        entry.priority.life = horizon(counter).0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of four proxies' shares, after requests that went to these in turn, 10 ms apart.
    fn shares(route: impl Iterator<Item = usize>) -> [f64; 4] {
        let mut histories: [History; 4] = Default::default();
        for (proxy, total) in route.zip(1..) {
            histories[proxy].add(Sample { own: 1, total, window: 1 }, Monotonic(total * 10_000));
        }
        histories.map(|history| history.share(4))
    }

    #[test]
    fn shares_follow_the_traffic() {
        let skewed = || [0, 0, 1, 0, 0, 2, 0, 0, 3, 0].into_iter().cycle();
        for (share, expected) in shares(skewed().take(1_000)).into_iter().zip([0.7, 0.1, 0.1, 0.1])
        {
            assert!((share - expected).abs() < 0.01, "{share}");
        }
        let moved = shares(skewed().take(1_000).chain((0..4).cycle().take(6_000)));
        assert!(moved.iter().all(|share| (share - 0.25).abs() < 0.01), "{moved:?}");
    }

    #[test]
    fn a_few_requests_do_not_add_up_to_much_more_than_the_whole() {
        for count in 4..40 {
            assert!(shares((0..4).cycle().take(count)).iter().sum::<f64>() < 1.05);
        }
    }
}
