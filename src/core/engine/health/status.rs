//! What the workers of a process tell each other about Redis. The fields are a stored format.

use serde::{Deserialize, Serialize};

use crate::limit::Owner;
use crate::redis::Cause;
use crate::time::{Monotonic, Span};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    /// This process's name among the replicas.
    pub proxy: Owner,
    pub replicas: i64,
    /// When a probe last failed, during an outage.
    pub failed_at: Option<Monotonic>,
    /// How many outages have ended.
    pub recoveries: u32,
    /// How many times a replaced policy has left work for its successor.
    pub handovers: u32,
    /// The causes logged in this outage, a bit for each.
    logged: u32,
    /// When each cause was last logged outside an outage.
    mentioned_at: Vec<Option<Monotonic>>,
}

impl Status {
    /// Whether the cause is news, and so worth a line in the log.
    pub fn mark_down(&mut self, cause: Cause, now: Monotonic) -> bool {
        // One fault can show as each of these in turn.
        let kind = if matches!(cause, Cause::Connection | Cause::Bridge | Cause::Other) {
            Cause::Timeout
        } else {
            cause
        };
        let before = self.logged;
        self.logged |= 1 << kind as u32;
        self.failed_at = Some(now);
        self.logged != before
    }

    /// Whether this ends an outage.
    pub fn mark_up(&mut self) -> bool {
        self.logged = 0;
        let was_down = self.failed_at.take().is_some();
        self.recoveries = self.recoveries.wrapping_add(was_down.into());
        was_down
    }

    /// Whether a fault that is no outage has gone unlogged for a minute.
    pub fn mention(&mut self, cause: Cause, now: Monotonic) -> bool {
        self.mentioned_at.resize(self.mentioned_at.len().max(Cause::ALL.len()), None);
        let last = self.mentioned_at.get_mut(cause as usize);
        last.filter(|last| last.is_none_or(|last| now - last >= Span::seconds(60)))
            .map(|last| *last = Some(now))
            .is_some()
    }
}
