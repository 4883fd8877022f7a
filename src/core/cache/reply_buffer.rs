//! Redis's reports that have yet to be flushed to the table.
//!
//! Reading a cell costs five times as much as writing one, and the table needs both for each report.
//! So a busy worker writes all of a message's reports to one page of the reply buffer. Thousands are later
//! flushed at once, when many are of one client or one set. Any worker that is about to count alone flushes
//! them first, so the table is never behind when it matters.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{SetId, Shared, Table};
use crate::request::CounterId;
use crate::sort;
use crate::stored::cells::{self, ReplyIndex};
use crate::stored::report::{Packed, Report};
use crate::time::{Monotonic, Now, Span};

/// Fewer reports than this cost less if they go straight to the table.
const MIN_REPORTS_PER_PAGE: usize = 3;
const PAGES: u64 = 4_096;
/// A flush begins when half of the pages, or half of these bytes, are in use.
const MAX_BYTES: usize = 2 << 20;
/// A flush goes in steps, so that no request waits long for it.
const SETS_PER_STEP: usize = 32;
/// After this, a worker that was flushing is taken to be gone.
const FLUSH_LEASE: Span = Span::seconds(5);

#[derive(Default)]
pub(super) struct ReplyBuffer {
    /// This callback's reports, which no other worker can see yet.
    page: RefCell<Page>,
    flush: RefCell<Option<Flush>>,
    /// When this worker last knew that all was flushed.
    caught_up_at: Cell<Option<Monotonic>>,
}

#[derive(Default)]
struct Page {
    reports: Vec<[u8; 8]>,
    count: usize,
    /// An empty state leaves nothing in the table to tell that earlier reports are stale.
    has_empty_state: bool,
}

struct Flush {
    /// The pages that were read, with their cells' versions.
    pages: Vec<(u64, Option<u32>)>,
    /// The first page that was not.
    end: u64,
    /// The latest of each counter, in order of set.
    reports: Vec<(SetId, CounterId, Report)>,
}

impl ReplyBuffer {
    pub fn add(&self, id: CounterId, report: &Report) {
        let mut page = self.page.borrow_mut();
        report.write(id, &mut page.reports);
        page.count += 1;
        page.has_empty_state |= report.state.is_empty();
    }

    /// Shows the other workers what has been added, and goes on with any flushing.
    pub fn publish(&self, table: &Table<impl Shared>, now: Now) {
        let Page { mut reports, count, has_empty_state } = self.page.take();
        let is_worth_a_page = count >= MIN_REPORTS_PER_PAGE || has_empty_state;
        if !(is_worth_a_page && self.append(table, reports.as_flattened(), now)) {
            Report::read_all(reports.as_flattened())
                .for_each(|(id, report)| table.flush(&[(id, &report.unpack())], now));
        }
        reports.clear();
        self.page.borrow_mut().reports = reports;
        let mut flush = self.flush.borrow_mut();
        flush.iter_mut().for_each(|flush| flush.flush(table, SETS_PER_STEP, now));
        flush.take_if(|flush| flush.reports.is_empty()).into_iter().for_each(|it| it.finish(table));
    }

    pub fn is_flushing(&self) -> bool {
        self.flush.borrow().is_some()
    }

    /// Flushes every worker's reports.
    pub fn catch_up(&self, table: &Table<impl Shared>, now: Now) {
        let is_current = self.caught_up_at.replace(Some(now.monotonic)) == Some(now.monotonic);
        if is_current && self.page.borrow().count == 0 {
            return;
        }
        self.flush.take();
        self.publish(table, now);
        let unflushed = edit_index(table, |index| index.unflushed.clone()).unwrap_or_default();
        if !unflushed.is_empty() {
            let mut flush = Flush::read(table, unflushed, now);
            flush.flush(table, usize::MAX, now);
            flush.finish(table);
        }
    }

