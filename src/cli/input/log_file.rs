//! Reads a log line by line, whether it is plain or in gzip.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;

use super::yaml;

/// The rest of a longer line is skipped.
const MAX_LINE_BYTES: usize = 1 << 20;

pub struct LogFile {
    pub name: String,
    reader: Box<dyn BufRead>,
    line: Vec<u8>,
}

impl LogFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut plain = BufReader::with_capacity(1 << 16, yaml::open(path).context(name.clone())?);
        let reader: Box<dyn BufRead> = match plain.fill_buf().context(name.clone())? {
            [0x1f, 0x8b, ..] => {
                Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(plain)))
            }
            _ => Box::new(plain),
        };
        Ok(Self { name, reader, line: Vec::new() })
    }

    /// With its line break, if it has one.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>> {
        self.line.clear();
        let mut reader = (&mut self.reader).take(MAX_LINE_BYTES as u64);
        let length = reader
            .read_until(b'\n', &mut self.line)
            .with_context(|| format!("{}: is cut short or damaged", self.name))?;
        if length == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            self.reader.skip_until(b'\n').with_context(|| self.name.clone())?;
        }
        Ok((length > 0)
            .then(|| self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line)))
    }
}
