//! What operators have paused, as the process last heard.

use crate::policy::{Digest, Rule};
use crate::stored::cells::Pauses;
use crate::time::{Monotonic, RedisTime, Span};

/// A little more than the time between heartbeats.
const FRESH_FOR: Span = Span::milliseconds(1_250);

impl Pauses {
    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty()
    }

    pub fn cover(&self, rule: &Rule) -> bool {
        self.cover_name(rule.name_digest)
    }

    pub fn cover_name(&self, name: Digest) -> bool {
        self.subjects().any(|subject| subject == name || subject == Digest::WHOLE_POLICY)
    }

    pub(super) fn subjects(&self) -> impl Iterator<Item = Digest> {
        self.subjects.iter().map(|(subject, _)| *subject)
    }

    pub(super) fn are_fresh(&self, now: Monotonic) -> bool {
        self.heard.is_some_and(|(heard_at, _)| now - heard_at < FRESH_FOR)
    }

    pub(super) fn left(&self, now: Monotonic) -> Vec<(Digest, Span)> {
        self.subjects.iter().map(|(subject, ends)| (*subject, *ends - now)).collect()
    }

    pub(super) fn expire(&mut self, now: Monotonic) {
        self.subjects.retain(|(_, ends)| now < *ends);
    }

    pub(super) fn hear(
        &mut self,
        pauses: &[(Digest, Span)],
        redis_time: RedisTime,
        now: Monotonic,
    ) {
        let is_stale = self.are_fresh(now) && self.heard.is_some_and(|(_, last)| redis_time < last);
        if !is_stale {
            self.subjects = pauses.iter().map(|(subject, left)| (*subject, now + *left)).collect();
            self.heard = Some((now, redis_time));
        }
    }
}