    /// Returns false if the reply buffer is full.
    fn append(&self, table: &Table<impl Shared>, reports: &[u8], now: Now) -> bool {
        let claimed = edit_index(table, |index| {
            let (number, pages) =
                (index.unflushed.end, index.unflushed.end.saturating_sub(index.unflushed.start));
            let is_due = (pages >= PAGES / 2 || index.bytes >= MAX_BYTES / 2)
                && index.leased_until.is_none_or(|until| until <= now.monotonic);
            if is_due {
                index.leased_until = Some(now.monotonic + FLUSH_LEASE);
            }
            let to_flush = is_due.then(|| index.unflushed.clone());
            let has_room = pages < PAGES && index.bytes < MAX_BYTES;
            if has_room {
                (index.unflushed.end, index.bytes) = (number + 1, index.bytes + reports.len());
            }
            (has_room.then_some(number), to_flush)
        });
        let (number, to_flush) = claimed.unwrap_or_default();
        if let Some(number) = number {
            table.shared.put(&cell(table, number), &[&number.to_le_bytes(), reports].concat());
        }
        if let Some(pages) = to_flush {
            self.flush.replace(Some(Flush::read(table, pages, now)));
        }
        number.is_some()
    }
}

impl Flush {
    fn read(table: &Table<impl Shared>, unflushed: Range<u64>, now: Now) -> Self {
        let (mut pages, mut contents, mut end) = (Vec::new(), Vec::new(), unflushed.end);
        for number in unflushed.clone().take(PAGES as usize) {
            let (bytes, version) = table.shared.get(&cell(table, number));
            if bytes.starts_with(&number.to_le_bytes()) {
                pages.push((number, version));
                contents.push(bytes);
            } else if unflushed.end - number < PAGES / 4 {
                // Its worker is about to write it, since that is not long overdue.
                end = end.min(number);
            }
        }
        let mut latest = FxHashMap::<CounterId, Report<Packed>>::default();
        for reports in contents.iter().filter_map(|page| page.get(size_of::<u64>()..)) {
            for (id, report) in Report::read_all(reports) {
                match latest.get_mut(&id) {
                    Some(known) if report.is_stale_beside(known.reported_at) => {}
                    Some(known) => {
                        *known = Report { refused: known.refused || report.refused, ..report }
                    }
                    None => _ = latest.insert(id, report),
                }
            }
        }
        let live =
            latest.iter().filter(|(_, it)| it.state.is_empty() || now.monotonic < it.expires());
        let mut reports: Vec<_> =
            live.map(|(id, it)| (table.set_of(*id), *id, it.unpack())).collect();
        sort::by_key(&mut reports, |(set, ..)| *set);
        Self { pages, end, reports }
    }

    fn flush(&mut self, table: &Table<impl Shared>, sets: usize, now: Now) {
        let mut left = self.reports.len();
        for set in self.reports.chunk_by(|a, b| a.0 == b.0).rev().take(sets) {
            table.flush(&set.iter().map(|(_, id, report)| (*id, report)).collect::<Vec<_>>(), now);
            left -= set.len();
        }
        self.reports.truncate(left);
    }

    fn finish(self, table: &Table<impl Shared>) {
        edit_index(table, |index| {
            let Range { start, end } = index.unflushed;
            let flushed_until = self.end.clamp(start, end.max(start));
            // Pages are much of a size.
            let bytes = index.bytes as u64 * (end - flushed_until) / (end - start).max(1);
            *index = ReplyIndex {
                unflushed: flushed_until..end,
                bytes: bytes as usize,
                leased_until: None,
            };
        });
        // Only to free the memory. A page that has been written since has another version.
        for (number, version) in self.pages.into_iter().filter(|(number, _)| *number < self.end) {
            table.shared.swap(&cell(table, number), &[], version);
        }
    }
}

fn edit_index<T>(
    table: &Table<impl Shared>,
    change: impl FnMut(&mut ReplyIndex) -> T,
) -> Option<T> {
    table.shared.edit(&table.namespace.cell(cells::REPLIES), change)
}

fn cell(table: &Table<impl Shared>, number: u64) -> String {
    table.namespace.cell(cells::REPLIES) + itoa::Buffer::new().format(number % PAGES)
}
