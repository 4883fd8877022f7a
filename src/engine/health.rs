//! Acts on what the breaker finds: tells the other workers, the log and the waiting requests.

use std::ops::Range;

use super::board::Board;
use super::breaker::{Breaker, Finding};
use super::send::NEVER_SENT;
use super::{Engine, FAST_TICK, Metric, Signal};
use crate::cache::Shared;
use crate::limit::{CONCURRENCY, Op, Quota};
use crate::policy::{Identity, Policy, Rule};
use crate::redis::call::{Call, Item, Outcome};
use crate::redis::{Cause, Failure, keys};
use crate::time::{Micros, Now, SECOND};

/// Enough keys to land on every shard of most clusters.
const SHARDED_PROBE_CALLS: usize = 32;
/// A probe renews this proxy's slot in a roll, which both writes and counts the proxies.
const ROLL: Quota =
    Quota { limit: 100_000, capacity: 100_000, period: 4 * SECOND, max_delay: 0, calendar: None };
/// After an outage, the other proxies need this long to get back on the roll.
const ROLL_REFILLS_WITHIN: Micros = 3 * SECOND;
/// How long another worker's failed probe is believed, and a silent stream kept.
const PATIENCE: Micros = 3 * SECOND;

pub(super) struct Health {
    breaker: Breaker,
    slot: String,
    /// `None` until the engine starts.
    proxy: Option<i64>,
    replicas: i64,
    last_cause: Option<Cause>,
    last_success: Micros,
    up_since: Option<Micros>,
    /// The board's count when this worker last looked.
    recoveries: u32,
    /// The board's last failure when this worker last looked.
    failure_seen: Option<Micros>,
    next_board_check: Micros,
}

impl Health {
    pub fn new(policy: &Policy) -> Self {
        let probe_calls = if policy.redis.sharded { SHARDED_PROBE_CALLS } else { 1 };
        Self {
            breaker: Breaker::new(policy.redis.timeout, probe_calls),
            slot: Identity::domain_prefix(&policy.domain) + "board",
            proxy: None,
            replicas: 1,
            last_cause: None,
            last_success: Micros::MIN,
            up_since: None,
            recoveries: 0,
            failure_seen: None,
            next_board_check: Micros::MIN,
        }
    }

    /// The first worker's `candidate` names the process.
    pub fn start(&mut self, shared: &impl Shared, candidate: i64, patient: Micros) {
        let proxy = Board::edit(shared, &self.slot, |board| {
            board.proxy = if board.proxy == 0 { candidate } else { board.proxy };
            board.proxy
        });
        self.proxy = Some(proxy.unwrap_or(candidate));
        self.breaker.probe_at(patient);
    }

    pub fn is_started(&self) -> bool {
        self.proxy.is_some()
    }

    pub fn is_down(&self) -> bool {
        self.breaker.is_open()
    }

    pub fn is_up(&self) -> bool {
        self.is_started() && !self.is_down()
    }

    pub fn replicas(&self) -> i64 {
        self.replicas
    }

    pub fn note_success(&mut self, now: Now) {
        self.last_success = now.steady;
    }

    pub fn next_event(&self) -> Option<Micros> {
        self.breaker.next_event()
    }

    pub fn wants_probe(&self, patient: Micros) -> bool {
        self.breaker.wants_probe(patient)
    }

    /// The rolls to send a probe to now.
    pub fn begin_probes(&mut self, patient: Micros) -> Range<usize> {
        0..self.breaker.begin_probe(patient)
    }

    /// Envoy answers `PING` and `TIME` itself, and a replica can read, so a probe must write.
    pub fn probe(&self, policy: &Policy, roll: usize) -> Call {
        let mut call = Call::default();
        call.push(&Item {
            algorithm: CONCURRENCY,
            name: &keys::roll_name(&policy.domain, roll),
            quota: &ROLL,
            op: Op::Renew { units: 1, owner: self.proxy.unwrap_or(1) },
            shadow: false,
            ends_group: true,
        });
        if self.last_cause == Some(Cause::Auth) {
            call.hang_up_if_unauthenticated();
        }
        call
    }
}

impl<S: Shared> Engine<S> {
    /// Learns what other workers know, above all of an outage, so that it is found only once.
    pub(super) fn consult_board(&mut self, now: Now) {
        if now.steady < self.health.next_board_check {
            return;
        }
        let timeout = self.policy.redis.timeout;
        self.health.next_board_check = now.steady + FAST_TICK.min(timeout / 2);
        let read = |board: &mut Board| (board.replicas, board.failed_at, board.handovers);
        let Some((replicas, failed_at, handovers)) = self.edit_board(read) else { return };
        self.inherit(handovers, now);
        self.health.replicas = replicas.max(1);

        let is_news = std::mem::replace(&mut self.health.failure_seen, failed_at) != failed_at;
        let is_recent = |failed_at: &Micros| now.steady - failed_at < PATIENCE + 3 * timeout;
        match failed_at.filter(|_| is_news && !self.health.is_down()).filter(is_recent) {
            Some(failed_at) if self.health.last_success < failed_at - timeout => {
                self.health.breaker.open(self.timer.patient(now));
                self.stop_all_waiting(now);
            }
            Some(_) => self.health.breaker.verify(self.timer.patient(now)),
            None => {}
        }
    }

