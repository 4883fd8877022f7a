//! Copies what a reply says into the burst cache.

use super::job::{Completion, Job, Purpose};
use crate::cache::{BurstCache, Mirrored, Shared, Snapshot, bans, client_limits, lead};
use crate::limit::{Op, Units};
use crate::policy::OnRedisError;
use crate::redis::call::Status;
use crate::time::Now;

pub(super) fn record(
    cache: &BurstCache<impl Shared>,
    job: &Job,
    completion: &Completion,
    now: Now,
) -> Mirrored {
    let (counter, &Completion { ref tally, redis_time, .. }) = (&job.counter, completion);
    if job.consults_ban() {
        bans::set(&cache.table, counter, completion.ban, redis_time, now);
    }
    if job.consults_client_limit() {
        client_limits::set(&cache.table, counter, completion.client_limit, redis_time, now);
    }
    let caught_up = match (job.purpose, job.op) {
        (Purpose::CatchUp { .. }, Op::Charge { units, .. }) => units,
        _ => Units::ZERO,
    };
    let is_wanted =
        counter.rule.on_redis_error == OnRedisError::Local || counter.rule.tolerance.is_some();
    let has_state = completion.ban.is_none() && completion.quota(counter).counts();
    let snapshot =
        Snapshot { tally, redis_time, refused: completion.status == Status::NoRoom, caught_up };
    match job.op {
        _ if !has_state && caught_up > Units::ZERO => {
            lead::shorten(&cache.table, counter, caught_up, now)
        }
        _ if !has_state || !is_wanted => {}
        Op::Reset => bans::clear(&cache.table, counter, now),
        Op::Confirm { .. } => _ = cache.mirror(bans::confirmed_id(counter), &snapshot, now),
        _ => return cache.mirror(counter.id(), &snapshot, now),
    }
    Mirrored::default()
}
