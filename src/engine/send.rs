//! Packs everything that has gathered into one message.

use std::rc::Rc;

use super::decide::with_rules;
use super::flight::Standing;
use super::link::{Cargo, Job, Message, Purpose};
use super::{Engine, Metric};
use crate::cache::Shared;
use crate::limit::Op;
use crate::policy::{Policy, Rule};
use crate::redis::call::{Call, Item};
use crate::redis::{Cause, Failure, keys};
use crate::time::{Micros, Now};

/// Redis does nothing else while a script runs, so a call stays short.
const JOBS_PER_CALL: usize = 64;
const JOBS_PER_MESSAGE: usize = 256;
const MAX_OUTBOX: usize = 16_384;

pub(super) const NEVER_SENT: Failure = Failure::before_running(Cause::Timeout);

/// Sorts jobs into calls: one for each slot of a cluster, and as few as may be otherwise.
struct Packing {
    sharded: bool,
    calls: Vec<(u128, Vec<Job>)>,
    jobs: usize,
}

impl Packing {
    fn add(&mut self, job: Job, rule: &Rule) {
        let slot = if self.sharded { job.counter.key.slot(rule) } else { 0 };
        let continues_group = |jobs: &[Job]| {
            job.request().is_some() && jobs.last().and_then(Job::request) == job.request()
        };
        match self.calls.iter_mut().rfind(|(other, _)| *other == slot) {
            Some((_, jobs)) if jobs.len() < JOBS_PER_CALL || continues_group(jobs) => {
                jobs.push(job)
            }
            _ => self.calls.push((slot, vec![job])),
        }
        self.jobs += 1;
    }
}

impl<S: Shared> Engine<S> {
    /// The next message for the bridge. The host must answer it with [`Self::on_message`] or
    /// [`Self::on_stream_closed`].
    pub fn poll_message(&mut self, now: Now) -> Option<Vec<u8>> {
        let policy = Rc::clone(&self.policy);
        let resend = std::mem::take(&mut self.link.resend).into_iter();
        let mut calls: Vec<Cargo> =
            resend.filter_map(|cargo| self.still_wanted(cargo, now)).collect();
        let resent = calls.len();
        calls.extend(self.health.begin_probes(self.timer.patient(now)).map(Cargo::Probe));
        if self.next_departure().is_some_and(|time| time <= now.steady) {
            calls.extend(self.pack(&policy).map(Cargo::Jobs));
        }
        if calls.is_empty() {
            return None;
        }

        let mut bytes = Vec::new();
        for (place, cargo) in calls.iter().enumerate() {
            let call = match cargo {
                Cargo::Jobs(jobs) => encode(&policy, jobs),
                Cargo::Probe(roll) => self.health.probe(&policy, *roll),
            };
            call.write(&mut bytes, &self.link.script, place < resent);
        }
        self.signals.count(Metric::RedisCalls, calls.len() as u64);
        self.link.unanswered.push_back(Message { calls, sent_at: now.steady });
        Some(bytes)
    }

    pub(super) fn has_message(&self, now: Now) -> bool {
        self.next_departure().is_some_and(|time| time <= now.steady)
            || !self.link.resend.is_empty()
            || self.health.wants_probe(self.timer.patient(now))
    }

    /// When the jobs that are waiting may go. A full call has nothing more to gather.
    pub(super) fn next_departure(&self) -> Option<Micros> {
        let departure = self.link.next_departure()?;
        match self.unsent.len() + self.outbox.len() {
            0 => None,
            JOBS_PER_CALL.. => Some(0),
            _ => Some(departure),
        }
    }

    /// Refunds and debts go first, so that the requests behind them see their effect.
    fn pack(&mut self, policy: &Policy) -> impl Iterator<Item = Vec<Job>> + use<S> {
        let mut packing = Packing { sharded: policy.redis.sharded, calls: Vec::new(), jobs: 0 };
        while let Some(job) = self.outbox.pop_front_if(|_| packing.jobs < JOBS_PER_MESSAGE) {
            if let Some(rule) = policy.rules.get(job.counter.rule) {
                packing.add(job, rule);
            }
        }
        while let Some(request) = self.unsent.pop_front_if(|_| packing.jobs < JOBS_PER_MESSAGE) {
            let Some(flight) = self.flights.get_mut(&request) else { continue };
            let owner = flight.owner;
            for (place, (line, rule)) in with_rules(policy, flight).enumerate() {
                if matches!(line.standing, Standing::Unsent) {
                    line.standing = Standing::Sent;
                    line.unanswered += 1;
                    let op = Op::Take { cost: line.claim.cost, owner };
                    let purpose = Purpose::Decide { request, line: place };
                    packing.add(Job { counter: line.claim.counter.clone(), op, purpose }, rule);
                }
            }
        }
        packing.calls.into_iter().map(|(_, jobs)| jobs)
    }

    /// A request that has stopped waiting is left out of a resend.
    fn still_wanted(&mut self, cargo: Cargo, now: Now) -> Option<Cargo> {
        let Cargo::Jobs(jobs) = cargo else { return Some(cargo) };
        let (wanted, dropped): (Vec<Job>, Vec<Job>) = jobs.into_iter().partition(|job| {
            job.request()
                .is_none_or(|id| self.flights.get(&id).is_some_and(|flight| flight.is_waiting()))
        });
        dropped.into_iter().for_each(|job| self.job_failed(job, NEVER_SENT, now));
        (!wanted.is_empty()).then_some(Cargo::Jobs(wanted))
    }

    /// For a job that no flight is waiting on.
    pub(super) fn submit(&mut self, job: Job, now: Now) {
        if self.has_room_for_job() && !self.health.is_down() {
            self.outbox.push_back(job);
        } else {
            self.job_failed(job, NEVER_SENT, now);
        }
    }

    pub(super) fn has_room_for_job(&self) -> bool {
        self.outbox.len() < MAX_OUTBOX
    }
}

fn encode(policy: &Policy, jobs: &[Job]) -> Call {
    let mut call = Call::default();
    for (place, job) in jobs.iter().enumerate() {
        let Some(rule) = policy.rules.get(job.counter.rule) else { continue };
        let next_request = jobs.get(place + 1).and_then(Job::request);
        call.push(&Item {
            algorithm: rule.algorithm,
            name: &keys::counter_name(rule, &job.counter.key),
            quota: &job.counter.quota,
            op: job.op,
            shadow: rule.shadow,
            ends_group: job.request().is_none() || next_request != job.request(),
        });
    }
    call
}
