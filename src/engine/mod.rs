//! One worker's decisions: events in, actions out, and no clock.
//!
//! The host reports requests, messages from the bridge and ticks. After each it polls for a message
//! to send, verdicts to apply, signals to publish and a timer to set.

mod board;
mod breaker;
mod decide;
mod flight;
mod handover;
mod health;
mod link;
mod prefetch;
mod receive;
mod repay;
mod send;
mod settle;
mod signal;
mod spent;
mod timer;
mod verdict;

pub use signal::{Metric, RuleCount, Signal};
pub use verdict::{Allowance, Decider, Outcome, Verdict};

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::flight::{Flight, Stage};
use self::link::{Job, Link};
use crate::cache::{BurstCache, Shared};
use crate::policy::{Policy, Store};
use crate::redis::Cause;
use crate::time::{MILLISECOND, Micros, Now};

/// The host's name for a request, unique among those alive.
pub type RequestId = u32;

/// How often to tick while anything waits.
const FAST_TICK: Micros = 10 * MILLISECOND;
/// Owners stay below this, to be exact in Lua.
const OWNERS: i64 = 1 << 52;

pub struct Engine<S> {
    policy: Rc<Policy>,
    cache: BurstCache<S>,
    last_owner: i64,
    is_retired: bool,
    handovers_seen: u32,

    flights: FxHashMap<RequestId, Flight>,
    /// Flights that have lines to send, oldest first.
    unsent: VecDeque<RequestId>,
    /// When each waiting flight stops waiting, on the patient clock.
    deadlines: VecDeque<(Micros, RequestId)>,
    /// Turns and lease renewals, on the steady clock.
    alarms: BTreeSet<(Micros, RequestId)>,
    /// Flights with a verdict for the host.
    ready: VecDeque<RequestId>,

    /// Refunds, renewals, debts and prefetches to send.
    outbox: VecDeque<Job>,
    link: Link,
    health: health::Health,
    repayment: repay::Repayment,
    spent: spent::SpentKeys,
    pools: prefetch::Pools,
    timer: timer::Timer,
    signals: signal::Signals,
}

impl<S: Shared> Engine<S> {
    /// `seed` must be random: it keeps this worker's slots apart from every other's.
    pub fn new(policy: Rc<Policy>, shared: S, seed: u64) -> Self {
        Self {
            cache: BurstCache::new(shared, &policy),
            last_owner: (seed % OWNERS as u64) as i64,
            is_retired: false,
            handovers_seen: 0,
            flights: FxHashMap::default(),
            unsent: VecDeque::new(),
            deadlines: VecDeque::new(),
            alarms: BTreeSet::new(),
            ready: VecDeque::new(),
            outbox: VecDeque::new(),
            link: Link::new(policy.redis.timeout),
            health: health::Health::new(&policy),
            repayment: repay::Repayment::default(),
            spent: spent::SpentKeys::default(),
            pools: prefetch::Pools::default(),
            timer: timer::Timer::default(),
            signals: signal::Signals::default(),
            policy,
        }
    }

    /// Begins to talk to Redis. Until then the engine is silent, because Envoy also runs one on its
    /// main thread, where the bridge cannot be reached and no request ever comes. Says
    /// whether this call started it.
    pub fn start(&mut self, now: Now) -> bool {
        let starts = self.policy.store == Store::Redis && !self.health.is_started();
        if starts {
            let candidate = self.next_owner();
            self.health.start(self.cache.shared(), candidate, self.timer.patient(now));
            // An earlier policy or module may have left debts behind.
            self.repayment.request_sweep();
        }
        starts
    }

    /// Whether nothing more is owed to a request or to Redis.
    pub fn is_idle(&self) -> bool {
        self.flights.is_empty() && self.outbox.is_empty() && !self.link.carries_jobs()
    }

    pub fn on_tick(&mut self, now: Now) {
        self.timer.on_tick(now);
        let patient = self.timer.patient(now);
        while let Some((_, id)) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= patient)
        {
            if self.flights.get(&id).is_some_and(Flight::is_waiting) {
                self.note_failure(Cause::Timeout, now);
                self.stop_waiting(id, now);
            }
        }
        while let Some(&(due, id)) = self.alarms.first().filter(|(due, _)| *due <= now.steady) {
            self.alarms.remove(&(due, id));
            self.with_flight(id, now, |engine, flight| engine.on_alarm(id, flight, now));
        }
        if self.health.is_started() {
            self.consult_board(now);
        }
        self.watch_redis(now);
        self.return_unspent(now.steady, now);
        self.repay(now);
        self.spent.forget_old(now);
        self.drop_finished_waits();
    }

    /// The next request to release, refuse or, if it has gone on already, log anew.
    pub fn poll_verdict(&mut self) -> Option<(RequestId, Verdict)> {
        std::iter::from_fn(|| self.ready.pop_front()).find_map(|id| {
            let flight = self.flights.get(&id).filter(|flight| !flight.is_ended)?;
            Some((id, flight.verdict(&self.policy)?))
        })
    }

    /// Whether polling would give a verdict or a message.
    pub fn has_work(&self, now: Now) -> bool {
        !self.ready.is_empty() || self.has_message(now)
    }

    pub fn drain_signals(&mut self) -> impl Iterator<Item = Signal> {
        self.signals.count(Metric::CacheEvictions, self.cache.take_evictions());
        self.signals.drain()
    }

    /// How long from now to tick, if the timer must be set again.
    pub fn poll_timer(&mut self, now: Now) -> Option<Micros> {
        let patient = self.timer.patient(now);
        let is_busy = !self.deadlines.is_empty() || self.is_repaying() || !self.pools.is_empty();
        let waits = [
            is_busy.then_some(FAST_TICK),
            self.deadlines.front().map(|(deadline, _)| deadline - patient),
            self.next_departure().map(|due| due - now.steady).filter(|wait| *wait > 0),
            self.alarms.first().map(|(due, _)| due - now.steady),
            self.health.next_event().map(|due| due - patient),
        ];
        self.timer.arm(waits.into_iter().flatten().min(), now)
    }

    /// Every change to a flight goes through here, and is followed by whatever it makes possible.
    fn with_flight(
        &mut self,
        id: RequestId,
        now: Now,
        change: impl FnOnce(&mut Self, &mut Flight),
    ) {
        let Some(mut flight) = self.flights.remove(&id) else { return };
        let had_verdict = flight.progress();
        change(self, &mut flight);
        self.advance(id, &mut flight, now);
        if flight.progress() != had_verdict && flight.stage != Stage::Abandoned {
            self.ready.push_back(id);
        }
        if !flight.is_finished() {
            self.flights.insert(id, flight);
        }
    }

    /// Both queues are in order of arrival, and requests are mostly answered in that order too.
    fn drop_finished_waits(&mut self) {
        let is_over = |id: &RequestId| !self.flights.get(id).is_some_and(Flight::is_waiting);
        while self.deadlines.pop_front_if(|(_, id)| is_over(id)).is_some() {}
        while self.unsent.pop_front_if(|id| is_over(id)).is_some() {}
    }

    fn next_owner(&mut self) -> i64 {
        self.last_owner = self.last_owner % OWNERS + 1;
        self.last_owner
    }
}
