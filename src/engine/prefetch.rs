//! Takes a busy key's tokens from Redis in blocks, to spend without a round trip.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Engine;
use super::link::{Job, Purpose};
use crate::cache::Shared;
use crate::limit::{Op, Reading};
use crate::policy::Rule;
use crate::request::{Claim, Counter};
use crate::time::{MILLISECOND, Micros, Now};

/// How long a block may be spent, from when it was asked for. Demand is measured over as long.
/// A token can be held this long and then returned, so it is half of the promised 250 ms.
const BLOCK_LIFE: Micros = 120 * MILLISECOND;
/// A block smaller than this many requests saves nothing.
const MIN_BLOCK: i64 = 4;
const MAX_POOLS: usize = 1_024;

#[derive(Default)]
pub(super) struct Pools {
    pools: FxHashMap<u128, Pool>,
}

struct Pool {
    counter: Counter,
    /// Oldest first.
    blocks: VecDeque<Block>,
    is_fetching: bool,
    /// What Redis last said was left, besides the blocks.
    reading: Option<Reading>,
    /// Units asked for since `window_start`, and in the window before.
    demand: i64,
    earlier_demand: i64,
    window_start: Micros,
}

struct Block {
    units: i64,
    receipt: i64,
    expires: Micros,
}

impl Block {
    fn covers(&self, cost: i64, now: Now) -> bool {
        now.steady < self.expires && cost.max(1) <= self.units
    }
}

impl Pool {
    fn units_at(&self, time: Micros) -> i64 {
        self.blocks.iter().filter(|block| time < block.expires).map(|block| block.units).sum()
    }
}

impl Pools {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Overrides share a counter, but tokens that one's limit allowed are not for another.
    fn pool(&mut self, rule: &Rule, counter: &Counter) -> Option<&mut Pool> {
        self.pools.get_mut(&counter.key.id(rule)).filter(|pool| pool.counter.quota == counter.quota)
    }

    pub fn covers(&mut self, rule: &Rule, claim: &Claim, now: Now) -> bool {
        let pool = self.pool(rule, &claim.counter);
        pool.is_some_and(|pool| pool.blocks.iter().any(|block| block.covers(claim.cost, now)))
    }

    /// Also gives the receipt for the tokens.
    pub fn spend(&mut self, rule: &Rule, claim: &Claim, now: Now) -> Option<(Reading, i64)> {
        let pool = self.pool(rule, &claim.counter)?;
        let reading = pool.reading?;
        let block = pool.blocks.iter_mut().find(|block| block.covers(claim.cost, now))?;
        block.units -= claim.cost;
        let receipt = block.receipt;
        let remaining =
            (reading.remaining + pool.units_at(now.steady)).min(reading.capacity - claim.cost);
        Some((Reading { remaining, ..reading }, receipt))
    }

    /// Counts a request, and says how large a block to fetch if one is due.
    fn note_demand(&mut self, rule: &Rule, claim: &Claim, now: Now) -> Option<i64> {
        if self.pools.len() < MAX_POOLS {
            self.pools.entry(claim.counter.key.id(rule)).or_insert_with(|| Pool {
                counter: claim.counter.clone(),
                blocks: VecDeque::new(),
                is_fetching: false,
                reading: None,
                demand: 0,
                earlier_demand: 0,
                window_start: now.steady,
            });
        }
        let pool = self.pool(rule, &claim.counter)?;
        pool.demand = pool.demand.saturating_add(claim.cost);
        // Near the limit, blocks shrink to nothing, so no worker sits on the last tokens.
        let size = (pool.demand.max(pool.earlier_demand) / 2).min(pool.reading?.remaining / 4);
        let is_low = pool.units_at(now.steady + BLOCK_LIFE / 8) < size / 2;
        let is_due = is_low && !pool.is_fetching && size >= MIN_BLOCK * claim.cost.max(1);
        pool.is_fetching |= is_due;
        is_due.then_some(size)
    }

    pub fn observe(&mut self, rule: &Rule, counter: &Counter, reading: Reading) {
        if let Some(pool) = self.pool(rule, counter) {
            pool.reading = Some(reading);
        }
    }

    /// Ends a fetch, which may have brought nothing.
    pub fn receive(
        &mut self,
        rule: &Rule,
        counter: &Counter,
        units: i64,
        receipt: i64,
        sent_at: Micros,
    ) {
        if let Some(pool) = self.pool(rule, counter) {
            pool.is_fetching = false;
            pool.blocks.push_back(Block {
                units,
                receipt,
                expires: sent_at.saturating_add(BLOCK_LIFE),
            });
        }
    }

    /// Removes the blocks that have expired by `time`, and the pools that have gone quiet.
    fn expire(&mut self, time: Micros) -> Vec<(Counter, Block)> {
        let mut unspent = Vec::new();
        self.pools.retain(|_, pool| {
            while let Some(block) =
                pool.blocks.pop_front_if(|block| block.expires <= time || block.units == 0)
            {
                unspent.extend((block.units > 0).then(|| (pool.counter.clone(), block)));
            }
            if time - BLOCK_LIFE >= pool.window_start {
                (pool.earlier_demand, pool.demand, pool.window_start) = (pool.demand, 0, time);
            }
            pool.is_fetching
                || !pool.blocks.is_empty()
                || pool.demand > 0
                || pool.earlier_demand > 1
        });
        unspent
    }
}

impl<S: Shared> Engine<S> {
    pub(super) fn fetch_ahead(&mut self, rule: &Rule, claim: &Claim, now: Now) {
        if let Some(cost) = self.pools.note_demand(rule, claim, now) {
            let op = Op::Take { cost, owner: 0 };
            self.submit(
                Job { counter: claim.counter.clone(), op, purpose: Purpose::Prefetch },
                now,
            );
        }
    }

    /// Gives Redis back what is left of the blocks that have expired by `time`.
    pub(super) fn return_unspent(&mut self, time: Micros, now: Now) {
        for (counter, Block { units, receipt, .. }) in self.pools.expire(time) {
            self.adjust_redis(&counter, Op::Refund { units, receipt }, false, now);
        }
    }
}
