//! Reads several logs side by side, and puts their requests in the order in which they began.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use weir_core::time::{Span, Wall};

use super::formats::Formats;
use crate::input::log_file::LogFile;

/// A line is written when its request ends, so it can come this much late and still find its place.
const MAX_LATENESS: Span = Span::seconds(60);
const MAX_HELD: usize = 100_000;

pub struct Logs {
    files: Vec<Log>,
    /// Those that have more, by the latest time that each has shown.
    unfinished: BinaryHeap<Reverse<(Wall, usize)>>,
    pub lines: u64,
    pub unreadable: u64,
}

struct Log {
    file: LogFile,
    has_request: bool,
    has_text: bool,
    /// What its first line of JSON that was no request lacked.
    missing_field: Option<&'static str>,
}

/// Holds requests until no log can have an earlier one.
pub struct Sorter<T> {
    held: BTreeMap<(Wall, u64), T>,
    arrivals: u64,
}

impl Logs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            Ok(Log {
                file: LogFile::open(path)?,
                has_request: false,
                has_text: false,
                missing_field: None,
            })
        };
        let files = paths.iter().map(open).collect::<Result<Vec<_>>>()?;
        let unfinished = (0..files.len()).map(|place| Reverse((Wall::LONG_AGO, place))).collect();
        Ok(Self { files, unfinished, lines: 0, unreadable: 0 })
    }

    /// Shows `read` a line of the log that is furthest behind, and learns the line's time from it.
    /// Returns false when all have ended.
    pub fn next_line(&mut self, read: impl FnOnce(&str) -> Option<Wall>) -> Result<bool> {
        let Some(Reverse((latest, place))) = self.unfinished.pop() else { return Ok(false) };
        let log = &mut self.files[place];
        let Some(line) = log.file.next_line()? else {
            if let Some(field) = log.missing_field.filter(|_| !log.has_request) {
                bail!("{}: no line is a request; each needs {field}", log.file.name);
            }
            ensure!(
                log.has_request || !log.has_text,
                "{}: no line is a request in Envoy's or Istio's default format, their JSON, or the combined format. A log must be UTF-8 text with LF or CRLF line ends, plain or in gzip",
                log.file.name
            );
            return Ok(true);
        };
        let text = &*String::from_utf8_lossy(line.trim_ascii());
        let time = if text.contains('\r') { None } else { read(text) };
        (log.has_text, log.has_request) =
            (log.has_text || !text.is_empty(), log.has_request || time.is_some());
        if !log.has_request && log.missing_field.is_none() && text.ends_with('}') {
            log.missing_field = Formats::new(&[]).missing_field(text);
        }
        self.lines += u64::from(!text.is_empty());
        self.unreadable += u64::from(!text.is_empty() && time.is_none());
        self.unfinished.push(Reverse((time.map_or(latest, |time| time.max(latest)), place)));
        Ok(true)
    }

    /// Every request that began before this has been read, unless its line is very late.
    pub fn complete_until(&self) -> Wall {
        self.unfinished.peek().map_or(Wall(i64::MAX), |Reverse((latest, _))| *latest - MAX_LATENESS)
    }
}

impl<T> Sorter<T> {
    pub fn new() -> Self {
        Self { held: BTreeMap::new(), arrivals: 0 }
    }

    pub fn push(&mut self, time: Wall, request: T) {
        self.arrivals += 1;
        self.held.insert((time, self.arrivals), request);
    }

    pub fn pop(&mut self, complete_until: Wall) -> Option<(Wall, T)> {
        let is_full = self.held.len() > MAX_HELD;
        let first =
            self.held.first_entry().filter(|first| is_full || first.key().0 <= complete_until)?;
        Some((first.key().0, first.remove()))
    }
}
