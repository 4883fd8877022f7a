//! This worker's part in its process's heartbeat, which lists the proxy in Redis and brings back the
//! count of the proxies, the pauses, and any sign of lost data.

use std::ops::Range;

use super::schedule::{HEARTBEAT_INTERVAL, RECOUNT};
use crate::cache::{Namespace, Shared};
use crate::engine::event::Output;
use crate::engine::signal::Signal;
use crate::limit::Owner;
use crate::policy::Policy;
use crate::redis::heartbeat::{Heartbeat, HeartbeatReply, Registration};
use crate::stored::cells::{self, Canaries, Listing, Pauses, Schedule};
use crate::time::{Monotonic, Span};

const PAUSES_INTERVAL: Span = Span::milliseconds(250);
const MAX_NAME_BYTES: usize = 256;

/// What a proxy says of itself.
#[derive(Default)]
pub struct ProxyInfo {
    pub name: String,
    pub loaded_at: Monotonic,
}

pub(super) struct Heartbeats<S> {
    shared: S,
    schedule_cell: String,
    pauses_cell: String,
    canaries_cell: String,
    listing: Listing,
    loaded_at: Monotonic,
    /// For the next heartbeat to take off the roster.
    replaced: Vec<Listing>,
    pub next: Monotonic,
    /// From when every other proxy has had time to count this one, and this one them.
    counted_at: Option<Monotonic>,
    pub pauses: Pauses,
    next_look_at_pauses: Monotonic,
}

impl<S: Shared> Heartbeats<S> {
    pub fn new(policy: &Policy, shared: S, namespace: &Namespace, own: ProxyInfo) -> Self {
        let ProxyInfo { mut name, loaded_at } = own;
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            shared,
            schedule_cell: namespace.cell(cells::SCHEDULE),
            pauses_cell: namespace.cell(cells::PAUSES),
            canaries_cell: namespace.cell(cells::CANARIES),
            listing: Listing { proxy: Owner::default(), policy: policy.digest, version, name },
            loaded_at,
            replaced: Vec::new(),
            next: Monotonic::LONG_AGO,
            counted_at: None,
            pauses: Pauses::default(),
            next_look_at_pauses: Monotonic::LONG_AGO,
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
        self.edit_schedule(|schedule| schedule.unbroken_since = now);
    }

    /// Whether every proxy has had time to be in the count.
    pub fn is_count_complete(&self, now: Monotonic) -> bool {
        self.edit_schedule(|schedule| now - schedule.unbroken_since > RECOUNT) == Some(true)
    }

    /// `None` unless a heartbeat is due, and this worker is the first of its process to see that. Otherwise
    /// says whether it must visit every shard.
    pub fn claim(
        &mut self,
        last_request: Monotonic,
        is_urgent: bool,
        now: Monotonic,
    ) -> Option<bool> {
        if now < self.next && !is_urgent {
            return None;
        }
        let times = (self.loaded_at, last_request);
        let claimed = self.edit_schedule(|schedule| {
            (schedule.claim(&self.listing, times, is_urgent, now), schedule.unbroken_since)
        });
        (self.next, self.counted_at) = (now + HEARTBEAT_INTERVAL, None);
        let ((next, due), unbroken_since) = claimed?;
        (self.next, self.counted_at) = (next, Some(unbroken_since + RECOUNT));
        let due = due?;
        self.replaced = due.replaced;
        Some(due.visits_all_shards)
    }

    pub fn heartbeats(
        &mut self,
        numbers: Range<usize>,
        follows_auth_failure: bool,
        policy: &Policy,
        now: Monotonic,
    ) -> Vec<Heartbeat> {
        let canaries = self.edit_canaries(|canaries| canaries.clone()).unwrap_or_default();
        let heartbeat = |number| Heartbeat {
            number,
            known_canary: canaries.get(number),
            registration: (number == 0).then(|| self.registration(policy, now)),
            follows_auth_failure,
        };
        numbers.map(heartbeat).collect()
    }

    fn registration(&mut self, policy: &Policy, now: Monotonic) -> Registration {
        let has_capabilities = self.edit_schedule(|it| it.has_capabilities(&self.listing).copied());
        let lacks_capabilities = has_capabilities == Some(Some(false)) && !policy.is_unloaded;
        Registration {
            listing: self.listing.clone(),
            replaced: std::mem::take(&mut self.replaced),
            capabilities: if lacks_capabilities { policy.capabilities() } else { Vec::new() },
            pauses: self.pauses.left(now),
        }
    }

    /// Returns whether the reply shows that Redis has lost data.
    pub fn on_reply(&mut self, reply: &HeartbeatReply, now: Monotonic, out: &mut Output) -> bool {
        if let Some(fleet) = &reply.fleet {
            self.edit_schedule(|schedule| {
                schedule
                    .has_capabilities(&self.listing)
                    .map(|known| *known = fleet.has_capabilities)
            });
            self.edit_pauses(now, out, |pauses| {
                pauses.hear(&fleet.pauses, reply.canary.renewed, now)
            });
        }
        self.edit_canaries(|canaries| canaries.note(reply.number, reply.canary)) == Some(true)
    }

    pub fn is_new_loss(&self, shard: usize, now: Monotonic) -> bool {
        self.edit_canaries(|canaries| canaries.is_new_loss(shard, now)) == Some(true)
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

    fn edit_canaries<T>(&self, change: impl FnMut(&mut Canaries) -> T) -> Option<T> {
        self.shared.edit(&self.canaries_cell, change)
    }

    fn edit_schedule<T>(&self, change: impl FnMut(&mut Schedule) -> T) -> Option<T> {
        self.shared.edit(&self.schedule_cell, change)
    }
}
