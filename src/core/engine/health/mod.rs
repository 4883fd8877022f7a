//! Which of Redis's shards are up: this worker's breakers, and what the workers of a process tell each other.

mod breaker;
mod faults;
mod heartbeat;
mod pauses;
mod probes;
mod schedule;
mod status;
#[cfg(test)]
mod tests;
mod topology;

pub use heartbeat::ProxyInfo;

use self::breaker::Breaker;
use self::heartbeat::Heartbeats;
use self::status::Statuses;
use super::event::{Event, Output};
use super::signal::Metric;
use crate::cache::{Namespace, Shared};
use crate::limit::Owner;
use crate::policy::Policy;
use crate::redis::{Cause, keys};
use crate::request::Counter;
use crate::stored::cells::{Pauses, Shard, Status, Topology};
use crate::stored::slots::hash_slot;
use crate::time::{Monotonic, Now, RedisTime, Responsive, Span};

/// Between looks at what the other workers know, unless half the timeout is less.
const STATUS_INTERVAL: Span = Span::milliseconds(250);
/// How long another worker's failed probe is believed.
const BELIEVED_FOR: Span = Span::seconds(3);
/// With no request for this long, a worker leaves Redis alone.
const DORMANT_AFTER: Span = Span::seconds(60);

/// A worker that is new, or has been idle, must learn what is paused before it refuses anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstStatus {
    Known,
    Awaited {
        since: Responsive,
    },
    /// The requests that waited for it have had their time, and are decided without its shard.
    Overdue,
}

pub(super) struct Health<S> {
    statuses: Statuses<S>,
    timeout: Span,
    is_sharded: bool,
    topology: Topology,
    /// Never empty, and never shorter than the topology's list.
    shards: Vec<ShardHealth>,
    heartbeat: Heartbeats<S>,
    pub first_status: FirstStatus,
    /// The ledger has totals, which must hear of an outage or a loss however long ago their requests came.
    pub stays_awake: bool,
    /// This process's name, or a candidate for it until the status has been read.
    proxy: Owner,
    replicas: i64,
    handovers: u32,
    /// `None` until the first. Envoy also runs an engine on its main thread, where the bridge cannot
    /// be reached and no request ever comes.
    last_request: Option<Monotonic>,
    next_poll: Monotonic,
    topology_requests: usize,
}

struct ShardHealth {
    breaker: Breaker,
    last_success: Monotonic,
    last_cause: Option<Cause>,
    /// These two are as this worker last read them in the shard's status.
    failed_at: Option<Monotonic>,
    recoveries: u32,
    /// The first slot, which names the gauge that this worker has raised.
    raised_gauge: Option<u16>,
}

impl ShardHealth {
    fn new(timeout: Span) -> Self {
        let (last_cause, failed_at, recoveries, raised_gauge) = Default::default();
        let (breaker, last_success) = (Breaker::new(timeout), Monotonic::LONG_AGO);
        Self { breaker, last_success, last_cause, failed_at, recoveries, raised_gauge }
    }
}

impl<S: Shared + Clone> Health<S> {
    pub fn new(
        policy: &Policy,
        shared: S,
        namespace: &Namespace,
        candidate: Owner,
        own: ProxyInfo,
    ) -> Self {
        Self {
            heartbeat: Heartbeats::new(policy, shared.clone(), namespace, own),
            first_status: FirstStatus::Known,
            stays_awake: false,
            statuses: Statuses::new(shared, namespace),
            timeout: policy.redis.timeout,
            is_sharded: policy.redis.sharded,
            topology: Topology::default(),
            shards: vec![ShardHealth::new(policy.redis.timeout)],
            proxy: candidate,
            replicas: 1,
            handovers: 0,
            last_request: None,
            next_poll: Monotonic::LONG_AGO,
            topology_requests: 0,
        }
    }

    pub fn shard_of(&self, counter: &Counter) -> usize {
        match self.topology.shards.len() {
            0 | 1 => 0,
            _ => self.topology.shard_of(hash_slot(&keys::counter_name(counter))),
        }
    }

