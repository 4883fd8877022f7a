//! What a proxy tells Redis once a second, and what it learns. `heartbeat.lua` is the other end.

use super::call::Call;
use crate::policy::Digest;
use crate::stored::cells::{Canary, Listing};
use crate::stored::names::FleetKeys;
use crate::stored::values;
use crate::time::{RedisTime, Span};

#[derive(Clone, Debug)]
pub struct Heartbeat {
    /// Each number's keys are in another hash slot, and so may reach another shard.
    pub number: usize,
    pub known_canary: Canary,
    /// Only heartbeat number 0 lists the proxy.
    pub registration: Option<Registration>,
    pub follows_auth_failure: bool,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub listing: Listing,
    /// The proxy's earlier listings, whose policies it has replaced.
    pub replaced: Vec<Listing>,
    /// Empty once Redis has them.
    pub capabilities: Vec<Digest>,
    /// The pauses that the proxy knows of, with how long each has left.
    pub pauses: Vec<(Digest, Span)>,
}

/// What Redis answers.
#[derive(Clone, Debug)]
pub struct HeartbeatReply {
    pub number: usize,
    pub canary: Canary,
    pub fleet: Option<Fleet>,
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub proxies: i64,
    pub has_capabilities: bool,
    pub pauses: Vec<(Digest, Span)>,
}

impl Heartbeat {
    pub fn call(&self, domain: &str) -> Call {
        let names = FleetKeys::new(domain, self.number);
        let mut keys = vec![names.canary()];
        let mut argument = values::pack(&[self.known_canary.since.0, self.known_canary.renewed.0]);
        if let Some(Registration { listing, replaced, capabilities, pauses }) = &self.registration {
            let capabilities_key = names.capabilities(listing.policy);
            keys.extend([names.proxies.clone(), names.roster(), names.pauses(), capabilities_key]);
            argument.extend(values::pack(&[listing.proxy.0]));
            listing.write(&mut argument);
            argument.extend(values::pack(&[replaced.len() as i64]));
            replaced.iter().for_each(|listing| listing.write(&mut argument));
            argument.extend((8 * capabilities.len() as u32).to_le_bytes());
            capabilities.iter().for_each(|digest| argument.extend(values::pack(&[digest.0])));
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

    pub fn reply(&self, numbers: &[i64], now: RedisTime) -> Option<HeartbeatReply> {
        let (&[since, renewed], rest) = numbers.split_first_chunk()?;
        let fleet = rest.split_first_chunk().map(|(&[proxies, has_capabilities], pauses)| {
            let pause = |&[subject, ends]: &[i64; 2]| (Digest(subject), RedisTime(ends) - now);
            let pauses = pauses.as_chunks().0.iter().map(pause).collect();
            Fleet { proxies, has_capabilities: has_capabilities == 1, pauses }
        });
        let canary = Canary { since: RedisTime(since), renewed: RedisTime(renewed) };
        Some(HeartbeatReply { number: self.number, canary, fleet })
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
