//! Carries each event to the parts of the engine that it concerns.

use super::event::Event;
use super::job::{AttemptId, Job, Purpose, RequestId};
use super::link::Link;
use super::requests::Requests;
use super::{Engine, Metric, mirror};
use crate::cache::{Shared, Weight, traffic};
use crate::limit::Op;
use crate::policy::LocalShare;
use crate::redis::{Cause, CounterState, Failure};
use crate::request::Claim;
use crate::time::{Monotonic, Now};

impl<S: Shared + Clone> Engine<S> {
    /// Goes on until the parts have no more to say.
    pub(super) fn route(&mut self, now: Now) {
        while let Some(event) = self.out.events.pop_front() {
            let (clock, out) = (self.ticker.clock(now), &mut self.out);
            match event {
                Event::Submit(job) => {
                    let (shard, traffic_count) =
                        (self.health.shard_of(&job.counter), job.traffic_count());
                    self.with_link(shard, |link, out| {
                        [job]
                            .into_iter()
                            .chain(traffic_count)
                            .for_each(|job| link.submit(job, now, clock, out))
                    });
                }
                Event::Probe { shard, calls } => {
                    let heartbeats = self.health.heartbeats(shard, calls, &self.policy, now);
                    self.with_link(shard, |link, _| {
                        heartbeats.into_iter().for_each(|it| link.probe(it))
                    });
                }
                Event::AskTopology { shard, number } => {
                    self.with_link(shard, |link, _| link.ask_topology(number))
                }
                Event::Topology(shards) => {
                    self.health.on_topology(&shards, &self.policy.domain, out)
                }
                Event::Completed(job, state, sent_at) => {
                    self.on_completed(&job, &state, sent_at, now)
                }
                Event::Failed(job, failure) => self.on_failed(job, failure, now),
                Event::Overdue(check) => {
                    self.with_requests(now, |requests, cx| requests.on_overdue(check, cx))
                }
                Event::CallSucceeded(shard) => self.health.on_call_succeeded(shard, now),
                Event::CallFailed(shard, cause) => {
                    self.health.on_call_failed(shard, cause, now, clock, out)
                }
                Event::Probed(shard, result) => self.health.on_probed(
                    shard,
                    result.as_deref().map_err(|it| *it),
                    now,
                    clock,
                    out,
                ),
                Event::RedisDown(shard) => self.with_link(shard, Link::on_redis_down),
                Event::RedisUp(shard) => {
                    self.with_link(shard, |link, _| link.on_redis_up());
                    self.ledger.totals.restore(|it| self.health.shard_of(it) == shard, now);
                    self.with_requests(now, Requests::on_redis_up);
                }
                Event::Concluded(id) => self.on_concluded(id, now),
                Event::Retry(id, claims) => self.retry(id, claims, now),
                Event::HandoverWaiting => self.ledger.inherit(&self.policy, &self.cache, now, out),
                Event::Indebted(counter) => self.ledger.on_indebted(&counter, &self.cache, now),
            }
        }
    }

    #[inline(never)]
    fn on_completed(&mut self, job: &Job, state: &CounterState, sent_at: Monotonic, now: Now) {
        let (counter, tally) = (&job.counter, &state.tally);
        if let (Purpose::CountTraffic, Op::Charge { units, .. }) = (job.purpose, job.op) {
            let sample =
                traffic::Sample { own: units.0, total: tally.used(), window: tally.receipt().0 };
            return traffic::observe(&self.cache.table, counter, sample, now);
        }
        if job.purpose == Purpose::Itemize {
            return self.ledger.line_items.on_answered(job, true, now);
        }
        if self.ledger.totals.on_completed(job, state, sent_at, now, &mut self.out) {
            self.health.on_data_lost(self.health.shard_of(counter), now, &mut self.out);
        }
        // Redis did not need the books to see that it had this total already.
        if state.total.is_some_and(|it| it.window_end.is_none()) {
            return;
        }
        self.answers.on_completed(job, state, sent_at, now, &mut self.out);
        let mirrored = mirror::record(&self.cache, job, state, self.ledger.has_debts(), now);
        if mirrored.has_debt {
            self.ledger.collect(counter, &self.cache, now, &mut self.out);
        }
        if let Some(check) = job.check() {
            if mirrored.is_missed {
                self.requests.on_cache_missed(check);
            }
            self.with_requests(now, |requests, cx| requests.on_completed(check, state, cx));
        }
    }

    #[inline(never)]
    fn on_failed(&mut self, job: Job, failure: Failure, now: Now) {
        let rule = &job.counter.rule;
        if failure.cause == Cause::BadKey {
            self.out.count(Metric::RedisErrors(Cause::BadKey));
            self.health.mention(
                &format!("a call for rule {:?} failed", rule.name),
                Cause::BadKey,
                now,
                &mut self.out,
            );
        }
        self.ledger.totals.on_failed(&job, failure, now);
        match job.purpose {
            Purpose::Decide(check) | Purpose::Reassert(check) | Purpose::CatchUp { check, .. } => {
                self.with_requests(now, |requests, cx| requests.on_failed(check, &job, failure, cx))
            }
            Purpose::Prefetch => self.answers.on_prefetch_failed(&job, now),
            Purpose::Adjust { .. } | Purpose::Repay { .. } => {
                let weight = Weight::even(if rule.local_share == LocalShare::Even {
                    self.replicas()
                } else {
                    1
                });
                self.ledger.on_failed(job, failure, weight, &self.cache, now, &mut self.out);
            }
            // Sending it again would meet the same key.
            Purpose::Itemize => {
                self.ledger.line_items.on_answered(&job, failure.cause == Cause::BadKey, now)
            }
            Purpose::CountTraffic | Purpose::Restate => {}
        }
    }

    #[inline(never)]
    fn on_concluded(&mut self, id: AttemptId, now: Now) {
        if self.waiters.is_empty() && !self.requests.is_blocked(id) {
            return;
        }
        let Some(attempt) = self.requests.attempt(id) else { return };
        if attempt.blocked.is_some() {
            self.with_requests(now, |requests, cx| requests.end(id, cx));
        }
        self.with_waiters(now, |waiters, cx| waiters.on_concluded(id as RequestId, attempt, cx));
    }

    #[inline(never)]
    fn retry(&mut self, id: AttemptId, mut claims: Vec<Claim>, now: Now) {
        if let Some(pauses) = self.pauses(now) {
            claims.iter_mut().filter(|it| pauses.cover(&it.counter.rule)).for_each(Claim::pause);
        }
        if self.attempt(id, claims, now).is_some() {
            self.requests.announce(id);
        }
    }
}
