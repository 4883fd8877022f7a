//! Whether Redis is up: this worker's breaker, and what the workers of a process tell each other.

mod breaker;
mod status;
#[cfg(test)]
mod tests;

use self::breaker::{Breaker, Diagnosis};
use self::status::{Heartbeat, Status};
use super::event::{Event, Output};
use super::job::Probe;
use super::signal::{Metric, Signal};
use crate::cache::{Namespace, Shared};
use crate::limit::Owner;
use crate::policy::Policy;
use crate::redis::Cause;
use crate::time::{Monotonic, Now, Responsive, Span};

/// Enough keys to land on every shard of most clusters.
const SHARDED_PROBE_CALLS: usize = 32;
const HEARTBEAT_INTERVAL: Span = Span::seconds(1);
/// Between looks at what the other workers know, unless half the timeout is less.
const STATUS_INTERVAL: Span = Span::milliseconds(250);
/// After a gap in the heartbeats, the other proxies need this long to be counted again.
const RECOUNT: Span = Span::seconds(3);
/// How long another worker's failed probe is believed.
const HEARSAY: Span = Span::seconds(3);
/// With no request for this long, a worker leaves Redis alone.
const DORMANT_AFTER: Span = Span::seconds(60);

pub(super) struct Health<S> {
    shared: S,
    status_cell: String,
    heartbeat_cell: String,
    timeout: Span,
    breaker: Breaker,
    /// This process's name, or a candidate for it until the status has been read.
    proxy: Owner,
    /// `None` until the first. Envoy also runs an engine on its main thread, where the bridge cannot
    /// be reached and no request ever comes.
    last_request: Option<Monotonic>,
    last_success: Monotonic,
    last_cause: Option<Cause>,
    next_heartbeat: Monotonic,
    /// From when every other proxy has had time to count this one, and this one them.
    counted_at: Option<Monotonic>,
    next_poll: Monotonic,
    /// As this worker last read it.
    seen: Status,
}

impl<S: Shared> Health<S> {
    pub fn new(policy: &Policy, shared: S, namespace: &Namespace, candidate: Owner) -> Self {
        let probe_calls = if policy.redis.sharded { SHARDED_PROBE_CALLS } else { 1 };
        Self {
            shared,
            status_cell: namespace.cell("board"),
            heartbeat_cell: namespace.cell("heartbeat"),
            timeout: policy.redis.timeout,
            breaker: Breaker::new(policy.redis.timeout, probe_calls),
            proxy: candidate,
            last_request: None,
            last_success: Monotonic::LONG_AGO,
            last_cause: None,
            next_heartbeat: Monotonic::LONG_AGO,
            counted_at: None,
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
        self.counted_at.is_some_and(|time| time <= now.monotonic)
            && now.monotonic - self.next_heartbeat < HEARTBEAT_INTERVAL
    }

    pub fn has_started(&self) -> bool {
        self.last_request.is_some()
    }

    pub fn is_dormant(&self, now: Now) -> bool {
        self.last_request.is_none_or(|last| now.monotonic - last >= DORMANT_AFTER)
    }

    /// Returns whether this request ends a dormancy.
    pub fn on_request(&mut self, now: Now, clock: Responsive, out: &mut Output) -> bool {
        let was_dormant = self.is_dormant(now);
        self.last_request = Some(now.monotonic);
        if was_dormant {
            self.next_poll = Monotonic::LONG_AGO;
            self.poll_status(now, clock, out);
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
        let beats = self.breaker.is_quiet() && !self.is_dormant(now);
        let heartbeat = beats.then(|| self.next_heartbeat - now.monotonic);
        self.breaker.next_event().map(|due| due - clock).into_iter().chain(heartbeat).min()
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
        result: Result<Option<i64>, Cause>,
        now: Now,
        clock: Responsive,
        out: &mut Output,
    ) {
        if let Ok(proxies) = result {
            self.last_success = now.monotonic;
            proxies.into_iter().for_each(|proxies| self.count_replicas(proxies, now));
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
        if before.handovers != self.seen.handovers {
            out.emit(Event::HandoverWaiting);
        }
        if self.is_down() {
            return;
        }
        let is_recent =
            |failed_at: &Monotonic| now.monotonic - *failed_at < HEARSAY + self.timeout * 3;
        match self
            .seen
            .failed_at
            .filter(|_| before.failed_at != self.seen.failed_at)
            .filter(is_recent)
        {
            Some(failed_at) if self.last_success < failed_at - self.timeout => {
                self.breaker.open(clock);
                out.emit(Event::RedisDown);
            }
            Some(_) => self.breaker.suspect(None, clock),
            // An idle worker can sleep through a short outage.
            None if before.recoveries != self.seen.recoveries => out.emit(Event::RedisUp),
            None => {}
        }
    }

    fn send_probes(&mut self, now: Now, clock: Responsive, out: &mut Output) {
        let calls =
            match self.breaker.is_quiet() && !self.is_dormant(now) && self.claim_heartbeat(now) {
                true => self.breaker.begin_heartbeat(clock),
                false => self.breaker.poll_probe(clock),
            };
        let after_auth_failure = self.last_cause == Some(Cause::Auth);
        (0..calls).for_each(|number| {
            out.emit(Event::Probe(Probe { number, proxy: self.proxy, after_auth_failure }))
        });
    }

    /// Whether one is due, and this worker is the first of its process to see that.
    fn claim_heartbeat(&mut self, now: Now) -> bool {
        if now.monotonic < self.next_heartbeat {
            return false;
        }
        let claimed = self.edit_heartbeat(|heartbeat| {
            let is_due = heartbeat.next <= now.monotonic;
            if now.monotonic - heartbeat.next > RECOUNT {
                heartbeat.unbroken_since = now.monotonic;
            }
            if is_due {
                heartbeat.next = now.monotonic + HEARTBEAT_INTERVAL;
            }
            (is_due, heartbeat.next, Some(heartbeat.unbroken_since + RECOUNT))
        });
        let is_mine;
        (is_mine, self.next_heartbeat, self.counted_at) =
            claimed.unwrap_or((false, now.monotonic + HEARTBEAT_INTERVAL, None));
        is_mine
    }

    /// The count falls only once every proxy has had time to be in it.
    fn count_replicas(&mut self, proxies: i64, now: Now) {
        let is_complete = self.breaker.is_closed()
            && self.edit_heartbeat(|heartbeat| now.monotonic - heartbeat.unbroken_since > RECOUNT)
                == Some(true);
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
                out.emit(Event::RedisDown);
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
                    // Redis may have restarted empty.
                    self.counted_at = None;
                    self.edit_heartbeat(|heartbeat| heartbeat.unbroken_since = now.monotonic);
                }
                if std::mem::replace(&mut self.seen.recoveries, recoveries) != recoveries
                    || ends_outage
                {
                    out.emit(Event::RedisUp);
                }
            }
        }
    }

    fn edit_status<T>(&self, change: impl FnMut(&mut Status) -> T) -> Option<T> {
        self.shared.edit(&self.status_cell, change)
    }

    fn edit_heartbeat<T>(&self, change: impl FnMut(&mut Heartbeat) -> T) -> Option<T> {
        self.shared.edit(&self.heartbeat_cell, change)
    }
}

fn warn(what: &str, cause: Cause, out: &mut Output) {
    out.signal(Signal::Warning(format!("{what} ({}): {}", cause.name(), cause.explanation())));
}
