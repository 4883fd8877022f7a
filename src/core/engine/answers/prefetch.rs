//! Takes a busy key's tokens from Redis in blocks, to spend without a round trip.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::limit::{Quota, Reading, Receipt, Units};
use crate::request::{Claim, Counter, CounterId};
use crate::time::{Monotonic, Now, Span};

/// How long a block may be spent, from when it was asked for. Demand is measured over as long.
/// A token can be held this long and then returned, so it is half of the promised 250 ms.
const BLOCK_LIFE: Span = Span::milliseconds(120);
/// A block smaller than this many requests saves nothing.
const MIN_BLOCK: i64 = 4;
const MAX_POOLS: usize = 1_024;

#[derive(Default)]
pub(super) struct Pools {
    pools: FxHashMap<CounterId, Pool>,
}

struct Pool {
    counter: Rc<Counter>,
    /// Oldest first.
    blocks: VecDeque<Block>,
    is_fetching: bool,
    /// What Redis last said was left, besides the blocks.
    reading: Option<(Reading, Quota)>,
    /// Units asked for since `window_start`, and in the window before.
    demand: i64,
    earlier_demand: i64,
    window_start: Monotonic,
}

struct Block {
    units: i64,
    receipt: Receipt,
    expires: Monotonic,
}

impl Block {
    fn covers(&self, cost: i64, now: Now) -> bool {
        now.monotonic < self.expires && cost.max(1) <= self.units
    }
}

impl Pool {
    fn units_at(&self, time: Monotonic) -> i64 {
        self.blocks.iter().filter(|block| time < block.expires).map(|block| block.units).sum()
    }
}

impl Pools {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Overrides share a counter, but tokens that one's limit allowed are not for another.
    fn pool(&mut self, counter: &Counter) -> Option<&mut Pool> {
        self.pools.get_mut(&counter.id()).filter(|pool| pool.counter.quota == counter.quota)
    }

    pub fn covers(&mut self, claim: &Claim, now: Now) -> bool {
        let pool = self.pool(&claim.counter);
        pool.is_some_and(|pool| pool.blocks.iter().any(|block| block.covers(claim.cost.0, now)))
    }

    /// Also gives the receipt for the tokens.
    pub fn spend(&mut self, claim: &Claim, now: Now) -> Option<(Reading, Quota, Receipt)> {
        let pool = self.pool(&claim.counter)?;
        let (reading, quota) = pool.reading?;
        let block = pool.blocks.iter_mut().find(|block| block.covers(claim.cost.0, now))?;
        block.units -= claim.cost.0;
        let receipt = block.receipt;
        let remaining =
            (reading.remaining + pool.units_at(now.monotonic)).min(reading.capacity - claim.cost.0);
        Some((Reading { remaining, ..reading }, quota, receipt))
    }

    /// Counts a request, and says how large a block to fetch if one is due.
    pub fn note_demand(&mut self, claim: &Claim, now: Now) -> Option<Units> {
        if self.pools.len() < MAX_POOLS {
            self.pools.entry(claim.counter.id()).or_insert_with(|| Pool {
                counter: claim.counter.clone(),
                blocks: VecDeque::new(),
                is_fetching: false,
                reading: None,
                demand: 0,
                earlier_demand: 0,
                window_start: now.monotonic,
            });
        }
        let pool = self.pool(&claim.counter)?;
        pool.demand = pool.demand.saturating_add(claim.cost.0);
        // Near the limit, blocks shrink to nothing, so no worker sits on the last tokens.
        let size = (pool.demand.max(pool.earlier_demand) / 2).min(pool.reading?.0.remaining / 4);
        let is_low = pool.units_at(now.monotonic + BLOCK_LIFE / 8) < size / 2;
        let is_due = is_low && !pool.is_fetching && size >= MIN_BLOCK * claim.cost.0.max(1);
        pool.is_fetching |= is_due;
        is_due.then_some(Units(size))
    }

    pub fn observe(&mut self, counter: &Counter, reading: Reading, quota: Quota) {
        if let Some(pool) = self.pool(counter) {
            pool.reading = Some((reading, quota));
        }
    }

    /// Ends a fetch, which may have brought nothing.
    pub fn receive(
        &mut self,
        counter: &Counter,
        Units(units): Units,
        receipt: Receipt,
        sent_at: Monotonic,
    ) {
        if let Some(pool) = self.pool(counter) {
            pool.is_fetching = false;
            pool.blocks.push_back(Block { units, receipt, expires: sent_at + BLOCK_LIFE });
        }
    }

    /// Removes the blocks that have expired by `time`, and the pools that have gone quiet.
    pub fn expire(&mut self, time: Monotonic) -> Vec<(Rc<Counter>, Units, Receipt)> {
        let mut unspent = Vec::new();
        self.pools.retain(|_, pool| {
            while let Some(block) =
                pool.blocks.pop_front_if(|block| block.expires <= time || block.units == 0)
            {
                unspent.extend(
                    (block.units > 0)
                        .then(|| (pool.counter.clone(), Units(block.units), block.receipt)),
                );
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