    /// Whether a request may ask Redis about this counter.
    pub fn reaches(&self, counter: &Counter) -> bool {
        let is_overdue = self.first_status == FirstStatus::Overdue;
        (!is_overdue && !self.has_outage()) || {
            let shard = self.shard_of(counter);
            !(self.is_down(shard) || (is_overdue && shard == self.topology.home()))
        }
    }

    pub fn is_down(&self, shard: usize) -> bool {
        self.shards.get(shard).is_some_and(|it| it.breaker.is_open())
    }

    pub fn is_any_up(&self) -> bool {
        (0..self.shards.len()).any(|shard| !self.is_down(shard) && self.topology.is_in_use(shard))
    }

    fn has_outage(&self) -> bool {
        self.shards.iter().any(|it| it.breaker.is_open())
    }

    pub fn replicas(&self) -> i64 {
        self.replicas
    }

    pub fn has_counted_replicas(&self, now: Now) -> bool {
        self.heartbeat.has_counted_replicas(now.monotonic)
    }

    pub fn pauses(&mut self, now: Now, out: &mut Output) -> &Pauses {
        self.heartbeat.poll_pauses(now.monotonic, out);
        &self.heartbeat.pauses
    }

    /// What Redis's clock showed at the process's last heartbeat.
    pub fn heard(&self) -> Option<(Monotonic, RedisTime)> {
        self.heartbeat.pauses.heard
    }

    pub fn has_started(&self) -> bool {
        self.last_request.is_some()
    }

    /// Not during a pause, whose end the gauges must show.
    pub fn is_dormant(&self, now: Now) -> bool {
        self.last_request.is_none_or(|last| {
            now.monotonic - last >= DORMANT_AFTER
                && self.heartbeat.pauses.is_empty()
                && !self.stays_awake
        })
    }

    /// Returns whether this request ends a dormancy.
    pub fn on_request(&mut self, now: Now, clock: Responsive, out: &mut Output) -> bool {
        let was_dormant = self.is_dormant(now);
        self.last_request = Some(now.monotonic);
        if was_dormant {
            self.next_poll = Monotonic::LONG_AGO;
            self.poll_status(now, clock, out);
            if !self.pauses(now, out).are_fresh(now.monotonic)
                && !self.is_down(self.topology.home())
            {
                self.first_status = FirstStatus::Awaited { since: clock };
            }
            self.send_probes(now, clock, out);
        }
        was_dormant
    }

    /// `awaits_recovery` says whether anything is left to tell Redis.
    pub fn on_tick(
        &mut self,
        awaits_recovery: bool,
        now: Now,
        clock: Responsive,
        out: &mut Output,
    ) {
        if !self.has_started() {
            return;
        }
        self.poll_status(now, clock, out);
        self.heartbeat.poll_pauses(now.monotonic, out);
        if self.first_status_deadline().is_some_and(|deadline| deadline <= clock) {
            self.first_status = FirstStatus::Overdue;
        }
        let is_unneeded = self.is_dormant(now) && !awaits_recovery;
        for shard in 0..self.shards.len() {
            if let Some(diagnosis) =
                self.shards.get_mut(shard).and_then(|it| it.breaker.on_tick(clock))
            {
                out.count(Metric::RedisErrors(Cause::Timeout));
                self.act_on(shard, diagnosis, now, out);
            }
            let has_left = !self.topology.is_in_use(shard);
            if let Some(it) = self.shards.get_mut(shard).filter(|it| it.breaker.is_open())
                && (is_unneeded || has_left)
            {
                it.breaker.forget();
                out.emit(Event::RedisUp(shard));
                if has_left {
                    self.statuses.edit(shard, Status::mark_up);
                    self.set_gauges(shard, out);
                }
            }
        }
        self.send_probes(now, clock, out);
    }

    pub fn first_status_deadline(&self) -> Option<Responsive> {
        if let FirstStatus::Awaited { since } = self.first_status {
            Some(since + self.timeout)
        } else {
            None
        }
    }

