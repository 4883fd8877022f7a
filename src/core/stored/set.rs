//! The entries that share one cell of shared memory.
//!
//! A record is a 128-bit ID, the monotonic time at which it expires (64 bits), a 32-bit length, all
//! little-endian, and then the entry in postcard's encoding.

use std::ops::Range;

use super::entry::{Entry, Priority};
use crate::time::{Micros, Monotonic, Now};

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub id: u128,
    expires: Micros,
    body: &'a [u8],
    /// Where the record lies in its set.
    start: usize,
    end: usize,
}

impl Record<'_> {
    pub fn entry(&self, now: Monotonic) -> Option<Entry> {
        Entry::decode(self.body, now)
    }

    fn rank(&self, now: Micros) -> (bool, u64) {
        postcard::from_bytes::<Priority>(self.body).unwrap_or_default().rank(self.expires - now)
    }
}

/// The records that have not expired.
pub(crate) fn records(set: &[u8], now: Micros) -> impl Iterator<Item = Record<'_>> {
    let mut unread = set;
    let next = move || {
        let start = set.len() - unread.len();
        let (id, rest) = unread.split_first_chunk()?;
        let (expires, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let body;
        (body, unread) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let (id, expires) = (u128::from_le_bytes(*id), i64::from_le_bytes(*expires));
        Some(Record { id, expires, body, start, end: set.len() - unread.len() })
    };
    std::iter::from_fn(next).filter(move |record| now < record.expires)
}

/// A fresh one, if the set has none for that ID.
pub(crate) fn entry(set: &[u8], id: u128, now: Now) -> Entry {
    let record = records(set, now.monotonic.0).find(|record| record.id == id);
    record.and_then(|record| record.entry(now.monotonic)).unwrap_or_else(|| Entry::fresh(now))
}

/// The set with `entry` as the record for `id`, and whether another was evicted to keep within
/// `ways`. A newcomer always gets in, or it would never be limited.
pub(crate) fn with(
    set: &[u8],
    id: u128,
    entry: &Entry,
    ways: usize,
    now: Micros,
) -> (Vec<u8>, bool) {
    let others = || records(set, now).filter(|record| record.id != id);
    let expires = entry.expires(Monotonic(now));
    let is_full = expires.is_some() && others().count() >= ways;
    let victim = is_full.then(|| others().min_by_key(|record| record.rank(now))).flatten();

    // Neighbours are copied together, since each copy is a call out of Wasm.
    let (mut changed, mut run) = (Vec::with_capacity(set.len() + 128), 0..0);
    let mut keep = |run: Range<usize>| match set.get(run) {
        Some([]) | None => {}
        Some(records) => changed.extend_from_slice(records),
    };
    for record in others().filter(|record| victim.is_none_or(|victim| victim.id != record.id)) {
        if record.start != run.end {
            keep(std::mem::replace(&mut run, record.start..record.start));
        }
        run.end = record.end;
    }
    keep(run);
    if let Some(expires) = expires {
        changed.extend(id.to_le_bytes());
        changed.extend(expires.0.to_le_bytes());
        changed.extend([0; 4]);
        let start = changed.len();
        changed = entry.encode(changed).unwrap_or_default();
        let length = ((changed.len() - start) as u32).to_le_bytes();
        changed.iter_mut().skip(start - length.len()).zip(length).for_each(|(to, byte)| *to = byte);
    }
    (changed, is_full)
}
