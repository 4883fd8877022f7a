//! Reads a compressed body as it streams past.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};

use super::{Scanner, Usage};
use crate::uri::split_at;

/// Reading stops when a body has expanded by more than this, plus `MAX_RATIO` times its own size.
const FREE_BYTES: usize = 1 << 20;
const MAX_RATIO: usize = 100;

/// A scanner behind whatever undoes the body's `Content-Encoding`.
pub enum Decoder {
    Identity(Box<Scanner>),
    Gzip(Box<MultiGzDecoder<Inflated>>),
    Deflate(Box<ZlibDecoder<Inflated>>),
    /// Nothing more can be learnt.
    Stopped(Usage),
}

pub struct Inflated {
    scanner: Scanner,
    room: usize,
}

impl Write for Inflated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len()).ok_or(io::ErrorKind::QuotaExceeded)?;
        self.scanner.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    pub fn new(scanner: Scanner, coding: &[u8]) -> Self {
        let inflated = |scanner| Inflated { scanner, room: FREE_BYTES };
        match coding.trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Self::Identity(scanner.into()),
            b"gzip" | b"x-gzip" => Self::Gzip(Box::new(MultiGzDecoder::new(inflated(scanner)))),
            b"deflate" => Self::Deflate(Box::new(ZlibDecoder::new(inflated(scanner)))),
            _ => Self::Stopped(Usage::Unknown),
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        if let Some(inflated) = self.inflated() {
            inflated.room = inflated.room.saturating_add(MAX_RATIO * chunk.len());
        }
        let inflate =
            |writer: &mut dyn Write| writer.write_all(chunk).and_then(|()| writer.flush());
        let result = match self {
            Self::Identity(scanner) => return scanner.feed(chunk),
            Self::Gzip(decoder) => inflate(decoder),
            Self::Deflate(decoder) => inflate(decoder),
            Self::Stopped(_) => return,
        };
        if result.is_err() {
            let usage = match self.usage(false) {
                Usage::Estimated(cost) => Usage::AtLeast(cost),
                usage => usage,
            };
            *self = Self::Stopped(usage);
        }
    }

    /// If the body were to stop here.
    pub fn usage(&self, reached_end: bool) -> Usage {
        self.priced_usage(reached_end).0
    }

    pub fn priced_usage(&self, reached_end: bool) -> (Usage, bool) {
        match self {
            Self::Identity(scanner) => scanner.priced_usage(reached_end),
            Self::Gzip(decoder) => decoder.get_ref().scanner.priced_usage(reached_end),
            Self::Deflate(decoder) => decoder.get_ref().scanner.priced_usage(reached_end),
            Self::Stopped(usage) => (*usage, false),
        }
    }

    pub fn scanner(&mut self) -> Option<&mut Scanner> {
        match self {
            Self::Identity(scanner) => Some(scanner),
            _ => self.inflated().map(|it| &mut it.scanner),
        }
    }

    fn inflated(&mut self) -> Option<&mut Inflated> {
        match self {
            Self::Gzip(decoder) => Some(decoder.get_mut()),
            Self::Deflate(decoder) => Some(decoder.get_mut()),
            Self::Identity(_) | Self::Stopped(_) => None,
        }
    }
}

/// What must replace these `Accept-Encoding` headers, if they offer a coding that cannot be read.
pub fn readable_codings<'a>(headers: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    let is_harmless = |offer: &&[u8]| {
        let (coding, weight) = split_at(offer, b';');
        let is_declined = str::from_utf8(split_at(weight, b'=').1)
            .is_ok_and(|weight| weight.trim().parse() == Ok(0.0));
        is_declined
            || ["gzip", "x-gzip", "deflate", "identity", ""]
                .iter()
                .any(|known| coding.trim_ascii().eq_ignore_ascii_case(known.as_bytes()))
    };
    let offers =
        headers.flat_map(|header| header.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    let (kept, dropped): (Vec<&[u8]>, Vec<&[u8]>) = offers.partition(is_harmless);
    (!dropped.is_empty())
        .then(|| if kept.is_empty() { b"identity".to_vec() } else { kept.join(", ".as_bytes()) })
}
