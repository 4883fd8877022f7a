//! Which shard has a key. Where Redis gives no map of its slots, there is one shard.

use std::fmt;

use crate::stored::cells::{Shard, Topology};
use crate::stored::names::FleetKeys;
use crate::stored::slots::hash_slot;

/// Enough heartbeats to find one for a shard that has a single slot, all but surely.
const MAX_PROBES: usize = 200_000;
/// A name in the log has no more of a shard's ranges than this.
const NAMED_RANGES: usize = 4;

impl Topology {
    pub fn has_map(&self) -> bool {
        !self.shards.is_empty()
    }

    pub fn shard_of(&self, slot: u16) -> usize {
        self.shards.iter().position(|shard| shard.has(slot)).unwrap_or(self.home())
    }

    /// The shard that has the roster and the pauses.
    pub fn home(&self) -> usize {
        self.shards.iter().position(|it| it.probe == 0 && !it.slots.is_empty()).unwrap_or(0)
    }

    pub fn is_in_use(&self, shard: usize) -> bool {
        self.shards.get(shard).map_or(shard == 0, |shard| !shard.slots.is_empty())
    }

    /// Takes what Redis now says. A shard keeps its number, and with that its stream and its breaker.
    pub fn update(&mut self, current: &[Shard], domain: &str) {
        self.is_known = true;
        let is_known = |it: &Shard| {
            self.shards.iter().any(|old| old.address == it.address && old.slots == it.slots)
        };
        let in_use = self.shards.iter().filter(|it| !it.slots.is_empty());
        if in_use.count() == current.len() && current.iter().all(is_known) {
            return;
        }
        let before = std::mem::take(&mut self.shards);
        if current.is_empty() {
            return;
        }
        self.shards.resize(before.len(), Shard::default());
        let has_left = |old: &Shard| current.iter().all(|it| it.address != old.address);
        let is_same = |old: &Shard, new: &Shard| old.address == new.address;
        let is_successor = |old: &Shard, new: &Shard| has_left(old) && old.has(new.first_slot());
        let mut unplaced: Vec<&Shard> = current.iter().collect();
        for fits in [&is_same as &dyn Fn(&Shard, &Shard) -> bool, &is_successor, &|_, _| true] {
            unplaced.retain(|&new| {
                let mut places = self.shards.iter_mut().zip(&before);
                let place = places.find(|(place, old)| place.slots.is_empty() && fits(old, new));
                place.map(|(place, _)| *place = new.clone()).is_none()
            });
        }
        self.shards.extend(unplaced.into_iter().cloned());
        self.find_probes(domain);
    }

    /// Gives each shard the first heartbeat whose keys it has.
    fn find_probes(&mut self, domain: &str) {
        let mut lacking: Vec<&mut Shard> =
            self.shards.iter_mut().filter(|it| !it.slots.is_empty()).collect();
        for number in 0..MAX_PROBES {
            let slot = hash_slot(FleetKeys::new(domain, number).proxies.as_bytes());
            lacking.retain_mut(|shard| {
                shard.probe = number;
                !shard.has(slot)
            });
            if lacking.is_empty() {
                break;
            }
        }
    }
}

impl Shard {
    pub fn first_slot(&self) -> u16 {
        self.slots.first().map_or(0, |(first, _)| *first)
    }

    fn has(&self, slot: u16) -> bool {
        let place = self.slots.partition_point(|(_, last)| *last < slot);
        self.slots.get(place).is_some_and(|(first, _)| *first <= slot)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} (slots", self.address)?;
        for (first, last) in self.slots.iter().take(NAMED_RANGES) {
            write!(formatter, " {first}-{last}")?;
        }
        formatter.write_str(if self.slots.len() > NAMED_RANGES { " and more)" } else { ")" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redis::topology::read;

    #[test]
    fn a_shard_keeps_its_number_through_failovers_and_reshards() {
        let mut topology = Topology::default();
        for (reply, expected) in [
            ("0 8191 a:1\n8192 16383 b:1", ["a:1", "b:1"].as_slice()),
            ("8192 16383 c:1\n0 8191 a:1", &["a:1", "c:1"]),
            ("0 0 d:1\n1 8191 a:1\n8192 16383 c:1", &["a:1", "c:1", "d:1"]),
            ("0 8191 d:1\n8192 16383 c:1", &["", "c:1", "d:1"]),
            ("9 9 e:1\n10 8191 d:1\n0 8 d:1\n8192 16383 c:1", &["e:1", "c:1", "d:1"]),
            ("", &[]),
        ] {
            topology.update(&read(reply.as_bytes()).unwrap(), "test");
            assert!(topology.shards.iter().map(|it| &it.address).eq(expected), "{reply}");
            for (number, shard) in topology.shards.iter().enumerate() {
                let slot = hash_slot(FleetKeys::new("test", shard.probe).canary().as_bytes());
                assert_eq!(topology.is_in_use(number), topology.shard_of(slot) == number);
            }
        }
    }
}
