//! What lies between a worker and Redis: the streams, the shards, and their faults.

use std::collections::VecDeque;

use weir_core::lifecycle::StreamId;
use weir_core::redis::call::Reply;
use weir_core::redis::resp;
use weir_core::stored::slots::hash_slot;
use weir_core::time::Micros;

use super::scenario::{Failure, MAIN, SECOND_FILTER, SERVICE_TIME};
use super::wire;
use super::world::{Event, Fate, Place, World};
use crate::fixtures::START;
use crate::virtual_redis::commands;

const HASH_SLOTS: usize = 16_384;
/// A cluster's shards are the servers after those that the policies have.
const FIRST_SHARD: usize = 4;
/// A server's snapshot is in the database this much higher.
const SNAPSHOTS: usize = 8;

/// It keeps its order in each direction.
#[derive(Default)]
pub struct Stream {
    messages: VecDeque<Vec<u8>>,
    last_arrival: Micros,
    last_reply: Micros,
    pub unanswered: usize,
}

impl World {
    pub fn shard_of(&self, policy: usize, key: &[u8]) -> usize {
        if policy == MAIN {
            usize::from(hash_slot(key)) * self.scenario.shards / HASH_SLOTS
        } else {
            0
        }
    }

    pub fn server_of(&self, policy: usize, shard: usize) -> usize {
        match policy {
            MAIN if self.scenario.shards > 1 => FIRST_SHARD + shard,
            SECOND_FILTER => MAIN,
            _ => policy,
        }
    }

    pub fn send(&mut self, place: Place, policy: usize, id: StreamId, message: Vec<u8>) {
        let time = self.now + self.hop();
        let stream = self.workers[place.0].streams.entry(id).or_default();
        stream.messages.push_back(message);
        (stream.last_arrival, stream.unanswered) =
            (time.max(stream.last_arrival), stream.unanswered + 1);
        self.most_unanswered = self.most_unanswered.max(stream.unanswered);
        let time = stream.last_arrival;
        self.schedule(time, Event::Reach(place, policy, id));
    }

    /// The oldest message on a stream reaches Redis.
    pub fn reach_redis(&mut self, place: Place, policy: usize, stream: StreamId) {
        let message = self.workers[place.0].streams[&stream].messages[0].clone();
        let commands = commands(&message);
        let outage = |command: &Vec<&[u8]>| {
            self.scenario.outage_at(policy, self.shard_of(policy, command[3]), self.now)
        };
        let outages: Vec<_> = commands.iter().map(outage).collect();
        if let Some(frozen) = outages.iter().flatten().find(|it| it.failure == Failure::Frozen) {
            return self.schedule(frozen.span.end, Event::Reach(place, policy, stream));
        }
        let (is_lost, is_cut) =
            (self.is_unlucky(self.scenario.rarity), self.is_unlucky(self.scenario.rarity));
        let is_run = |place: &usize| {
            !is_lost && outages[*place].is_none() && !wire::asks_topology(&commands[*place])
        };
        let run: Vec<&[&[u8]]> =
            (0..commands.len()).filter(is_run).map(|place| &commands[place][..]).collect();
        let mut results = self.run_calls(self.proxy_of(place.0), policy, &run).into_iter();

        let (mut replies, mut items, mut is_clear) = (Vec::new(), Vec::new(), true);
        for (command, outage) in commands.iter().zip(outages) {
            let reply = match outage.map(|it| it.failure) {
                Some(Failure::ReadOnly) => b"-READONLY replica\r\n".to_vec(),
                None if !is_lost && wire::asks_topology(command) => self.topology(),
                None if !is_lost => results.next().unwrap(),
                _ => b"-upstream failure\r\n".to_vec(),
            };
            is_clear &= !reply.starts_with(b"-upstream");
            let fate = if reply.starts_with(b"-") { Fate::NeverRan } else { Fate::Ran };
            items.extend(wire::items(command).into_iter().map(|item| (item, fate)));
            replies.extend(reply);
        }
        let id = self.next_id();
        self.unanswered_items.insert(id, items);
        let time = self.busy_until[self.server_of(policy, 0)].max(self.now) + self.hop();
        let queue = self.workers[place.0].streams.get_mut(&stream).unwrap();
        queue.messages.pop_front();
        queue.last_reply = time.max(queue.last_reply);
        let (time, replies) = (queue.last_reply, (!is_lost && !is_cut).then_some(replies));
        let answered = (is_clear && replies.is_some()).then_some(id);
        self.schedule(time, Event::Reply(place, stream, replies, answered));
    }

    /// Runs calls of the scripts, each on its shard, for a proxy or from its log.
    pub fn run_calls(
        &mut self,
        proxy: usize,
        policy: usize,
        commands: &[&[&[u8]]],
    ) -> Vec<Vec<u8>> {
        let mut calls = Vec::new();
        for &command in commands {
            let keys = &command[3..command.len() - 1];
            let is_in_one_slot = keys.iter().all(|key| hash_slot(key) == hash_slot(keys[0]));
            assert!(is_in_one_slot || !self.policies[policy].redis.sharded, "a call spans slots");
            let server = self.server_of(policy, self.shard_of(policy, keys[0]));
            self.busy_until[server] =
                self.busy_until[server].max(self.now) + keys.len() as Micros * SERVICE_TIME;
            calls.push((server, command));
        }
        let replies = self.redis.borrow_mut().run_each(&calls, START + self.now - self.lag);
        for ((server, command), reply) in calls.into_iter().zip(&replies) {
            let items = wire::items(command);
            if let Reply::Ran { results, .. } =
                Reply::read(&resp::read(reply).unwrap().0, items.len())
            {
                let told = self.told.entry(server).or_default();
                items
                    .iter()
                    .zip(results)
                    .for_each(|(item, (status, _))| told.note(proxy, item, status));
            }
        }
        replies
    }

    /// Takes a snapshot of a shard, or else goes back to it, as a failover to a replica that lags does.
    pub fn copy_shard(&mut self, shard: usize, goes_back: bool) {
        let server = self.server_of(MAIN, shard);
        let (from, to) =
            if goes_back { (server + SNAPSHOTS, server) } else { (server, server + SNAPSHOTS) };
        self.redis.borrow_mut().copy(from, to);
        let told = self.told.get(&from).cloned().unwrap_or_default();
        self.told.insert(to, told);
        if goes_back {
            self.told.remove(&from);
            self.redis.borrow_mut().flush_scripts(server);
        }
    }

    fn topology(&self) -> Vec<u8> {
        let (count, mut reply) = (self.scenario.shards, Vec::new());
        let first_slot = |shard: usize| (shard * HASH_SLOTS).div_ceil(count);
        let line =
            |shard| format!("{} {} shard:{shard}\n", first_slot(shard), first_slot(shard + 1) - 1);
        let lines: String = (0..count).filter(|_| count > 1).map(line).collect();
        resp::write_bulk(&mut reply, &[lines.as_bytes()]);
        reply
    }
}
