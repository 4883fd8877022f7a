//! Tells of an outage, a recovery or a loss of data: to the engine, the other workers, the gauges and the log.

use super::breaker::Diagnosis;
use super::{FirstStatus, Health};
use crate::cache::Shared;
use crate::engine::event::{Event, Output};
use crate::engine::signal::{Metric, Signal};
use crate::redis::Cause;
use crate::time::Now;

impl<S: Shared + Clone> Health<S> {
    /// Has every worker state its totals again, as after an outage.
    pub fn on_data_lost(&mut self, shard: usize, now: Now, out: &mut Output) {
        if self.heartbeat.is_new_loss(shard, now.monotonic) {
            self.statuses
                .edit(shard, |status| status.recoveries = status.recoveries.wrapping_add(1));
            out.count(Metric::DataLosses);
            out.signal(Signal::Warning(format!(
                "{} has lost data, so counts, bans, credit and clients' own limits may be gone; give it persistence or a replica if they must last",
                self.name(shard)
            )));
        }
    }

    /// Logs a fault that is no outage, once a minute at most.
    pub fn mention(&self, what: &str, cause: Cause, now: Now, out: &mut Output) {
        if self.statuses.edit(0, |status| status.mention(cause, now.monotonic)) == Some(true) {
            warn(what, cause, out);
        }
    }

    pub(super) fn act_on(
        &mut self,
        shard: usize,
        diagnosis: Diagnosis,
        now: Now,
        out: &mut Output,
    ) {
        self.set_gauges(shard, out);
        let Some(it) = self.shards.get_mut(shard) else { return };
        match diagnosis {
            Diagnosis::Down(cause) => {
                it.last_cause = Some(cause);
                if self.statuses.edit(shard, |status| status.mark_down(cause, now.monotonic))
                    == Some(true)
                {
                    let scope = if self.topology.has_map() { " to its keys" } else { "" };
                    warn(
                        &format!(
                            "{} is unavailable, so onRedisError applies{scope}",
                            self.name(shard)
                        ),
                        cause,
                        out,
                    );
                }
                self.announce_outage(shard, out);
            }
            Diagnosis::Up { ends_outage, passing_fault } => {
                it.last_cause = None;
                let marked =
                    self.statuses.edit(shard, |status| (status.mark_up(), status.recoveries));
                let (was_down, recoveries) = marked.unwrap_or_default();
                if std::mem::replace(&mut it.recoveries, recoveries) != recoveries || ends_outage {
                    out.emit(Event::RedisUp(shard));
                }
                if was_down {
                    out.signal(Signal::Warning(format!(
                        "{} is back, and limits are shared again",
                        self.name(shard)
                    )));
                } else if let Some(cause) = passing_fault {
                    self.mention(
                        &format!("some calls to {} failed", self.name(shard)),
                        cause,
                        now,
                        out,
                    );
                }
                if (was_down || passing_fault.is_some()) && shard == self.topology.home() {
                    self.heartbeat.recount(now.monotonic);
                }
            }
        }
    }

    pub(super) fn set_gauges(&mut self, shard: usize, out: &mut Output) {
        out.signal(Signal::BreakerOpen(self.has_outage()));
        let Some(it) = self.shards.get_mut(shard) else { return };
        match (it.breaker.is_open(), it.raised_gauge, self.topology.shards.get(shard)) {
            (true, None, Some(shard)) => {
                it.raised_gauge = Some(shard.first_slot());
                out.signal(Signal::ShardDown { first_slot: shard.first_slot(), is_down: true });
            }
            (false, Some(first_slot), _) => {
                it.raised_gauge = None;
                out.signal(Signal::ShardDown { first_slot, is_down: false });
            }
            _ => {}
        }
    }

    pub(super) fn announce_outage(&mut self, shard: usize, out: &mut Output) {
        // None will come, and no request waits in a known outage.
        if shard == self.topology.home() {
            self.first_status = FirstStatus::Known;
        }
        out.emit(Event::RedisDown(shard));
    }

    fn name(&self, shard: usize) -> String {
        self.topology
            .shards
            .get(shard)
            .map_or("Redis".to_owned(), |it| format!("Redis's shard {it}"))
    }
}

fn warn(what: &str, cause: Cause, out: &mut Output) {
    out.signal(Signal::Warning(format!("{what} ({}): {}", cause.name(), cause.explanation())));
}
