//! Asks a Redis Cluster which shard has which hash slots. `topology.lua` is the other end.

use super::resp;
use crate::stored::cells::Shard;
use crate::stored::names::FleetKeys;

/// A larger cluster is treated as one shard, since each takes a stream on every worker.
const MAX_SHARDS: usize = 512;

/// Writes the command. It goes to the shard that the heartbeat of that `number` goes to.
pub fn ask(out: &mut Vec<u8>, domain: &str, number: usize) {
    let key = FleetKeys::new(domain, number).canary();
    resp::write_array_start(out, 4);
    for argument in ["EVAL", include_str!("topology.lua"), "1", &key] {
        resp::write_bulk(out, &[argument.as_bytes()]);
    }
}

/// Gives no shards if Redis has no map to give.
pub fn read(reply: &[u8]) -> Option<Vec<Shard>> {
    let mut shards = Vec::<Shard>::new();
    for line in str::from_utf8(reply).ok()?.lines() {
        let mut words = line.split(' ');
        let range = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let address = words.next().filter(|it| it.bytes().all(|byte| byte.is_ascii_graphic()))?;
        if let Some(shard) = shards.iter_mut().find(|shard| shard.address == address) {
            shard.slots.insert(shard.slots.partition_point(|other| *other < range), range);
        } else if shards.len() < MAX_SHARDS {
            shards.push(Shard { address: address.to_owned(), slots: vec![range], probe: 0 });
        } else {
            return Some(Vec::new());
        }
    }
    Some(shards)
}
