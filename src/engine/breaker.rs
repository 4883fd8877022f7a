//! Decides when Redis is out, and when it is back. Its times are on the patient clock.
//!
//! A failed call only raises suspicion. What opens the breaker is a probe that then fails too, and
//! what closes it is a probe that succeeds in time. So one bad key, one closed stream or one dead
//! shard is no outage.

use crate::redis::Cause;
use crate::time::{MILLISECOND, Micros, SECOND};

const HEARTBEAT: Micros = SECOND;
/// Between probes while the breaker is open, or while errors that make nobody wait keep coming.
const PROBE_INTERVAL: Micros = 250 * MILLISECOND;

pub(super) struct Breaker {
    timeout: Micros,
    /// The calls in a probe that must settle a doubt.
    thorough_calls: usize,
    is_open: bool,
    suspicion: Option<Cause>,
    wants_proof: bool,
    probe: Option<Probe>,
    next_probe: Micros,
    last_probe: Micros,
}

/// One or more calls, sent together. It passes if all are answered in time and any succeeds.
struct Probe {
    sent_at: Micros,
    /// The suspicion that it is to settle.
    about: Option<Cause>,
    is_decisive: bool,
    unanswered: usize,
    any_succeeded: bool,
    cause: Cause,
    is_judged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// With the cause of some calls' failure, which turned out to be no outage.
    Up(Option<Cause>),
    Down(Cause),
}

