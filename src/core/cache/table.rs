//! The cache's storage. It is set-associative: an ID picks one of a fixed number of cells, which
//! holds a few entries and is replaced whole by compare-and-swap.

use std::cell::Cell;

use super::{Namespace, Report, Shared};
use crate::request::CounterId;
use crate::stored::cells::SetId;
use crate::stored::entry::Entry;
use crate::stored::set;
use crate::time::Now;

const MAX_WAYS: usize = 32;

pub struct Table<S> {
    pub shared: S,
    pub namespace: Namespace,
    sets: usize,
    ways: usize,
    evictions: Cell<u64>,
}

impl<S: Shared> Table<S> {
    pub(super) fn new(shared: S, namespace: Namespace, max_keys: usize) -> Self {
        let sets = max_keys.div_ceil(MAX_WAYS);
        Self { shared, namespace, sets, ways: max_keys / sets, evictions: Cell::new(0) }
    }

    /// Entries evicted since this was last asked.
    pub fn take_evictions(&self) -> u64 {
        self.evictions.take()
    }

    pub fn set_of(&self, id: CounterId) -> SetId {
        (id.0 as u64 % self.sets as u64) as SetId
    }

    fn cell(&self, set: SetId) -> String {
        self.namespace.cell(itoa::Buffer::new().format(set))
    }

    pub(super) fn entries(&self, set: SetId, now: Now) -> Vec<(CounterId, Entry)> {
        let (set, _) = self.shared.get(&self.cell(set));
        let records = set::records(&set, now.monotonic.0);
        records
            .filter_map(|record| Some((CounterId(record.id), record.entry(now.monotonic)?)))
            .collect()
    }

    /// Stores reports that are all of one set.
    pub(super) fn flush(&self, reports: &[(CounterId, &Report)], now: Now) {
        let Some((first, _)) = reports.first() else { return };
        let evictions = self.shared.update(&self.cell(self.set_of(*first)), |stored| {
            let (mut changed, mut evictions) = (None, 0);
            for (id, report) in reports {
                let set = changed.as_deref().unwrap_or(stored);
                let mut entry = set::entry(set, id.0, now);
                if !entry.has_seen(report) && entry.mirror(report, now) {
                    let (set, evicted) = set::with(set, id.0, &entry, self.ways, now.monotonic.0);
                    (changed, evictions) = (Some(set), evictions + u64::from(evicted));
                }
            }
            (changed, evictions)
        });
        self.evictions.set(self.evictions.get() + evictions.unwrap_or(0));
    }

    /// `change` says whether the entry must be written. It runs again if another worker was quicker.
    pub(super) fn edit<T>(
        &self,
        id: CounterId,
        now: Now,
        mut change: impl FnMut(&mut Entry) -> Option<(bool, T)>,
    ) -> Option<T> {
        let (result, evicted) = self.shared.update(&self.cell(self.set_of(id)), |set| {
            let mut entry = set::entry(set, id.0, now);
            match change(&mut entry) {
                Some((true, result)) => {
                    let (set, evicted) = set::with(set, id.0, &entry, self.ways, now.monotonic.0);
                    (Some(set), Some((result, evicted)))
                }
                unchanged => (None, unchanged.map(|(_, result)| (result, false))),
            }
        })??;
        self.evictions.set(self.evictions.get() + u64::from(evicted));
        Some(result)
    }
}
