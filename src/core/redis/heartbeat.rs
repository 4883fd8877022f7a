//! What a proxy tells Redis once a second, and what it learns. `heartbeat.lua` is the other end.

use serde::{Deserialize, Serialize};

use super::call::Call;
use super::keys::FleetKeys;
use super::values;
use crate::limit::Owner;
use crate::policy::Digest;
use crate::time::{RedisTime, Span};

#[derive(Clone, Debug)]
pub struct Beat {
    /// Each has another hash slot, and so may reach another shard.
    pub number: usize,
    pub known_mark: Mark,
    /// Only for number 0.
    pub presence: Option<Presence>,
    pub follows_auth_failure: bool,
}

/// Shows whether a Redis still has the data that it had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub since: RedisTime,
    pub renewed: RedisTime,
}

#[derive(Clone, Debug)]
pub struct Presence {
    pub listing: Listing,
    /// The proxy's earlier listings, whose policies it has replaced.
    pub replaced: Vec<Listing>,
    /// Empty once Redis has them.
    pub abilities: Vec<Digest>,
    /// With how long each has left.
    pub pauses: Vec<(Digest, Span)>,
}

/// One policy on one proxy. It is a stored format: in Redis as a JSON list, and in shared data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub proxy: Owner,
    pub policy: Digest,
    pub version: String,
    pub name: String,
}

/// The reply to a beat.
#[derive(Clone, Debug)]
pub struct Pulse {
    pub number: usize,
    pub mark: Mark,
    pub fleet: Option<Fleet>,
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub proxies: i64,
    pub has_abilities: bool,
    pub pauses: Vec<(Digest, Span)>,
}

impl Beat {
    pub fn call(&self, domain: &str) -> Call {
        let names = FleetKeys::new(domain, self.number);
        let mut keys = vec![names.mark()];
        let mut argument = values::pack(&[self.known_mark.since.0, self.known_mark.renewed.0]);
        if let Some(Presence { listing, replaced, abilities, pauses }) = &self.presence {
            let abilities_key = names.abilities(listing.policy);
            keys.extend([names.proxies.clone(), names.roster(), names.pauses(), abilities_key]);
            argument.extend(values::pack(&[listing.proxy.0]));
            listing.write(&mut argument);
            argument.extend(values::pack(&[replaced.len() as i64]));
            replaced.iter().for_each(|listing| listing.write(&mut argument));
            argument.extend((8 * abilities.len() as u32).to_le_bytes());
            abilities.iter().for_each(|digest| argument.extend(values::pack(&[digest.0])));
            argument.extend(values::pack(&[pauses.len() as i64]));
            pauses
                .iter()
                .for_each(|(digest, left)| argument.extend(values::pack(&[digest.0, left.0])));
        }
        let mut call = Call::of(&keys, argument);
        if self.follows_auth_failure {
            call.hang_up_if_unauthenticated();
        }
        call
    }

    pub fn pulse(&self, numbers: &[i64], now: RedisTime) -> Option<Pulse> {
        let (&[since, renewed], rest) = numbers.split_first_chunk()?;
        let fleet = rest.split_first_chunk().map(|(&[proxies, has_abilities], pauses)| {
            let pause = |&[subject, ends]: &[i64; 2]| (Digest(subject), RedisTime(ends) - now);
            let pauses = pauses.as_chunks().0.iter().map(pause).collect();
            Fleet { proxies, has_abilities: has_abilities == 1, pauses }
        });
        let mark = Mark { since: RedisTime(since), renewed: RedisTime(renewed) };
        Some(Pulse { number: self.number, mark, fleet })
    }
}

impl Listing {
    fn write(&self, out: &mut Vec<u8>) {
        let text =
            serde_json::json!([self.proxy.0, self.policy.0, self.version, self.name]).to_string();
        out.extend((text.len() as u16).to_le_bytes());
        out.extend(text.bytes());
    }
}