impl Breaker {
    pub fn new(timeout: Micros, thorough_calls: usize) -> Self {
        let (next_probe, last_probe) = (Micros::MAX, Micros::MIN);
        Self {
            timeout,
            thorough_calls,
            is_open: false,
            suspicion: None,
            wants_proof: false,
            probe: None,
            next_probe,
            last_probe,
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn probe_at(&mut self, time: Micros) {
        self.next_probe = self.next_probe.min(time);
    }

    /// On another worker's word.
    pub fn open(&mut self, now: Micros) {
        self.is_open = true;
        self.probe_at(now);
    }

    /// For when another worker's word goes against what this one has just seen. A heartbeat would
    /// not settle that, since it tries only one shard.
    pub fn verify(&mut self, now: Micros) {
        self.wants_proof = true;
        self.probe_at(now);
    }

    pub fn suspect(&mut self, cause: Cause, now: Micros) {
        if !self.is_open {
            self.suspicion.get_or_insert(cause);
            self.probe_at(if cause == Cause::Timeout {
                now
            } else {
                self.last_probe + PROBE_INTERVAL
            });
        }
    }

    pub fn wants_probe(&self, now: Micros) -> bool {
        self.probe.is_none() && self.next_probe <= now
    }

    /// How many calls to send as a probe now.
    pub fn begin_probe(&mut self, now: Micros) -> usize {
        if !self.wants_probe(now) {
            return 0;
        }
        let about = self.suspicion.take();
        let is_decisive = std::mem::take(&mut self.wants_proof) || self.is_open || about.is_some();
        let unanswered = if is_decisive { self.thorough_calls } else { 1 };
        let (any_succeeded, cause, is_judged) = (false, Cause::Timeout, false);
        self.probe = Some(Probe {
            sent_at: now,
            about,
            is_decisive,
            unanswered,
            any_succeeded,
            cause,
            is_judged,
        });
        self.next_probe = now + HEARTBEAT;
        if is_decisive {
            self.last_probe = now;
        }
        unanswered
    }

    pub fn on_answer(&mut self, result: Result<(), Cause>, now: Micros) -> Option<Finding> {
        let probe = self.probe.as_mut()?;
        probe.unanswered -= 1;
        match result {
            Ok(()) => probe.any_succeeded = true,
            Err(cause) => probe.cause = cause,
        }
        let probe =
            self.probe.take_if(|probe| probe.unanswered == 0).filter(|probe| !probe.is_judged)?;
        let is_late = now - probe.sent_at > self.timeout;
        if probe.any_succeeded && !is_late {
            self.is_open = false;
            return Some(Finding::Up(probe.about));
        }
        let cause = if is_late { Cause::Timeout } else { probe.cause };
        if probe.is_decisive || self.is_open {
            return Some(self.fail(cause, now));
        }
        self.suspect(cause, now);
        None
    }

    pub fn on_tick(&mut self, now: Micros) -> Option<Finding> {
        self.probe_deadline().filter(|deadline| *deadline <= now)?;
        self.probe.as_mut()?.is_judged = true;
        Some(self.fail(Cause::Timeout, now))
    }

    pub fn next_event(&self) -> Option<Micros> {
        match self.probe {
            Some(_) => self.probe_deadline(),
            None => Some(self.next_probe).filter(|due| *due != Micros::MAX),
        }
    }

    /// A heartbeat is both the suspicion and its proof, so it gets two timeouts.
    fn probe_deadline(&self) -> Option<Micros> {
        let probe = self.probe.as_ref().filter(|probe| !probe.is_judged)?;
        Some(probe.sent_at + self.timeout * if probe.is_decisive { 1 } else { 2 })
    }

    fn fail(&mut self, cause: Cause, now: Micros) -> Finding {
        (self.is_open, self.suspicion, self.next_probe) = (true, None, now + PROBE_INTERVAL);
        Finding::Down(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Micros = 100 * MILLISECOND;

    fn started(thorough_calls: usize) -> Breaker {
        let mut breaker = Breaker::new(TIMEOUT, thorough_calls);
        breaker.probe_at(0);
        assert_eq!(breaker.begin_probe(0), 1);
        assert_eq!(breaker.on_answer(Ok(()), 0), Some(Finding::Up(None)));
        breaker
    }

    #[test]
    fn is_silent_until_started() {
        let mut breaker = Breaker::new(TIMEOUT, 1);
        assert_eq!((breaker.begin_probe(SECOND), breaker.next_event()), (0, None));
    }

    #[test]
    fn one_failure_is_no_outage() {
        let mut breaker = started(1);
        breaker.suspect(Cause::Bridge, 5);
        assert_eq!(breaker.begin_probe(5), 1);
        assert_eq!(breaker.on_answer(Ok(()), 6), Some(Finding::Up(Some(Cause::Bridge))));
        assert!(!breaker.is_open());
    }

    #[test]
    fn a_failure_and_a_failed_probe_open_it_and_a_good_probe_closes_it() {
        let mut breaker = started(1);
        breaker.suspect(Cause::Connection, 5);
        breaker.begin_probe(5);
        assert_eq!(breaker.on_answer(Err(Cause::Auth), 6), Some(Finding::Down(Cause::Auth)));
        assert!(breaker.is_open());
        assert_eq!(breaker.begin_probe(7), 0);
        assert_eq!(breaker.begin_probe(6 + PROBE_INTERVAL), 1);
        assert_eq!(breaker.on_answer(Ok(()), 7 + PROBE_INTERVAL), Some(Finding::Up(None)));
        assert!(!breaker.is_open());
    }

    #[test]
    fn silence_opens_it_and_a_late_answer_does_not_close_it() {
        let mut breaker = started(1);
        breaker.suspect(Cause::Timeout, TIMEOUT);
        breaker.begin_probe(TIMEOUT);
        assert_eq!(breaker.on_tick(2 * TIMEOUT - 1), None);
        assert_eq!(breaker.on_tick(2 * TIMEOUT), Some(Finding::Down(Cause::Timeout)));
        assert_eq!(breaker.begin_probe(SECOND), 0, "only one probe is out at a time");
        assert_eq!(breaker.on_answer(Ok(()), SECOND), None);
        assert!(breaker.is_open());
    }

    #[test]
    fn a_heartbeat_must_be_silent_for_two_timeouts() {
        let mut breaker = started(1);
        breaker.begin_probe(HEARTBEAT);
        assert_eq!(breaker.on_tick(HEARTBEAT + 2 * TIMEOUT - 1), None);
        assert_eq!(breaker.on_tick(HEARTBEAT + 2 * TIMEOUT), Some(Finding::Down(Cause::Timeout)));
    }

    #[test]
    fn one_live_shard_keeps_it_closed() {
        let mut breaker = started(2);
        breaker.suspect(Cause::Connection, 5);
        assert_eq!(breaker.begin_probe(5), 2);
        assert_eq!(breaker.on_answer(Ok(()), 6), None);
        assert_eq!(
            breaker.on_answer(Err(Cause::Connection), 6),
            Some(Finding::Up(Some(Cause::Connection)))
        );
    }
}