    pub fn on_call_succeeded(&mut self, shard: usize, now: Now) {
        if let Some(it) = self.shards.get_mut(shard) {
            it.last_success = now.monotonic;
        }
    }

    pub fn on_call_failed(
        &mut self,
        shard: usize,
        cause: Cause,
        now: Now,
        clock: Responsive,
        out: &mut Output,
    ) {
        if let Some(it) = self.shards.get_mut(shard).filter(|_| self.topology.is_in_use(shard)) {
            it.breaker.suspect(Some(cause), clock);
        }
        self.send_probes(now, clock, out);
    }

    #[inline(never)]
    pub fn on_topology(&mut self, current: &[Shard], domain: &str, out: &mut Output) {
        self.read_topology(|topology| topology.update(current, domain), out);
    }

    /// Tells every policy of this domain that work has been left for it.
    pub fn announce_handover(&self) {
        self.statuses.edit(0, |status| status.handovers = status.handovers.wrapping_add(1));
    }

    /// Learns what other workers know, above all of an outage, so that it is found only once.
    pub fn poll_status(&mut self, now: Now, clock: Responsive, out: &mut Output) {
        if now.monotonic < self.next_poll {
            return;
        }
        self.next_poll = now.monotonic + STATUS_INTERVAL.min(self.timeout / 2);
        let Some(first) = self.statuses.edit(0, |status| {
            status.proxy = if status.proxy == Owner::default() { self.proxy } else { status.proxy };
            status.clone()
        }) else {
            return;
        };
        (self.proxy, self.replicas) = (first.proxy, first.replicas.max(1));
        self.heartbeat.set_proxy(self.proxy);
        if std::mem::replace(&mut self.handovers, first.handovers) != first.handovers {
            out.emit(Event::HandoverWaiting);
        }
        if self.is_sharded {
            self.read_topology(|_| {}, out);
            for (place, status) in self.statuses.after_the_first().iter().enumerate() {
                self.learn(place + 1, status, now, clock, out);
            }
        }
        self.learn(0, &first, now, clock, out);
    }

    fn learn(
        &mut self,
        shard: usize,
        status: &Status,
        now: Now,
        clock: Responsive,
        out: &mut Output,
    ) {
        // It will be news when a request comes.
        let failed_at = status.failed_at.filter(|_| !self.is_dormant(now));
        let Some(it) = self.shards.get_mut(shard).filter(|_| self.topology.is_in_use(shard)) else {
            return;
        };
        let has_failed = std::mem::replace(&mut it.failed_at, failed_at) != failed_at;
        let has_recovered =
            std::mem::replace(&mut it.recoveries, status.recoveries) != status.recoveries;
        let is_recent = |time: &Monotonic| now.monotonic - *time < BELIEVED_FOR + self.timeout * 3;
        match failed_at.filter(|_| has_failed).filter(is_recent) {
            _ if it.breaker.is_open() => {}
            Some(failed_at) if it.last_success < failed_at - self.timeout => {
                it.breaker.open(clock);
                self.announce_outage(shard, out);
            }
            Some(_) => it.breaker.suspect(None, clock),
            // An idle worker can sleep through a short outage.
            None if has_recovered => out.emit(Event::RedisUp(shard)),
            None => {}
        }
    }

    fn read_topology(&mut self, change: impl Fn(&mut Topology), out: &mut Output) {
        let Some(topology) = self.statuses.edit_topology(change) else { return };
        let before = std::mem::replace(&mut self.topology, topology);
        let count = self.shards.len().max(self.topology.shards.len());
        self.shards.resize_with(count, || ShardHealth::new(self.timeout));
        // A replica can take over with no call failing, and may lack the last moments.
        for (shard, (old, new)) in before.shards.iter().zip(&self.topology.shards).enumerate() {
            if old.address != new.address && !self.is_down(shard) {
                out.emit(Event::RedisUp(shard));
            }
        }
    }
}
