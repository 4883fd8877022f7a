//! What one seed puts a fleet through.

use std::ops::Range;

use fastrand::Rng;
use weir::time::{MILLISECOND, Micros, SECOND};

pub const TIMEOUT: Micros = 100 * MILLISECOND;
/// Requests arrive until then, and all is quiet by `END`.
pub const LAST_REQUEST: Micros = 9 * SECOND;
pub const END: Micros = 16 * SECOND;

pub const USER: usize = 0;
pub const TEAM: usize = 1;
pub const RATE: usize = 2;
pub const SLOTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    /// Every call is answered in time, though scripts are flushed and Redis's clock steps back.
    Calm,
    /// Calm, but for one outage.
    Outage(Failure),
    /// Streams close, replies are late or lost, clients leave, and outages come and go.
    Rough,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Refusing,
    Frozen,
    ReadOnly,
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub weather: Weather,
    pub outages: Vec<(Range<Micros>, Failure)>,
    pub proxies: usize,
    pub workers: usize,
    pub sharded: bool,
    pub longest_hop: Micros,
    pub policy: String,
}

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let failures = [Failure::Refusing, Failure::Frozen, Failure::ReadOnly];
        let weather = [Weather::Calm, Weather::Outage(failures[random.usize(..3)]), Weather::Rough]
            [random.usize(..3)];
        let mut span = |from: Micros, longest: Micros| {
            let start = from + random.i64(0..SECOND);
            start..start + random.i64(SECOND / 10..longest)
        };
        let outages = match weather {
            Weather::Calm => Vec::new(),
            Weather::Outage(failure) => vec![(span(0, 2 * SECOND), failure)],
            Weather::Rough => failures
                .iter()
                .zip(0..)
                .map(|(failure, n)| (span(n * 3 * SECOND, 2 * SECOND), *failure))
                .collect(),
        };

        // The first two rules refill nothing within a run, so every unit can be accounted for.
        let mut quota = |limits| {
            let algorithm = ["tokenBucket", "fixedWindow", "slidingWindow"][random.usize(..3)];
            format!(
                "algorithm: {algorithm}, limit: {}, per: 366d, cost: {{from: query.cost, default: 1}}",
                random.i64(limits)
            )
        };
        let (user, team, sharded) = (quota(5..40), quota(30..120), random.bool());
        let policy = format!(
            "{{domain: test, redis: {{timeout: 100ms, sharded: {sharded}}}, local: {{maxKeys: 128}}, rules: [
              {{name: user, match: {{path: /quota}}, key: query.user, {user}}},
              {{name: team, match: {{path: /quota}}, key: query.team, {team}}},
              {{name: rate, match: {{path: /rate}}, limit: 100, per: 1s, burst: 60, prefetch: {}, onRedisError: deny}},
              {{name: slots, match: {{path: /slots}}, algorithm: concurrency, limit: 3, lease: 300ms, onRedisError: deny}}]}}",
            random.bool()
        );
        let longest_hop = random.i64(100..10 * MILLISECOND);
        Self {
            seed,
            weather,
            outages,
            proxies: random.usize(1..5),
            workers: random.usize(1..4),
            sharded,
            longest_hop,
            policy,
        }
    }

    pub fn outage_at(&self, time: Micros) -> Option<&(Range<Micros>, Failure)> {
        self.outages.iter().find(|(span, _)| span.contains(&time))
    }
}
