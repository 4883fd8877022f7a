//! Which worker sends each heartbeat, and what the process has learnt from them.

use crate::stored::cells::{Canaries, Canary, Listing, Schedule, Scheduled};
use crate::time::{DAY, Monotonic, Span};

pub(super) const HEARTBEAT_INTERVAL: Span = Span::seconds(1);
/// After a gap in the heartbeats, the other proxies need this long to be counted again.
pub(super) const RECOUNT: Span = Span::seconds(3);
/// Between the heartbeats that visit every shard of a cluster.
const SURVEY_INTERVAL: Span = Span::seconds(30);
/// A day less than Redis keeps a canary.
const CANARY_LIFE: Span = Span(6 * DAY);
/// The signs of one loss all show within this.
const ONE_LOSS: Span = Span::seconds(2);
const MAX_POLICIES: usize = 16;
const MAX_CANARIES: usize = 1_024;

/// A heartbeat that is this worker's to send.
pub(super) struct Due {
    pub visits_all_shards: bool,
    /// The policies of this proxy that this one has replaced.
    pub replaced: Vec<Listing>,
}

impl Schedule {
    /// Envoy does not say that a policy has been replaced. It is taken to be, while it has had no request
    /// since another was loaded.
    ///
    /// Gives when the policy's next heartbeat is due. An urgent one is sent whether or not it is due.
    pub(super) fn claim(
        &mut self,
        listing: &Listing,
        (loaded_at, last_request): (Monotonic, Monotonic),
        is_urgent: bool,
        now: Monotonic,
    ) -> (Monotonic, Option<Due>) {
        let mut turn = match self.policies.iter().position(|turn| turn.listing == *listing) {
            Some(place) => self.policies.remove(place),
            None => Scheduled {
                listing: listing.clone(),
                next: now,
                loaded_at,
                last_request,
                has_capabilities: false,
            },
        };
        turn.loaded_at = turn.loaded_at.max(loaded_at);
        turn.last_request = turn.last_request.max(last_request);
        let is_beating = |other: &Scheduled| now - other.next < HEARTBEAT_INTERVAL;
        if self.policies.iter().any(|it| is_beating(it) && turn.last_request < it.loaded_at) {
            return (now + HEARTBEAT_INTERVAL, None);
        }
        if now - self.last_heartbeat > RECOUNT + HEARTBEAT_INTERVAL {
            self.unbroken_since = now;
        }
        let due = (turn.next <= now || is_urgent).then(|| {
            (turn.next, self.last_heartbeat) = (now + HEARTBEAT_INTERVAL, now);
            let visits_all_shards = self.next_survey <= now;
            if visits_all_shards {
                self.next_survey = now + SURVEY_INTERVAL;
            }
            let replaced = self.policies.extract_if(.., |it| it.last_request < turn.loaded_at);
            Due { visits_all_shards, replaced: replaced.map(|it| it.listing).collect() }
        });
        let next = turn.next;
        self.policies.insert(0, turn);
        self.policies.truncate(MAX_POLICIES);
        (next, due)
    }

    pub fn has_capabilities(&mut self, listing: &Listing) -> Option<&mut bool> {
        self.policies
            .iter_mut()
            .find(|it| it.listing == *listing)
            .map(|it| &mut it.has_capabilities)
    }
}

impl Canaries {
    pub fn get(&self, number: usize) -> Canary {
        self.found.iter().find(|(other, _)| *other == number).map(|(_, it)| *it).unwrap_or_default()
    }

    /// Returns whether it shows that Redis has lost data.
    pub fn note(&mut self, number: usize, canary: Canary) -> bool {
        let before = self.get(number);
        // Workers can come to their replies out of order.
        if canary.renewed <= before.renewed {
            return false;
        }
        self.found.retain(|(other, _)| *other != number);
        self.found.insert(0, (number, canary));
        self.found.truncate(MAX_CANARIES);
        before != Canary::default()
            && before.since != canary.since
            && canary.renewed - before.renewed < CANARY_LIFE
    }

    /// Whether a sign that this shard has lost data is the first of that loss.
    pub fn is_new_loss(&mut self, shard: usize, now: Monotonic) -> bool {
        self.losses.retain(|(_, found_at)| now - *found_at <= ONE_LOSS);
        let is_new = self.losses.iter().all(|(other, _)| *other != shard);
        self.losses.extend(is_new.then_some((shard, now)));
        is_new
    }
}
