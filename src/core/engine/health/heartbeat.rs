//! This worker's part in its process's heartbeat, which lists the proxy in Redis and brings back the
//! count of the proxies, the pauses, and any sign of lost data.

use super::pauses::Pauses;
use super::turns::{Bid, HEARTBEAT_INTERVAL, RECOUNT, Turns};
use crate::cache::{Namespace, Shared};
use crate::engine::event::Output;
use crate::engine::signal::{Metric, Signal};
use crate::limit::Owner;
use crate::policy::Policy;
use crate::redis::heartbeat::{Beat, Listing, Presence, Pulse};
use crate::time::{Monotonic, Span};

const PAUSES_INTERVAL: Span = Span::milliseconds(250);
/// The marks of one shard are all found lost within this.
const ONE_LOSS: Span = Span::seconds(2);
const MAX_NAME_BYTES: usize = 256;

/// What a proxy says of itself.
#[derive(Default)]
pub struct Introduction {
    pub name: String,
    pub loaded_at: Monotonic,
}

pub(super) struct Heartbeat<S> {
    shared: S,
    turns_cell: String,
    pauses_cell: String,
    listing: Listing,
    loaded_at: Monotonic,
    /// For the next beat to take off the roster.
    replaced: Vec<Listing>,
    pub next: Monotonic,
    /// From when every other proxy has had time to count this one, and this one them.
    counted_at: Option<Monotonic>,
    pub pauses: Pauses,
    next_look_at_pauses: Monotonic,
    last_loss: Monotonic,
}

/// How many hash slots a heartbeat visits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    One,
    All,
}

impl<S: Shared> Heartbeat<S> {
    pub fn new(policy: &Policy, shared: S, namespace: &Namespace, own: Introduction) -> Self {
        let Introduction { mut name, loaded_at } = own;
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            shared,
            turns_cell: namespace.cell("turns"),
            pauses_cell: namespace.cell("pauses"),
            listing: Listing { proxy: Owner::default(), policy: policy.digest, version, name },
            loaded_at,
            replaced: Vec::new(),
            next: Monotonic::LONG_AGO,
            counted_at: None,
            pauses: Pauses::default(),
            next_look_at_pauses: Monotonic::LONG_AGO,
            last_loss: Monotonic::LONG_AGO,
        }
    }

    pub fn set_proxy(&mut self, proxy: Owner) {
        self.listing.proxy = proxy;
    }

    pub fn has_counted_replicas(&self, now: Monotonic) -> bool {
        self.counted_at.is_some_and(|time| time <= now) && now - self.next < HEARTBEAT_INTERVAL
    }

    /// For when Redis may have restarted empty.
    pub fn recount(&mut self, now: Monotonic) {
        self.counted_at = None;
        self.edit_turns(|turns| turns.unbroken_since = now);
    }

    /// Whether every proxy has had time to be in the count.
    pub fn is_count_complete(&self, now: Monotonic) -> bool {
        self.edit_turns(|turns| now - turns.unbroken_since > RECOUNT) == Some(true)
    }

    /// Whether a beat is due, and this worker is the first of its process to see that.
    pub fn claim(
        &mut self,
        last_request: Monotonic,
        is_urgent: bool,
        now: Monotonic,
    ) -> Option<Reach> {
        if now < self.next && !is_urgent {
            return None;
        }
        let bid =
            Bid { listing: &self.listing, loaded_at: self.loaded_at, last_request, is_urgent };
        let claimed = self.edit_turns(|turns| (turns.claim(&bid, now), turns.unbroken_since));
        self.next = claimed.as_ref().map_or(now + HEARTBEAT_INTERVAL, |(award, _)| award.next);
        self.counted_at = claimed.as_ref().map(|(_, since)| *since + RECOUNT);
        let (award, _) = claimed.filter(|(award, _)| award.is_won)?;
        self.replaced = award.replaced;
        Some(if award.is_survey { Reach::All } else { Reach::One })
    }

    pub fn beats(&mut self, count: usize, policy: &Policy, now: Monotonic) -> Vec<Beat> {
        let mut turns = self.edit_turns(|turns| turns.clone()).unwrap_or_default();
        let lacks_abilities =
            turns.has_abilities(&self.listing) == Some(&mut false) && !policy.is_shed;
        let mut presence = Some(Presence {
            listing: self.listing.clone(),
            replaced: std::mem::take(&mut self.replaced),
            abilities: if lacks_abilities { policy.abilities() } else { Vec::new() },
            pauses: self.pauses.left(now),
        });
        let beat = |number| {
            let (known_mark, presence) = (turns.mark(number), presence.take());
            Beat { number, known_mark, presence, follows_auth_failure: false }
        };
        (0..count).map(beat).collect()
    }

    pub fn on_pulse(&mut self, pulse: &Pulse, now: Monotonic, out: &mut Output) {
        let is_lost = self.edit_turns(|turns| {
            if let Some((known, fleet)) =
                turns.has_abilities(&self.listing).zip(pulse.fleet.as_ref())
            {
                *known = fleet.has_abilities;
            }
            turns.note_mark(pulse.number, pulse.mark)
        });
        if is_lost == Some(true) && now - std::mem::replace(&mut self.last_loss, now) > ONE_LOSS {
            out.count(Metric::DataLosses);
            let text = "Redis has lost data, so counts, bans, credit and clients' own limits may be gone; give it persistence or a replica if they must last";
            out.signal(Signal::Warning(text.to_owned()));
        }
        if let Some(fleet) = &pulse.fleet {
            self.edit_pauses(now, out, |pauses| {
                pauses.hear(&fleet.pauses, pulse.mark.renewed, now)
            });
        }
    }

    /// Learns what other workers have heard.
    pub fn poll_pauses(&mut self, now: Monotonic, out: &mut Output) {
        if self.next_look_at_pauses <= now {
            self.edit_pauses(now, out, |_| {});
        }
    }

    /// Whoever changes them logs it, and every worker sets the gauges.
    fn edit_pauses(&mut self, now: Monotonic, out: &mut Output, change: impl Fn(&mut Pauses)) {
        let edited = self.shared.edit(&self.pauses_cell, |pauses: &mut Pauses| {
            let before = pauses.clone();
            change(pauses);
            pauses.expire(now);
            (pauses.clone(), pauses.subjects().eq(before.subjects()))
        });
        let Some((pauses, is_same)) = edited else { return };
        if !is_same {
            out.signal(Signal::Warning(match pauses.is_empty() {
                true => "the pause is over, and every rule refuses again".to_owned(),
                false => "an operator has paused rules; `weir status` says which".to_owned(),
            }));
        }
        let is_first = self.next_look_at_pauses == Monotonic::LONG_AGO;
        if is_first || !pauses.subjects().eq(self.pauses.subjects()) {
            out.signal(Signal::Paused(Box::new(pauses.clone())));
        }
        (self.pauses, self.next_look_at_pauses) = (pauses, now + PAUSES_INTERVAL);
    }

    fn edit_turns<T>(&self, change: impl FnMut(&mut Turns) -> T) -> Option<T> {
        self.shared.edit(&self.turns_cell, change)
    }
}
