//! Which shard is probed when, and what its answer tells.

use super::{FirstStatus, Health, ShardHealth};
use crate::cache::Shared;
use crate::engine::event::{Event, Output};
use crate::policy::Policy;
use crate::redis::Cause;
use crate::redis::heartbeat::{Heartbeat, HeartbeatReply};
use crate::time::{Now, Responsive, SECOND, Span};

/// Enough keys to land on every shard of most clusters that give no map.
const UNMAPPED_PROBE_CALLS: usize = 32;

impl<S: Shared + Clone> Health<S> {
    pub fn next_wait(&self, now: Now, clock: Responsive) -> Option<Span> {
        let heartbeats = !self.is_dormant(now) && self.quiet_shards().next().is_some();
        let heartbeat = heartbeats.then(|| self.heartbeat.next - now.monotonic);
        let probes = self.shards.iter().filter_map(|it| it.breaker.next_event());
        probes.map(|due| due - clock).chain(heartbeat).min()
    }

    /// What the probes of [`Event::Probe`] carry.
    #[inline(never)]
    pub fn heartbeats(
        &mut self,
        shard: usize,
        calls: usize,
        policy: &Policy,
        now: Now,
    ) -> Vec<Heartbeat> {
        let first = self.topology.shards.get(shard).map_or(0, |it| it.probe);
        let follows_auth_failure =
            self.shards.get(shard).is_some_and(|it| it.last_cause == Some(Cause::Auth));
        self.heartbeat.heartbeats(first..first + calls, follows_auth_failure, policy, now.monotonic)
    }

    #[inline(never)]
    pub fn on_probed(
        &mut self,
        shard: usize,
        result: Result<&HeartbeatReply, Cause>,
        now: Now,
        clock: Responsive,
        out: &mut Output,
    ) {
        if let Ok(reply) = result {
            self.on_call_succeeded(shard, now);
            if self.heartbeat.on_reply(reply, now.monotonic, out) {
                self.on_data_lost(shard, now, out);
            }
            reply.fleet.iter().for_each(|fleet| self.count_replicas(fleet.proxies, now));
        }
        // Only the first probe has the pauses, but the others may overtake it for want of the script.
        let ends_wait = result.map_or(shard == self.topology.home(), |reply| reply.fleet.is_some());
        if self.first_status != FirstStatus::Overdue && ends_wait {
            self.first_status = FirstStatus::Known;
        }
        let breaker = self.shards.get_mut(shard).map(|it| &mut it.breaker);
        if let Some(diagnosis) = breaker.and_then(|it| it.on_answer(result.map(drop), clock)) {
            self.act_on(shard, diagnosis, now, out);
        }
        self.send_probes(now, clock, out);
    }

    /// The shards of which a heartbeat would tell something that is not being found out already.
    fn quiet_shards(&self) -> impl Iterator<Item = usize> + Clone {
        let is_quiet = |&(shard, it): &(usize, &ShardHealth)| {
            it.breaker.is_quiet() && self.topology.is_in_use(shard)
        };
        self.shards.iter().enumerate().filter(is_quiet).map(|(shard, _)| shard)
    }

    /// Each heartbeat goes to the shard that has the roster, and to one in turn, which also gives the map.
    pub(super) fn send_probes(&mut self, now: Now, clock: Responsive, out: &mut Output) {
        let (home, quiet) = (self.topology.home(), self.quiet_shards());
        let is_urgent =
            self.first_status_deadline().is_some() && quiet.clone().any(|shard| shard == home);
        let turn = ((now.monotonic.0 / SECOND) as usize).checked_rem(quiet.clone().count());
        let turn = turn.and_then(|turn| { quiet }.nth(turn));
        let last_request = self.last_request.filter(|_| turn.is_some() && !self.is_dormant(now));
        let is_survey =
            last_request.and_then(|last| self.heartbeat.claim(last, is_urgent, now.monotonic));
        let has_map = self.topology.has_map();
        let thorough_calls = if self.is_sharded && !has_map { UNMAPPED_PROBE_CALLS } else { 1 };
        for (shard, ShardHealth { breaker, .. }) in self.shards.iter_mut().enumerate() {
            let has_turn = turn == Some(shard);
            let calls =
                match is_survey.filter(|_| breaker.is_quiet() && self.topology.is_in_use(shard)) {
                    Some(true) => breaker.begin_heartbeat(thorough_calls, clock),
                    Some(false) if has_turn || shard == home => breaker.begin_heartbeat(1, clock),
                    _ => breaker.poll_probe(thorough_calls, clock),
                };
            let is_map_due =
                !self.topology.is_known || is_survey.is_some_and(|it| has_turn && (it || has_map));
            if calls > 0 && self.is_sharded && is_map_due {
                // With no map, each attempt tries another key, in case a shard hangs.
                self.topology_requests = (self.topology_requests + 1) % UNMAPPED_PROBE_CALLS;
                let number =
                    self.topology.shards.get(shard).map_or(self.topology_requests, |it| it.probe);
                out.emit(Event::AskTopology { shard, number });
            }
            if calls > 0 {
                out.emit(Event::Probe { shard, calls });
            }
        }
    }

    /// The count falls only once every proxy has had time to be in it.
    fn count_replicas(&mut self, proxies: i64, now: Now) {
        let is_complete =
            self.shards.get(self.topology.home()).is_some_and(|it| it.breaker.is_closed())
                && self.heartbeat.is_count_complete(now.monotonic);
        let replicas = self.statuses.edit(0, |status| {
            status.replicas = proxies
                .clamp(if is_complete { 1 } else { status.replicas.clamp(1, 100_000) }, 100_000);
            status.replicas
        });
        self.replicas = replicas.unwrap_or(proxies).max(1);
    }
}
