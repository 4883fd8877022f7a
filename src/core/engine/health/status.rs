//! What the workers of a process tell each other about Redis.

use crate::cache::{Namespace, Shared};
use crate::redis::Cause;
use crate::stored::cells::{self, Status, Topology};
use crate::time::{Monotonic, Span};

/// The status of each shard. The first also has what concerns the whole process.
pub(super) struct Statuses<S> {
    shared: S,
    first_cell: String,
    others_cell: String,
    topology_cell: String,
}

impl<S: Shared> Statuses<S> {
    pub fn new(shared: S, namespace: &Namespace) -> Self {
        let [first_cell, others_cell, topology_cell] =
            [cells::STATUS, cells::SHARD_STATUSES, cells::TOPOLOGY]
                .map(|name| namespace.cell(name));
        Self { shared, first_cell, others_cell, topology_cell }
    }

    pub fn edit<T>(&self, shard: usize, mut change: impl FnMut(&mut Status) -> T) -> Option<T> {
        let Some(place) = shard.checked_sub(1) else {
            return self.shared.edit(&self.first_cell, change);
        };
        self.shared.edit(&self.others_cell, |others: &mut Vec<Status>| {
            others.resize(others.len().max(shard), Status::default());
            others.get_mut(place).map(&mut change)
        })?
    }

    pub fn after_the_first(&self) -> Vec<Status> {
        postcard::from_bytes(&self.shared.get(&self.others_cell).0).unwrap_or_default()
    }

    /// Gives the topology as it then is.
    pub fn edit_topology(&self, change: impl Fn(&mut Topology)) -> Option<Topology> {
        self.shared.edit(&self.topology_cell, |topology: &mut Topology| {
            change(topology);
            topology.clone()
        })
    }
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
