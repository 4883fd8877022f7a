//! What one seed puts a fleet through.

use std::ops::Range;

use fastrand::Rng;
use weir_core::time::{MILLISECOND, Micros, SECOND};

pub const TIMEOUT: Micros = 100 * MILLISECOND;
pub const LAST_REQUEST: Micros = 9 * SECOND;
/// The longest that a filter before Weir's takes over a redirected request.
pub const SLOWEST_NEIGHBOUR: Micros = 1_500 * MILLISECOND;
/// The idle policy's Redis is out for longer than a policy keeps its rules with nothing to do.
pub const LONG_OUTAGE: Range<Micros> = SECOND..72 * SECOND;

/// The policies, which all have one domain. The first is the one that is replaced and has outages.
pub const MAIN: usize = 0;
/// On another listener, with a Redis of its own that stays up.
pub const NEIGHBOUR: usize = 1;
/// After the main one in some chains, with its Redis and a tighter limit on one of its counters.
pub const SECOND_FILTER: usize = 2;
/// On a listener that has no requests for most of its own Redis's outage.
pub const IDLE: usize = 3;

/// What Redis takes for each counter in a call. A burst of thousands then outlasts the timeout.
pub const SERVICE_TIME: Micros = 15;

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
    pub policies: [String; 4],
    /// How many of them run.
    pub running: usize,
    /// When the first policy is replaced by its like.
    pub replaced_at: Option<Micros>,
    /// How many requests come to one worker at the same moment.
    pub burst: usize,
    /// In percent, for some of the rules.
    pub tolerance: Option<i64>,
}

impl Scenario {
    pub fn random(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let tolerance = [None, None, Some(2), Some(25)][random.usize(..4)];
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
        let tolerant = tolerance.map_or(String::new(), |percent| format!("tolerance: {percent}%,"));
        // These two never refuse, so Redis must end up with exactly what their requests cost.
        let [logins, tokens] = [(); 2].map(|()| {
            let algorithm = ["tokenBucket", "fixedWindow", "slidingWindow"][random.usize(..3)];
            format!("{tolerant} key: query.user, algorithm: {algorithm}, limit: 9000, per: 366d, cost: 4")
        });
        let share = ["full", "observed"][random.usize(..2)];
        let account = format!(
            "{tolerant} key: query.team, algorithm: fixedWindow, timeZone: UTC, per: 2s, limit: 10, cost: 4, keep: 30m, adjustable: true, overage: {}",
            [0, 6][random.usize(..2)]
        );
        let policy = format!(
            "{{domain: test, redis: {{timeout: 100ms, sharded: {sharded}}}, local: {{maxKeys: 128}}, rules: [
              {{name: user, match: {{path: /quota}}, key: query.user, localShare: {share}, {user}}},
              {{name: team, match: {{path: /quota}}, key: query.team, {team}}},
              {{name: rate, match: {{path: /rate}}, limit: 100, per: 1s, burst: 60, prefetch: {}, onRedisError: deny}},
              {{name: slots, match: {{path: /slots}}, algorithm: concurrency, limit: 3, lease: 300ms, onRedisError: deny}},
              {{name: logins, match: {{path: /logins}}, countStatuses: 401, {logins}}},
              {{name: tokens, match: {{path: /tokens}}, responseCost: {{header: cost, default: 1}}, {tokens}}},
              {{name: trial, match: {{path: [/tokens, /trial]}}, key: method, shadow: true, algorithm: fixedWindow, limit: 9000, per: 1d}},
              {{name: smooth, match: {{path: /smooth}}, algorithm: leakyBucket, limit: 20, per: 1s, queue: 4, onRedisError: deny}},
              {{name: ahead, match: {{path: /ahead}}, limit: 9000, per: 366d, prefetch: true, onRedisError: deny}},
              {{name: jail, match: {{path: /jail}}, key: query.team, limits: [{{limit: 5, per: 366d}}, {{limit: 99, per: 1d}}], banFor: 1d}},
              {{name: guesses, match: {{path: /guesses}}, key: query.team, limit: 3, per: 366d, countStatuses: 401, resetOnStatuses: 200, banFor: 1s}},
              {{name: tolerant, match: {{path: /tolerant}}, {tolerant} algorithm: {}, limit: 120, per: 366d, onRedisError: deny}},
              {{name: billed, match: {{path: /billed}}, {account}}},
              {{name: metered, match: {{path: /metered}}, responseCost: {{header: cost, default: 1}}, {account}}},
              {{name: twice, match: {{path: /twice}}, algorithm: fixedWindow, limit: 40, per: 366d}},
              {{name: burst, match: {{path: /burst}}, algorithm: fixedWindow, limit: 9000, per: 1d}}]}}",
 random.bool(), ["tokenBucket", "fixedWindow", "slidingWindow"][seed as usize % 3]
        );
        let other = "{domain: test, redis: {envoyCluster: other}, local: {maxKeys: 128}, rules:
            {name: neighbour, algorithm: fixedWindow, limit: 9000, per: 1d, onRedisError: deny}}";
        let second = format!(
            "{{domain: test, redis: {{timeout: 100ms, sharded: {sharded}}}, local: {{maxKeys: 128}}, rules:
              {{name: twice, algorithm: fixedWindow, limit: 10, per: 366d}}}}"
        );
        let idle = "{domain: test, redis: {envoyCluster: idle}, local: {maxKeys: 128}, rules:
            {name: idle, algorithm: fixedWindow, limit: 9000, per: 1d, key: query.user}}";
        let burst = match random.usize(..60) {
            0 if weather == Weather::Calm => 17_000,
            1 => 3_000,
            _ => 0,
        };
        let longest_hop = random.i64(100..10 * MILLISECOND);
        Self {
            seed,
            weather,
            outages,
            proxies: random.usize(1..5),
            workers: random.usize(1..4),
            sharded,
            longest_hop,
            policies: [policy, other.to_owned(), second, idle.to_owned()],
            running: [1, 1, 1, 2, 3, 3, 3, 4][random.usize(..8)],
            replaced_at: random.bool().then(|| random.i64(0..LAST_REQUEST)),
            burst,
            tolerance,
        }
    }

    /// When all is quiet.
    pub fn end(&self) -> Micros {
        if self.running > IDLE { LONG_OUTAGE.end + 6 * SECOND } else { LAST_REQUEST + 10 * SECOND }
    }

    /// Of the Redis that a policy counts in.
    pub fn outage_at(&self, policy: usize, time: Micros) -> Option<(Range<Micros>, Failure)> {
        let outages = match policy {
            NEIGHBOUR => &[][..],
            IDLE => &[(LONG_OUTAGE, Failure::ReadOnly)],
            _ => &self.outages,
        };
        outages.iter().find(|(span, _)| span.contains(&time)).cloned()
    }
}
