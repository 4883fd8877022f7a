//! Packs jobs into calls of the script.

use crate::engine::job::Job;
use crate::redis::call::Call;
use crate::redis::heartbeat::Heartbeat;

/// Redis does nothing else while a script runs, so a call stays short.
pub(super) const JOBS_PER_CALL: usize = 64;

/// What one call carries.
pub(super) enum Batch {
    Jobs(Vec<Job>),
    Probe(Box<Heartbeat>),
}

/// Sorts jobs into calls: one for each hash slot of a cluster, and as few as may be otherwise.
pub(super) struct Packer {
    sharded: bool,
    calls: Vec<(u128, Vec<Job>)>,
    pub count: usize,
}

/// Whether two jobs decide the same request, and so succeed or fail together.
pub(super) fn are_grouped(first: &Job, second: &Job) -> bool {
    first.awaited_by().zip(second.awaited_by()).is_some_and(|(a, b)| a.request == b.request)
}

impl Packer {
    pub fn new(sharded: bool) -> Self {
        Self { sharded, calls: Vec::new(), count: 0 }
    }

    pub fn add(&mut self, job: Job) {
        let tag = if self.sharded { job.counter.hash_tag() } else { 0 };
        match self.calls.iter_mut().rfind(|(other, _)| *other == tag) {
            Some((_, jobs))
                if jobs.len() < JOBS_PER_CALL
                    || jobs.last().is_some_and(|last| are_grouped(last, &job)) =>
            {
                jobs.push(job)
            }
            _ => self.calls.push((tag, vec![job])),
        }
        self.count += 1;
    }

    pub fn finish(self) -> impl Iterator<Item = Batch> {
        self.calls.into_iter().map(|(_, jobs)| Batch::Jobs(jobs))
    }
}

impl Batch {
    pub fn jobs(&self) -> &[Job] {
        match self {
            Self::Jobs(jobs) => jobs,
            Self::Probe(_) => &[],
        }
    }

    pub fn item_count(&self) -> usize {
        self.jobs().len().max(1)
    }

    pub fn encode(&self, domain: &str) -> Call {
        if let Self::Probe(heartbeat) = self {
            return heartbeat.call(domain);
        }
        let mut call = Call::with_room_for(self.item_count());
        let mut jobs = self.jobs().iter().peekable();
        while let Some(job) = jobs.next() {
            call.push(job.item(), jobs.peek().is_none_or(|next| !are_grouped(job, next)));
        }
        call
    }
}
