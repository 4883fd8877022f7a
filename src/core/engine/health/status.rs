//! What the workers of a process tell each other about Redis.

use crate::redis::Cause;
use crate::stored::cells::Status;
use crate::time::{Monotonic, Span};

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
