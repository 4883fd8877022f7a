//! Remembers how refused keys stood, so that their next requests need no call.
//!
//! Others can only have spent more since, so what did not fit then does not fit now, unless time
//! has made room. That is worked out from the state, which keeps the refusal exact.

use rustc_hash::FxHashMap;

use crate::limit::{Reading, Tally};
use crate::policy::Rule;
use crate::request::{Claim, Counter};
use crate::time::{MILLISECOND, Micros, Now};

/// Short enough for a reset to show within a second.
const MEMORY: Micros = 900 * MILLISECOND;
const MAX_KEYS: usize = 16_384;

#[derive(Default)]
pub(super) struct SpentKeys {
    sightings: FxHashMap<u128, Sighting>,
    next_purge: Micros,
}

struct Sighting {
    state: Vec<i64>,
    limit: i64,
    capacity: i64,
    /// Redis ran the call no earlier than this, so its clock is no further on than is reckoned.
    sent_at: Micros,
    redis_time: Micros,
}

impl SpentKeys {
    pub fn is_empty(&self) -> bool {
        self.sightings.is_empty()
    }

    /// Keeps a known key up to date, and with `begin` takes on a new one.
    pub fn observe(
        &mut self,
        rule: &Rule,
        counter: &Counter,
        state: &[i64],
        sent_at: Micros,
        redis_time: Micros,
        begin: bool,
    ) {
        let id = counter.key.id(rule);
        let begins = begin && !rule.refunds() && !rule.shadow && self.sightings.len() < MAX_KEYS;
        if begins || self.sightings.contains_key(&id) {
            let (limit, capacity) = (counter.quota.limit, counter.quota.capacity);
            self.sightings.insert(
                id,
                Sighting { state: state.to_vec(), limit, capacity, sent_at, redis_time },
            );
        }
    }

    pub fn recall(&self, rule: &Rule, claim: &Claim, now: Now) -> Option<Reading> {
        let quota = &claim.counter.quota;
        let seen = self.sightings.get(&claim.counter.key.id(rule))?;
        let age = now.steady - seen.sent_at;
        if age >= MEMORY || (seen.limit, seen.capacity) != (quota.limit, quota.capacity) {
            return None;
        }
        Some(
            Tally::open(rule.algorithm, &seen.state, quota, seen.redis_time + age)?
                .reading(claim.cost),
        )
    }

    pub fn forget_old(&mut self, now: Now) {
        if self.next_purge <= now.steady {
            self.sightings.retain(|_, seen| now.steady - seen.sent_at < MEMORY);
            self.next_purge = now.steady + MEMORY / 2;
        }
    }
}
