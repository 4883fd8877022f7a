//! Packs jobs into calls of the script.

use crate::engine::job::{Job, Probe, Purpose};
use crate::limit::{Algorithm, Op, Quota, Units};
use crate::redis::call::{BanTerms, Call, Item, Label};
use crate::redis::keys;
use crate::time::SECOND;

/// Redis does nothing else while a script runs, so a call stays short.
pub(super) const JOBS_PER_CALL: usize = 64;
/// Each proxy holds a permit in a `concurrency` counter that has room for all.
const REPLICAS: Quota =
    Quota { limit: 100_000, capacity: 100_000, period: 4 * SECOND, max_delay: 0, calendar: None };

/// What one call carries.
pub(super) enum Batch {
    Jobs(Vec<Job>),
    Probe(Probe),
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
        let mut call = Call::with_room_for(self.item_count());
        // Envoy answers `PING` and `TIME` itself, and a replica can read, so a probe must write.
        if let Self::Probe(probe) = self {
            let name = keys::replicas_name(domain, probe.number);
            call.push(&Item::alone(
                Algorithm::Concurrency,
                &name,
                &REPLICAS,
                Op::Renew { units: Units::ONE, owner: probe.proxy },
            ));
            if probe.after_auth_failure {
                call.hang_up_if_unauthenticated();
            }
        }
        let mut jobs = self.jobs().iter().peekable();
        while let Some(job) = jobs.next() {
            push(&mut call, job, jobs.peek().is_none_or(|next| !are_grouped(job, next)));
        }
        call
    }
}

fn push(call: &mut Call, job: &Job, ends_group: bool) {
    let (counter, rule) = (&job.counter, &job.counter.rule);
    let (name, companion) = match job.op {
        _ if job.purpose == Purpose::CountTraffic => (keys::traffic_name(counter), None),
        Op::Confirm { .. } => (keys::confirmed_name(counter), Some(keys::counter_name(counter))),
        Op::Reset | Op::Ban { .. } if rule.counts_confirmations() => {
            (keys::counter_name(counter), Some(keys::confirmed_name(counter)))
        }
        _ => (keys::counter_name(counter), None),
    };
    let ban_name = job.consults_ban().then(|| keys::ban_name(counter)).flatten();
    let limit_name = job.consults_client_limit().then(|| keys::limit_name(counter)).flatten();
    let has_label = !counter.key.plain.is_empty() && job.purpose != Purpose::CountTraffic;
    let label_name = has_label.then(|| keys::label_name(counter)).flatten();
    // A look that costs nothing is no attempt to break the limit.
    let follows_refusal = rule.bans_on_refusal()
        && job.awaited_by().is_some()
        && matches!(job.op, Op::Take { cost: Units(1..), .. });
    call.push(&Item {
        shadow: rule.shadow,
        ends_group,
        ban: ban_name.as_deref().map(|name| BanTerms {
            name,
            span: rule.ban_for.unwrap_or_default(),
            follows_refusal,
        }),
        limit_name: limit_name.as_deref(),
        label: label_name.as_deref().map(|name| Label { name, text: &counter.key.plain }),
        companion: companion.as_deref(),
        ..Item::alone(job.algorithm(), &name, &counter.quota, job.op)
    });
}
