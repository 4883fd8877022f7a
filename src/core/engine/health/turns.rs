//! Which worker sends each heartbeat, and what the process has learnt from them. A stored format.

use serde::{Deserialize, Serialize};

use crate::redis::heartbeat::{Listing, Mark};
use crate::time::{DAY, Monotonic, Span};

pub(super) const HEARTBEAT_INTERVAL: Span = Span::seconds(1);
/// After a gap in the heartbeats, the other proxies need this long to be counted again.
pub(super) const RECOUNT: Span = Span::seconds(3);
/// Between the heartbeats that visit every shard of a cluster.
const SURVEY_INTERVAL: Span = Span::seconds(30);
/// A day less than Redis keeps a mark.
const MARK_LIFE: Span = Span(6 * DAY);
const MAX_POLICIES: usize = 16;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Turns {
    /// Since when Redis has had a beat every second, and so has had time to count all the proxies.
    pub unbroken_since: Monotonic,
    last_beat: Monotonic,
    next_survey: Monotonic,
    /// Each policy of the domain has a heartbeat of its own.
    policies: Vec<Turn>,
    /// By the number of the probe.
    marks: Vec<Mark>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Turn {
    listing: Listing,
    next: Monotonic,
    loaded_at: Monotonic,
    last_request: Monotonic,
    has_abilities: bool,
}

/// How a worker's policy stands.
pub(super) struct Bid<'a> {
    pub listing: &'a Listing,
    pub loaded_at: Monotonic,
    pub last_request: Monotonic,
    /// It beats whether or not that is due.
    pub is_urgent: bool,
}

pub(super) struct Award {
    pub is_won: bool,
    pub is_survey: bool,
    pub next: Monotonic,
    pub replaced: Vec<Listing>,
}

impl Turns {
    /// Envoy does not say that a policy has been replaced. It is taken to be, while it has had no request
    /// since another was loaded.
    pub fn claim(&mut self, bid: &Bid, now: Monotonic) -> Award {
        let mut award = Award {
            is_won: false,
            is_survey: false,
            next: now + HEARTBEAT_INTERVAL,
            replaced: vec![],
        };
        let Bid { listing, loaded_at, last_request, is_urgent } = *bid;
        let mut turn = match self.policies.iter().position(|turn| turn.listing == *listing) {
            Some(place) => self.policies.remove(place),
            None => Turn {
                listing: listing.clone(),
                next: now,
                loaded_at,
                last_request,
                has_abilities: false,
            },
        };
        turn.loaded_at = turn.loaded_at.max(loaded_at);
        turn.last_request = turn.last_request.max(last_request);
        let is_beating = |other: &Turn| now - other.next < HEARTBEAT_INTERVAL;
        if self.policies.iter().any(|it| is_beating(it) && turn.last_request < it.loaded_at) {
            return award;
        }
        if now - self.last_beat > RECOUNT + HEARTBEAT_INTERVAL {
            self.unbroken_since = now;
        }
        if turn.next <= now || is_urgent {
            (award.is_won, turn.next, self.last_beat) = (true, award.next, now);
            award.is_survey = self.next_survey <= now;
            self.next_survey =
                if award.is_survey { now + SURVEY_INTERVAL } else { self.next_survey };
            let replaced = self.policies.extract_if(.., |it| it.last_request < turn.loaded_at);
            award.replaced = replaced.map(|it| it.listing).collect();
        }
        award.next = turn.next;
        self.policies.insert(0, turn);
        self.policies.truncate(MAX_POLICIES);
        award
    }

    pub fn has_abilities(&mut self, listing: &Listing) -> Option<&mut bool> {
        self.policies.iter_mut().find(|it| it.listing == *listing).map(|it| &mut it.has_abilities)
    }

    pub fn mark(&self, number: usize) -> Mark {
        self.marks.get(number).copied().unwrap_or_default()
    }

    /// Returns whether it shows that Redis has lost data.
    pub fn note_mark(&mut self, number: usize, mark: Mark) -> bool {
        self.marks.resize(self.marks.len().max(number + 1), Mark::default());
        // Workers can come to their replies out of order.
        let known = self.marks.get_mut(number).filter(|known| known.renewed < mark.renewed);
        known.map(|known| std::mem::replace(known, mark)).is_some_and(|before| {
            before != Mark::default()
                && before.since != mark.since
                && mark.renewed - before.renewed < MARK_LIFE
        })
    }
}