    pub(super) fn watch_redis(&mut self, now: Now) {
        let finding = self.health.breaker.on_tick(self.timer.patient(now));
        if finding.is_some() {
            self.signals.count(Metric::RedisErrors(Cause::Timeout), 1);
        }
        self.act_on(finding, now);

        let silence = self.link.unanswered.front().map_or(0, |oldest| now.steady - oldest.sent_at);
        if self.health.is_down() && silence > PATIENCE.max(5 * self.policy.redis.timeout) {
            self.link.is_stuck = true;
            self.lose_messages(Failure::in_doubt(Cause::Timeout), now);
        }
    }

    pub(super) fn note_failure(&mut self, cause: Cause, now: Now) {
        self.signals.count(Metric::RedisErrors(cause), 1);
        self.health.breaker.suspect(cause, self.timer.patient(now));
    }

    pub(super) fn note_bad_key(&mut self, rule: &Rule, now: Now) {
        self.signals.count(Metric::RedisErrors(Cause::BadKey), 1);
        self.mention(&format!("a call for rule {:?} failed", rule.name), Cause::BadKey, now);
    }

    pub(super) fn probe_failed(&mut self, cause: Cause, now: Now) {
        self.signals.count(Metric::RedisErrors(cause), 1);
        let finding = self.health.breaker.on_answer(Err(cause), self.timer.patient(now));
        self.act_on(finding, now);
    }

    pub(super) fn probe_ran(&mut self, roll: usize, outcomes: &[Outcome], now: Now) {
        self.health.note_success(now);
        self.link.lost = 0;
        if let (0, Some([_, count, _])) =
            (roll, outcomes.first().map(|outcome| outcome.state.as_slice()))
        {
            let is_complete =
                self.health.up_since.is_some_and(|since| now.steady - since > ROLL_REFILLS_WITHIN);
            let count = (*count).clamp(1, ROLL.capacity);
            self.edit_board(|board| {
                board.replicas = if is_complete { count } else { board.replicas.max(count) }
            });
        }
        let finding = self.health.breaker.on_answer(Ok(()), self.timer.patient(now));
        self.act_on(finding, now);
    }

    fn act_on(&mut self, finding: Option<Finding>, now: Now) {
        let Some(finding) = finding else { return };
        self.signals.push(Signal::BreakerOpen(self.health.is_down()));
        match finding {
            Finding::Down(cause) => {
                self.health.last_cause = Some(cause);
                if self.edit_board(|board| board.mark_down(cause, now.steady)) == Some(true) {
                    self.warn("Redis is unavailable, so onRedisError applies", cause);
                }
                self.stop_all_waiting(now);
            }
            Finding::Up(passing_fault) => {
                self.health.last_cause = None;
                let marked = self.edit_board(|board| (board.mark_up(), board.recoveries));
                let (was_down, recoveries) = marked.unwrap_or_default();
                if was_down {
                    self.signals.push(Signal::Warning(
                        "Redis is back, and limits are shared again".to_owned(),
                    ));
                } else if let Some(cause) = passing_fault {
                    // Redis may have restarted empty, and the roll with it.
                    self.health.up_since = self.health.up_since.map(|_| now.steady);
                    self.mention("some calls to Redis failed", cause, now);
                }
                // An idle worker can sleep through a short outage.
                let has_missed_one =
                    std::mem::replace(&mut self.health.recoveries, recoveries) != recoveries;
                if self.health.up_since.is_none() || has_missed_one {
                    self.health.up_since = Some(now.steady);
                    self.renew_all_soon(now);
                }
            }
        }
    }

    fn stop_all_waiting(&mut self, now: Now) {
        self.health.up_since = None;
        self.unsent.clear();
        for job in std::mem::take(&mut self.outbox) {
            self.job_failed(job, NEVER_SENT, now);
        }
        for (_, id) in std::mem::take(&mut self.deadlines) {
            self.stop_waiting(id, now);
        }
    }

    fn mention(&mut self, what: &str, cause: Cause, now: Now) {
        if self.edit_board(|board| board.mention(cause, now.steady)) == Some(true) {
            self.warn(what, cause);
        }
    }

    fn warn(&mut self, what: &str, cause: Cause) {
        self.signals.push(Signal::Warning(format!(
            "{what} ({}): {}",
            cause.name(),
            cause.explanation()
        )));
    }

    pub(super) fn edit_board<T>(&self, change: impl FnMut(&mut Board) -> T) -> Option<T> {
        Board::edit(self.cache.shared(), &self.health.slot, change)
    }
}
