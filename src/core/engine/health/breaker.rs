//! Decides when a shard is out, and when it is back.
//!
//! A failed call only raises suspicion. What opens the breaker is a probe that then fails too, and
//! what closes it is a probe that succeeds in time. So one bad key or one closed stream is no outage.

use crate::redis::Cause;
use crate::time::{Responsive, Span};

/// Between probes while the breaker is open, or while errors that make nobody wait keep coming.
const PROBE_INTERVAL: Span = Span::milliseconds(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Closed,
    /// A probe is due. There is no cause if the suspicion is another worker's.
    Suspect {
        cause: Option<Cause>,
        probe_at: Responsive,
    },
    /// That probe is out. Requests still go to Redis.
    Verifying {
        cause: Option<Cause>,
    },
    Open {
        probe_at: Responsive,
    },
    /// A probe is out that would close it.
    HalfOpen,
}

pub(super) struct Breaker {
    timeout: Span,
    state: State,
    probe: Option<Round>,
    last_verified: Responsive,
}

/// One or more calls, sent together. It passes if all are answered in time and any succeeds.
struct Round {
    sent_at: Responsive,
    is_heartbeat: bool,
    unanswered: usize,
    result: Result<(), Cause>,
    is_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Diagnosis {
    Up {
        ends_outage: bool,
        /// The cause of some calls' failure, which turned out to be no outage.
        passing_fault: Option<Cause>,
    },
    Down(Cause),
}

impl Breaker {
    pub fn new(timeout: Span) -> Self {
        Self { timeout, state: State::Closed, probe: None, last_verified: Responsive::LONG_AGO }
    }
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. } | State::HalfOpen)
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    fn enter(&mut self, state: State) {
        if state != self.state {
            log::debug!("weir: the breaker goes from {:?} to {state:?}", self.state);
        }
        self.state = state;
    }

    /// On another worker's word.
    pub fn open(&mut self, now: Responsive) {
        self.enter(State::Open { probe_at: now });
    }

    /// For when nothing depends on the outage's end any more.
    pub fn forget(&mut self) {
        self.enter(State::Closed);
    }

    /// With no cause, another worker's word goes against what this one has just seen.
    pub fn suspect(&mut self, cause: Option<Cause>, now: Responsive) {
        let makes_wait = cause.is_none_or(|cause| cause == Cause::Timeout);
        let due = if makes_wait { now } else { self.last_verified + PROBE_INTERVAL };
        match self.state {
            State::Closed => self.enter(State::Suspect { cause, probe_at: due }),
            State::Suspect { cause: earlier, probe_at } => {
                self.enter(State::Suspect { cause: earlier.or(cause), probe_at: probe_at.min(due) })
            }
            State::Verifying { .. } | State::Open { .. } | State::HalfOpen => {}
        }
    }

    /// Whether a heartbeat would tell anything that is not being found out already.
    pub fn is_quiet(&self) -> bool {
        self.is_closed() && self.probe.is_none()
    }

    /// How many calls to send.
    pub fn begin_heartbeat(&mut self, calls: usize, now: Responsive) -> usize {
        self.begin_round(true, calls, now)
    }

    /// How many calls to send, if a probe is due.
    pub fn poll_probe(&mut self, calls: usize, now: Responsive) -> usize {
        match self.state {
            _ if self.probe.is_some() => return 0,
            State::Suspect { cause, probe_at } if probe_at <= now => {
                self.enter(State::Verifying { cause })
            }
            State::Open { probe_at } if probe_at <= now => self.enter(State::HalfOpen),
            _ => return 0,
        }
        self.last_verified = now;
        self.begin_round(false, calls, now)
    }

    fn begin_round(&mut self, is_heartbeat: bool, unanswered: usize, sent_at: Responsive) -> usize {
        self.probe = Some(Round {
            sent_at,
            is_heartbeat,
            unanswered,
            result: Err(Cause::Timeout),
            is_overdue: false,
        });
        unanswered
    }

    pub fn on_answer(&mut self, result: Result<(), Cause>, now: Responsive) -> Option<Diagnosis> {
        let round = self.probe.as_mut()?;
        round.unanswered -= 1;
        round.result = round.result.or(result);
        let round =
            self.probe.take_if(|round| round.unanswered == 0).filter(|round| !round.is_overdue)?;
        let result =
            if now - round.sent_at > self.timeout { Err(Cause::Timeout) } else { round.result };
        match (result, self.state) {
            // A heartbeat that left before the failure says nothing about it.
            (Ok(()), State::Suspect { .. }) => None,
            (Ok(()), state) => {
                let passing_fault =
                    if let State::Verifying { cause } = state { cause } else { None };
                let ends_outage = self.is_open();
                self.enter(State::Closed);
                Some(Diagnosis::Up { ends_outage, passing_fault })
            }
            (Err(cause), State::Closed | State::Suspect { .. }) => {
                self.suspect(Some(cause), now);
                None
            }
            (Err(cause), _) => Some(self.fail(cause, now)),
        }
    }

    pub fn on_tick(&mut self, now: Responsive) -> Option<Diagnosis> {
        self.probe_deadline().filter(|deadline| *deadline <= now)?;
        self.probe.as_mut()?.is_overdue = true;
        Some(self.fail(Cause::Timeout, now))
    }

    pub fn next_event(&self) -> Option<Responsive> {
        match self.state {
            _ if self.probe.is_some() => self.probe_deadline(),
            State::Suspect { probe_at, .. } | State::Open { probe_at } => Some(probe_at),
            _ => None,
        }
    }

    /// A silent heartbeat takes one timeout to raise suspicion, unless a call does that sooner, and
    /// another to be the proof.
    fn probe_deadline(&self) -> Option<Responsive> {
        let round = self.probe.as_ref().filter(|round| !round.is_overdue)?;
        let late_at = round.sent_at + self.timeout;
        let suspected_at = match self.state {
            _ if !round.is_heartbeat => round.sent_at,
            State::Suspect { probe_at, .. } => probe_at.clamp(round.sent_at, late_at),
            _ => late_at,
        };
        Some(suspected_at + self.timeout)
    }

    fn fail(&mut self, cause: Cause, now: Responsive) -> Diagnosis {
        self.enter(State::Open { probe_at: now + PROBE_INTERVAL });
        Diagnosis::Down(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::clock;

    /// A call has failed at 5 ms, and the probe is out.
    fn verifying(cause: Cause, calls: usize) -> Breaker {
        let mut breaker = Breaker::new(Span::milliseconds(100));
        assert_eq!((breaker.poll_probe(1, clock(0)), breaker.next_event()), (0, None));
        breaker.suspect(Some(cause), clock(5));
        assert_eq!(breaker.poll_probe(calls, clock(5)), calls);
        assert_eq!(breaker.state, State::Verifying { cause: Some(cause) });
        breaker
    }

    #[test]
    fn one_failure_is_no_outage() {
        let mut breaker = verifying(Cause::Bridge, 1);
        assert_eq!(
            breaker.on_answer(Ok(()), clock(6)),
            Some(Diagnosis::Up { ends_outage: false, passing_fault: Some(Cause::Bridge) })
        );
        assert_eq!(breaker.state, State::Closed);
    }

    #[test]
    fn a_failed_probe_opens_it_and_a_good_one_closes_it() {
        let mut breaker = verifying(Cause::Connection, 1);
        assert_eq!(
            breaker.on_answer(Err(Cause::Auth), clock(6)),
            Some(Diagnosis::Down(Cause::Auth))
        );
        assert_eq!([255, 256].map(|time| breaker.poll_probe(1, clock(time))), [0, 1]);
        assert_eq!(breaker.state, State::HalfOpen);
        assert_eq!(
            breaker.on_answer(Ok(()), clock(257)),
            Some(Diagnosis::Up { ends_outage: true, passing_fault: None })
        );
        assert_eq!(breaker.state, State::Closed);
    }

    #[test]
    fn silence_opens_it_and_a_late_answer_does_not_close_it() {
        let mut breaker = verifying(Cause::Timeout, 1);
        assert_eq!(
            [104, 105].map(|time| breaker.on_tick(clock(time))),
            [None, Some(Diagnosis::Down(Cause::Timeout))]
        );
        assert_eq!(breaker.poll_probe(1, clock(1_000)), 0, "only one probe is out at a time");
        assert_eq!(breaker.on_answer(Ok(()), clock(1_000)), None);
        assert!(breaker.is_open());
    }

    #[test]
    fn a_heartbeat_must_be_silent_for_two_timeouts() {
        let mut breaker = Breaker::new(Span::milliseconds(100));
        assert_eq!(breaker.begin_heartbeat(1, clock(0)), 1);
        assert_eq!(
            [199, 200].map(|time| breaker.on_tick(clock(time))),
            [None, Some(Diagnosis::Down(Cause::Timeout))]
        );
    }

    #[test]
    fn a_heartbeat_that_is_out_does_not_put_off_the_proof_of_a_timeout() {
        let mut breaker = Breaker::new(Span::milliseconds(100));
        breaker.begin_heartbeat(1, clock(90));
        breaker.suspect(Some(Cause::Timeout), clock(100));
        assert_eq!(
            [199, 200].map(|time| breaker.on_tick(clock(time))),
            [None, Some(Diagnosis::Down(Cause::Timeout))]
        );
    }

    #[test]
    fn with_no_map_one_live_shard_keeps_it_closed() {
        let mut breaker = verifying(Cause::Connection, 2);
        assert_eq!(breaker.on_answer(Ok(()), clock(6)), None);
        assert_eq!(
            breaker.on_answer(Err(Cause::Connection), clock(6)),
            Some(Diagnosis::Up { ends_outage: false, passing_fault: Some(Cause::Connection) })
        );
    }
}
