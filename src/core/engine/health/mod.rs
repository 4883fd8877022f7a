//! Whether Redis is up: this worker's breaker, and what the workers of a process tell each other.

mod breaker;
mod heartbeat;
mod pauses;
mod schedule;
mod status;
#[cfg(test)]
mod tests;

pub use heartbeat::ProxyInfo;

use self::breaker::{Breaker, Diagnosis};
use self::heartbeat::Heartbeats;
use super::event::{Event, Output};
use super::signal::{Metric, Signal};
use crate::cache::{Namespace, Shared};
use crate::limit::Owner;
use crate::policy::Policy;
use crate::redis::Cause;
use crate::redis::heartbeat::{Heartbeat, HeartbeatReply};
use crate::stored::cells::{self, Pauses, Status};
use crate::time::{Monotonic, Now, Responsive, Span};

/// Enough keys to land on every shard of most clusters.
const SHARDED_PROBE_CALLS: usize = 32;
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
    /// The requests that waited for it have had their time, and are decided without Redis.
    Overdue,
}

pub(super) struct Health<S> {
    shared: S,
    status_cell: String,
    timeout: Span,
    breaker: Breaker,
    heartbeat: Heartbeats<S>,
    pub first_status: FirstStatus,
    /// This process's name, or a candidate for it until the status has been read.
    proxy: Owner,
    /// `None` until the first. Envoy also runs an engine on its main thread, where the bridge cannot
    /// be reached and no request ever comes.
    last_request: Option<Monotonic>,
    last_success: Monotonic,
    last_cause: Option<Cause>,
    next_poll: Monotonic,
    /// As this worker last read it.
    seen: Status,
}

impl<S: Shared + Clone> Health<S> {
    pub fn new(
        policy: &Policy,
        shared: S,
        namespace: &Namespace,
        candidate: Owner,
        own: ProxyInfo,
    ) -> Self {
        let probe_calls = if policy.redis.sharded { SHARDED_PROBE_CALLS } else { 1 };
        Self {
            heartbeat: Heartbeats::new(policy, shared.clone(), namespace, own),
            first_status: FirstStatus::Known,
            shared,
            status_cell: namespace.cell(cells::STATUS),
            timeout: policy.redis.timeout,
            breaker: Breaker::new(policy.redis.timeout, probe_calls),
            proxy: candidate,
            last_request: None,
            last_success: Monotonic::LONG_AGO,
            last_cause: None,
            next_poll: Monotonic::LONG_AGO,
            seen: Status::default(),
        }
    }

    pub fn is_down(&self) -> bool {
        self.breaker.is_open()
    }

    pub fn replicas(&self) -> i64 {
        self.seen.replicas.max(1)
    }

    pub fn has_counted_replicas(&self, now: Now) -> bool {
        self.heartbeat.has_counted_replicas(now.monotonic)
    }

    pub fn pauses(&mut self, now: Now, out: &mut Output) -> &Pauses {
        self.heartbeat.poll_pauses(now.monotonic, out);
        &self.heartbeat.pauses
    }

    pub fn has_started(&self) -> bool {
        self.last_request.is_some()
    }

    /// Not during a pause, whose end the gauges must show.
    pub fn is_dormant(&self, now: Now) -> bool {
        self.last_request.is_none_or(|last| {
            now.monotonic - last >= DORMANT_AFTER && self.heartbeat.pauses.is_empty()
        })
    }

