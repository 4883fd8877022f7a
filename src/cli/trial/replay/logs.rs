//! Reads several logs side by side, and puts their requests in the order in which they began.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use weir_core::time::{Span, Wall};

use crate::input::yaml;

const MAX_LINE_BYTES: u64 = 1 << 20;
/// A line is written when its request ends, so it can come this much late and still find its place.
const MAX_LATENESS: Span = Span::seconds(60);
const MAX_HELD: usize = 100_000;

pub struct Logs {
    files: Vec<Log>,
    /// Those that have more, by the latest time that each has shown.
    unfinished: BinaryHeap<Reverse<(Wall, usize)>>,
    line: Vec<u8>,
    pub lines: u64,
    pub unreadable: u64,
}

struct Log {
    name: String,
    reader: Box<dyn BufRead>,
    has_request: bool,
    has_text: bool,
}

/// Holds requests until no log can have an earlier one.
pub struct Sorter<T> {
    held: BTreeMap<(Wall, u64), T>,
    arrivals: u64,
}

impl Logs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            let mut plain = BufReader::with_capacity(1 << 16, yaml::open(path)?);
            let reader: Box<dyn BufRead> = match plain.fill_buf()? {
                [0x1f, 0x8b, ..] => {
                    Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(plain)))
                }
                _ => Box::new(plain),
            };
            anyhow::Ok(Log {
                name: path.display().to_string(),
                reader,
                has_request: false,
                has_text: false,
            })
        };
        let files = paths
            .iter()
            .map(|path| open(path).with_context(|| path.display().to_string()))
            .collect::<Result<Vec<_>>>()?;
        let unfinished = (0..files.len()).map(|place| Reverse((Wall::LONG_AGO, place))).collect();
        Ok(Self { files, unfinished, line: Vec::new(), lines: 0, unreadable: 0 })
    }

    /// Shows `read` a line of the log that is furthest behind, and learns the line's time from it.
    /// Returns false when all have ended.
    pub fn next_line(&mut self, read: impl FnOnce(&str) -> Option<Wall>) -> Result<bool> {
        let Some(Reverse((latest, place))) = self.unfinished.pop() else { return Ok(false) };
        let log = &mut self.files[place];
        self.line.clear();
        let length = (&mut log.reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut self.line)
            .with_context(|| format!("{}: is cut short or damaged", log.name))?;
        if length == 0 {
            ensure!(
                log.has_request || !log.has_text,
                "{}: no line is a request in Envoy's or Istio's default format, their JSON, or the combined format. A log must be UTF-8 text with LF or CRLF line ends, plain or in gzip",
                log.name
            );
            return Ok(true);
        }
        if length as u64 == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            log.reader.skip_until(b'\n').with_context(|| log.name.clone())?;
        }
        let text = String::from_utf8_lossy(self.line.trim_ascii());
        let text = text.trim_start_matches('\u{feff}');
        let time = if text.contains('\r') { None } else { read(text) };
        (log.has_text, log.has_request) =
            (log.has_text || !text.is_empty(), log.has_request || time.is_some());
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
