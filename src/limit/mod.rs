//! The algorithms. Each is a Rust file for the burst cache, with its twin for Redis beside it.

mod calendar;
mod concurrency;
mod fixed_window;
mod leaky_bucket;
mod sliding_window;
mod spring_cloud_gateway;
mod tally;
mod token_bucket;

pub use calendar::{Boundaries, Calendar, CalendarUnit};
pub use tally::{Op, Reading, Tally, Wait};

use crate::time::{Micros, YEAR};

/// The script knows an algorithm by its place here.
pub static ALGORITHMS: [&Algorithm; 6] = [
    &token_bucket::ALGORITHM,
    &fixed_window::ALGORITHM,
    &sliding_window::ALGORITHM,
    &leaky_bucket::ALGORITHM,
    &concurrency::ALGORITHM,
    &spring_cloud_gateway::ALGORITHM,
];

pub static TOKEN_BUCKET: &Algorithm = &token_bucket::ALGORITHM;
pub static CONCURRENCY: &Algorithm = &concurrency::ALGORITHM;

/// The largest limit, burst or cost.
pub const MAX_AMOUNT: i64 = 1_000_000_000_000;
/// The deepest debt. It keeps every stored number exact in Lua's doubles.
pub const MAX_USED: i64 = 1_000 * MAX_AMOUNT;
/// No state lives longer, however deep its debt.
const HORIZON: Micros = 20 * YEAR;

type Load = fn(state: &[i64], quota: &Quota, now: Micros) -> Option<Box<dyn Meter>>;

#[derive(Debug)]
pub struct Algorithm {
    pub name: &'static str,
    /// The rule fields that mean something to this algorithm and not to all.
    pub fields: &'static [&'static str],
    /// One Redis key for each, appended to the counter's name.
    pub key_suffixes: &'static [&'static str],
    pub lua: &'static str,
    load: Load,
}

impl Algorithm {
    pub fn has(&self, field: &str) -> bool {
        self.fields.contains(&field)
    }

    /// Whether units are lent to a request while it lives, and not spent.
    pub fn leases(&self) -> bool {
        std::ptr::eq(self, CONCURRENCY)
    }

    pub fn code(&self) -> u8 {
        let known = ALGORITHMS.iter().zip(1..).find(|(known, _)| std::ptr::eq(**known, self));
        known.map_or(0, |(_, code)| code)
    }
}

/// The numbers that a rule, or one of its overrides, gives an algorithm for one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// Units per period.
    pub limit: i64,
    /// The most that can be spent at once.
    pub capacity: i64,
    /// `per`, or the lease of a slot.
    pub period: Micros,
    pub max_delay: Micros,
    pub calendar: Option<Boundaries>,
}

impl Quota {
    /// The quota for a proxy that counts each unit `weight` times, because as many proxies are
    /// doing the same unseen. Rounding up to a multiple gives each of them a whole share.
    pub fn weighted(self, weight: i64) -> Self {
        let round_up = |amount: i64| (amount + weight - 1) / weight * weight;
        Self { limit: round_up(self.limit), capacity: round_up(self.capacity), ..self }
    }
}

/// One counter's state, brought up to the time at which it was loaded.
trait Meter {
    /// The form that Redis and the burst cache keep.
    fn state(&self) -> Vec<i64>;

    /// Units that still count, rounded up.
    fn used(&self) -> i64;

    /// How long until `units`, which are within the capacity, fit.
    fn until_room(&self, units: i64) -> Micros;

    /// How long until nothing counts.
    fn until_full(&self) -> Micros;

    fn take(&mut self, spend: Spend);

    /// Identifies the latest `take`, so that a refund goes only where the charge went.
    fn receipt(&self) -> i64;

    fn refund(&mut self, units: i64, receipt: i64);

    /// How long the request that took the latest `units` must be held.
    fn until_turn(&self, _units: i64) -> Micros {
        0
    }

    fn renew(&mut self, _spend: Spend) {}

    /// Whether loading changed the state in a way that must be kept even if nothing is taken.
    fn retuned(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
struct Spend {
    units: i64,
    /// How long the units count, for the algorithms that count in windows.
    life: Micros,
    owner: i64,
}
