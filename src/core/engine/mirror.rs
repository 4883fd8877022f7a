//! Copies what a reply says into the burst cache.

use super::job::{Job, Purpose};
use crate::cache::{BurstCache, Mirrored, Report, Shared, ahead, bans, client_limits};
use crate::limit::{Op, Units};
use crate::policy::OnRedisError;
use crate::redis::CounterState;
use crate::redis::call::Status;
use crate::time::Now;

/// `has_debts` is whether this worker has any, and so must learn of each that a reply meets.
pub(super) fn record(
    cache: &BurstCache<impl Shared>,
    job: &Job,
    state: &CounterState,
    has_debts: bool,
    now: Now,
) -> Mirrored {
    let (counter, &CounterState { ref tally, redis_time, .. }) = (&job.counter, state);
    if job.item().consults_ban() {
        bans::set(&cache.table, counter, state.ban, redis_time, now);
    }
    if job.item().consults_client_limit() {
        client_limits::set(&cache.table, counter, state.client_limit, redis_time, now);
    }
    let caught_up = match job.purpose {
        Purpose::CatchUp { .. } if let Some((units, _)) = job.op.admitted() => units,
        _ => Units::ZERO,
    };
    let is_wanted =
        counter.rule.on_redis_error == OnRedisError::Local || counter.rule.tolerance.is_some();
    let has_state = state.quota.counts();
    let can_wait = counter.rule.is_cached_only_for_outages()
        && !has_debts
        && !matches!(job.purpose, Purpose::Repay { .. });
    let report = || Report::new(tally, state.status == Status::NoRoom, redis_time, now);
    match job.op {
        _ if !has_state && caught_up > Units::ZERO => {
            ahead::shorten(&cache.table, counter, caught_up, now)
        }
        _ if !has_state || !is_wanted => {}
        _ if can_wait => cache.mirror_later(counter.id(), &report()),
        Op::Reset => bans::clear(&cache.table, counter, now),
        Op::Confirm { .. } => {
            _ = cache.mirror(bans::confirmed_id(counter), &report(), caught_up, now)
        }
        _ => return cache.mirror(counter.id(), &report(), caught_up, now),
    }
    Mirrored::default()
}
