//! Passes a replaced policy's last refunds and releases to its successor.
//!
//! When the module itself is replaced, Envoy deletes the old VM without waiting for it, and a lock
//! would stay taken for its whole lease.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::link::{Cargo, Job, Purpose};
use crate::cache::Shared;
use crate::limit::Op;
use crate::policy::{Identity, Policy};
use crate::request::{Counter, Key};
use crate::time::{Micros, Now};

const MAX_BEQUESTS: usize = 4_096;

/// An adjustment in shared data. The fields are a stored format.
#[derive(Serialize, Deserialize)]
struct Bequest {
    rule: u128,
    digest: u128,
    plain_key: Vec<u8>,
    limit: i64,
    capacity: i64,
    op: Op,
    expires: Micros,
}

impl Bequest {
    fn of(job: &Job, policy: &Policy) -> Option<Self> {
        let (Purpose::Adjust { expires, .. }, Counter { rule, key, quota }) =
            (job.purpose, &job.counter)
        else {
            return None;
        };
        let (rule, plain_key) = (policy.rules.get(*rule)?.identity.hash, key.plain.clone());
        Some(Self {
            rule,
            digest: key.digest,
            plain_key,
            limit: quota.limit,
            capacity: quota.capacity,
            op: job.op,
            expires,
        })
    }

    fn job(&self, policy: &Policy, now: Now) -> Option<Job> {
        let (place, rule) =
            policy.rules.iter().enumerate().find(|(_, rule)| rule.identity.hash == self.rule)?;
        let key = Key { digest: self.digest, plain: self.plain_key.clone() };
        let counter = Counter {
            rule: place,
            key,
            quota: rule.quota(self.limit, Some(self.capacity), now.wall),
        };
        Some(Job {
            counter,
            op: self.op,
            purpose: Purpose::Adjust { cache_knows: true, expires: self.expires },
        })
    }
}

impl<S: Shared> Engine<S> {
    /// The policy has been replaced, and no more requests will come.
    pub fn retire(&mut self, now: Now) {
        self.return_unspent(Micros::MAX, now);
        self.is_retired = true;
        let policy = Rc::clone(&self.policy);
        let (adjustments, others): (Vec<Job>, Vec<Job>) =
            self.outbox.drain(..).partition(|job| matches!(job.purpose, Purpose::Adjust { .. }));
        self.outbox = others.into();
        let unsent: Vec<Job> = self.repayment.take_postponed().chain(adjustments).collect();
        // Of what may have run already, only a release is safe to repeat.
        let sent = self.link.unanswered.iter().flat_map(|message| &message.calls);
        let sent = sent
            .flat_map(|cargo| if let Cargo::Jobs(jobs) = cargo { jobs.as_slice() } else { &[] });
        let releases = sent.filter(|job| {
            policy.rules.get(job.counter.rule).is_some_and(|it| it.algorithm.leases())
        });

        let jobs: Vec<&Job> = unsent.iter().chain(releases).collect();
        if !jobs.is_empty() {
            self.edit_bequests(now, |all| {
                all.extend(jobs.iter().filter_map(|job| Bequest::of(job, &policy)))
            });
            self.edit_board(|board| board.handovers = board.handovers.wrapping_add(1));
        }
    }

    /// Takes on what has been left for this policy's rules, if the board's count has moved.
    pub(super) fn inherit(&mut self, handovers: u32, now: Now) {
        if self.is_retired || std::mem::replace(&mut self.handovers_seen, handovers) == handovers {
            return;
        }
        let policy = Rc::clone(&self.policy);
        let jobs = self.edit_bequests(now, |all| {
            let mut jobs = Vec::new();
            all.retain(|bequest| bequest.job(&policy, now).map(|job| jobs.push(job)).is_none());
            jobs
        });
        jobs.into_iter().flatten().for_each(|job| self.submit(job, now));
    }

    fn edit_bequests<T>(
        &self,
        now: Now,
        mut change: impl FnMut(&mut Vec<Bequest>) -> T,
    ) -> Option<T> {
        let slot = Identity::domain_prefix(&self.policy.domain) + "handover";
        self.cache.shared().update(&slot, |bytes| {
            let mut bequests: Vec<Bequest> = postcard::from_bytes(bytes).unwrap_or_default();
            bequests.retain(|bequest| now.steady < bequest.expires);
            let result = change(&mut bequests);
            bequests.drain(..bequests.len().saturating_sub(MAX_BEQUESTS));
            (postcard::to_allocvec(&bequests).ok(), result)
        })
    }
}