    /// Returns whether this request ends a dormancy.
    pub fn on_request(&mut self, now: Now, clock: Responsive, out: &mut Output) -> bool {
        let was_dormant = self.is_dormant(now);
        self.last_request = Some(now.monotonic);
        if was_dormant {
            self.next_poll = Monotonic::LONG_AGO;
            self.poll_status(now, clock, out);
            if !self.pauses(now, out).are_fresh(now.monotonic) && !self.is_down() {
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
        if let Some(diagnosis) = self.breaker.on_tick(clock) {
            out.count(Metric::RedisErrors(Cause::Timeout));
            self.act_on(diagnosis, now, out);
        }
        if self.is_down() && self.is_dormant(now) && !awaits_recovery {
            self.breaker.forget();
            out.emit(Event::RedisUp);
        }
        self.send_probes(now, clock, out);
    }

    pub fn next_wait(&self, now: Now, clock: Responsive) -> Option<Span> {
        let heartbeats = self.breaker.is_quiet() && !self.is_dormant(now);
        let heartbeat = heartbeats.then(|| self.heartbeat.next - now.monotonic);
        self.breaker.next_event().map(|due| due - clock).into_iter().chain(heartbeat).min()
    }

    pub fn first_status_deadline(&self) -> Option<Responsive> {
        if let FirstStatus::Awaited { since } = self.first_status {
            Some(since + self.timeout)
        } else {
            None
        }
    }

    /// What the probes of [`Event::Probe`] carry.
    pub fn heartbeats(
        &mut self,
        count: usize,
        policy: &Policy,
        now: Now,
    ) -> impl Iterator<Item = Heartbeat> + use<S> {
        let follows_auth_failure = self.last_cause == Some(Cause::Auth);
        let heartbeats = self.heartbeat.heartbeats(count, policy, now.monotonic).into_iter();
        heartbeats.map(move |heartbeat| Heartbeat { follows_auth_failure, ..heartbeat })
    }

    pub fn on_call_succeeded(&mut self, now: Now) {
        self.last_success = now.monotonic;
    }

    pub fn on_call_failed(&mut self, cause: Cause, now: Now, clock: Responsive, out: &mut Output) {
        self.breaker.suspect(Some(cause), clock);
        self.send_probes(now, clock, out);
    }

    pub fn on_probed(
        &mut self,
        result: Result<&HeartbeatReply, Cause>,
        now: Now,
        clock: Responsive,
        out: &mut Output,
    ) {
        if let Ok(reply) = result {
            self.last_success = now.monotonic;
            self.heartbeat.on_reply(reply, now.monotonic, out);
            reply.fleet.iter().for_each(|fleet| self.count_replicas(fleet.proxies, now));
        }
        // Only the first probe has the pauses, but the others may overtake it for want of the script.
        if self.first_status != FirstStatus::Overdue
            && !result.is_ok_and(|reply| reply.fleet.is_none())
        {
            self.first_status = FirstStatus::Known;
        }
        if let Some(diagnosis) = self.breaker.on_answer(result.map(drop), clock) {
            self.act_on(diagnosis, now, out);
        }
        self.send_probes(now, clock, out);
    }

    /// Tells every policy of this domain that work has been left for it.
    pub fn announce_handover(&self) {
        self.edit_status(|status| status.handovers = status.handovers.wrapping_add(1));
    }

    /// Logs a fault that is no outage, once a minute at most.
    pub fn mention(&self, what: &str, cause: Cause, now: Now, out: &mut Output) {
        if self.edit_status(|status| status.mention(cause, now.monotonic)) == Some(true) {
            warn(what, cause, out);
        }
    }

    /// Learns what other workers know, above all of an outage, so that it is found only once.
    pub fn poll_status(&mut self, now: Now, clock: Responsive, out: &mut Output) {
        if now.monotonic < self.next_poll {
            return;
        }
        self.next_poll = now.monotonic + STATUS_INTERVAL.min(self.timeout / 2);
        let Some(mut status) = self.edit_status(|status| {
            status.proxy = if status.proxy == Owner::default() { self.proxy } else { status.proxy };
            status.clone()
        }) else {
            return;
        };
        if self.is_dormant(now) {
            // It will be news when a request comes.
            status.failed_at = None;
        }
        let before = std::mem::replace(&mut self.seen, status);
        self.proxy = self.seen.proxy;
        self.heartbeat.set_proxy(self.proxy);
        if before.handovers != self.seen.handovers {
            out.emit(Event::HandoverWaiting);
        }
        if self.is_down() {
            return;
        }
        let is_recent =
            |failed_at: &Monotonic| now.monotonic - *failed_at < BELIEVED_FOR + self.timeout * 3;
        match self
            .seen
            .failed_at
            .filter(|_| before.failed_at != self.seen.failed_at)
            .filter(is_recent)
        {
            Some(failed_at) if self.last_success < failed_at - self.timeout => {
                self.breaker.open(clock);
                self.announce_outage(out);
            }
            Some(_) => self.breaker.suspect(None, clock),
            // An idle worker can sleep through a short outage.
            None if before.recoveries != self.seen.recoveries => out.emit(Event::RedisUp),
            None => {}
        }
    }

    fn send_probes(&mut self, now: Now, clock: Responsive, out: &mut Output) {
        let is_urgent = self.first_status_deadline().is_some();
        let last_request =
            self.last_request.filter(|_| self.breaker.is_quiet() && !self.is_dormant(now));
        let calls = match last_request
            .and_then(|last| self.heartbeat.claim(last, is_urgent, now.monotonic))
        {
            Some(is_thorough) => self.breaker.begin_heartbeat(is_thorough, clock),
            None => self.breaker.poll_probe(clock),
        };
        if calls > 0 {
            out.emit(Event::Probe { calls });
        }
    }

    /// The count falls only once every proxy has had time to be in it.
    fn count_replicas(&mut self, proxies: i64, now: Now) {
        let is_complete =
            self.breaker.is_closed() && self.heartbeat.is_count_complete(now.monotonic);
        let replicas = self.edit_status(|status| {
            status.replicas = proxies
                .clamp(if is_complete { 1 } else { status.replicas.clamp(1, 100_000) }, 100_000);
            status.replicas
        });
        self.seen.replicas = replicas.unwrap_or(proxies);
    }

    fn act_on(&mut self, diagnosis: Diagnosis, now: Now, out: &mut Output) {
        out.signal(Signal::BreakerOpen(self.is_down()));
        match diagnosis {
            Diagnosis::Down(cause) => {
                self.last_cause = Some(cause);
                if self.edit_status(|status| status.mark_down(cause, now.monotonic)) == Some(true) {
                    warn("Redis is unavailable, so onRedisError applies", cause, out);
                }
                self.announce_outage(out);
            }
            Diagnosis::Up { ends_outage, passing_fault } => {
                self.last_cause = None;
                let (was_down, recoveries) = self
                    .edit_status(|status| (status.mark_up(), status.recoveries))
                    .unwrap_or_default();
                if was_down {
                    out.signal(Signal::Warning(
                        "Redis is back, and limits are shared again".to_owned(),
                    ));
                } else if let Some(cause) = passing_fault {
                    self.mention("some calls to Redis failed", cause, now, out);
                }
                if was_down || passing_fault.is_some() {
                    self.heartbeat.recount(now.monotonic);
                }
                if std::mem::replace(&mut self.seen.recoveries, recoveries) != recoveries
                    || ends_outage
                {
                    out.emit(Event::RedisUp);
                }
            }
        }
    }

    fn announce_outage(&mut self, out: &mut Output) {
        // None will come, and no request waits in a known outage.
        self.first_status = FirstStatus::Known;
        out.emit(Event::RedisDown);
    }

    fn edit_status<T>(&self, change: impl FnMut(&mut Status) -> T) -> Option<T> {
        self.shared.edit(&self.status_cell, change)
    }
}

fn warn(what: &str, cause: Cause, out: &mut Output) {
    out.signal(Signal::Warning(format!("{what} ({}): {}", cause.name(), cause.explanation())));
}
