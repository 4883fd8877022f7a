//! `multipart/form-data` (RFC 7578). What servers would read in different ways is malformed.

use memchr::memmem::Finder;

use super::summary::{Collector, MAX_VALUE_BYTES};
use super::{Unreadable, media_type};
use crate::uri::split_at;

const MAX_BOUNDARY_BYTES: usize = 200;
const MAX_HEAD_BYTES: usize = 16 * 1_024;

pub(super) struct Multipart {
    /// A line feed, two hyphens and the boundary. Lenient servers need no carriage return.
    delimiter: Finder<'static>,
    /// What could not be placed yet.
    pending: Vec<u8>,
    state: State,
    /// The fields that the current part stands for.
    fields: Vec<usize>,
    value: Vec<u8>,
    /// The current part has the operations of a GraphQL upload.
    has_operations: bool,
}

#[derive(Clone, Copy)]
enum State {
    /// A part's content, or the preamble.
    Content,
    AfterDelimiter,
    Head {
        bytes: usize,
        is_named: bool,
        is_encoded: bool,
    },
    Closed,
}

impl Multipart {
    pub fn new(boundary: &[u8]) -> Result<Self, Unreadable> {
        if !(1..=MAX_BOUNDARY_BYTES).contains(&boundary.len()) {
            return Err(Unreadable::Malformed);
        }
        let delimiter = Finder::new(&[b"\n--", boundary].concat()).into_owned();
        Ok(Self {
            delimiter,
            pending: vec![b'\n'],
            state: State::Content,
            fields: Vec::new(),
            value: Vec::new(),
            has_operations: false,
        })
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// `operations` is shown the part of that name.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        collector: &mut Collector,
        operations: &mut dyn FnMut(&[u8]),
    ) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(chunk);
        let mut rest = pending.as_slice();
        while !collector.has_failed()
            && let Some(tail) = self.advance(&mut rest, collector, operations)
        {
            rest = tail;
        }
        if rest.len() > MAX_HEAD_BYTES {
            collector.fail(Unreadable::Malformed);
        }
        self.pending = if collector.has_failed() { Vec::new() } else { rest.to_vec() };
    }

    /// Gives what follows the next whole piece. If there is none, `rest` is left at what must wait.
    fn advance<'b>(
        &mut self,
        rest: &mut &'b [u8],
        collector: &mut Collector,
        operations: &mut dyn FnMut(&[u8]),
    ) -> Option<&'b [u8]> {
        let bytes = *rest;
        let line = || bytes.split_at_checked(memchr::memchr(b'\n', bytes)? + 1);
        match self.state {
            State::Content | State::Closed => {
                let (found, length) = (self.delimiter.find(bytes), self.delimiter.needle().len());
                let content;
                (content, *rest) =
                    bytes.split_at_checked(found.unwrap_or(bytes.len().saturating_sub(length)))?;
                if !self.fields.is_empty() {
                    self.value.extend(content.iter().take(MAX_VALUE_BYTES + 2 - self.value.len()));
                }
                if self.has_operations {
                    operations(content);
                }
                found?;
                self.has_operations = false;
                if self.is_closed() {
                    collector.fail(Unreadable::Malformed);
                }
                let value = self.value.strip_suffix(b"\r").unwrap_or(&self.value);
                self.fields.drain(..).for_each(|field| collector.set(field, Some(value)));
                self.value.clear();
                self.state = State::AfterDelimiter;
                rest.get(length..)
            }
            State::AfterDelimiter if bytes.starts_with(b"--") => {
                self.state = State::Closed;
                bytes.get(2..)
            }
            State::AfterDelimiter => {
                let (padding, tail) = line()?;
                if !padding.trim_ascii().is_empty() {
                    collector.fail(Unreadable::Malformed);
                }
                self.state = State::Head { bytes: 0, is_named: false, is_encoded: false };
                Some(tail)
            }
            State::Head { .. } => {
                let (header, tail) = line()?;
                self.read_header(header, collector).unwrap_or_else(|fault| collector.fail(fault));
                Some(tail)
            }
        }
    }

    fn read_header(&mut self, line: &[u8], collector: &Collector) -> Result<(), Unreadable> {
        let State::Head { bytes, is_named, is_encoded } = &mut self.state else { return Ok(()) };
        *bytes += line.len();
        let (name, value) = split_at(line, b':');
        let parameters = || {
            media_type::parse(value.trim_ascii())
                .map(|(_, parameters)| parameters)
                .ok_or(Unreadable::Malformed)
        };
        match name.trim_ascii().to_ascii_lowercase().as_slice() {
            // A header that is folded over lines.
            _ if *bytes > MAX_HEAD_BYTES || matches!(line, [b' ' | b'\t', ..]) => {
                return Err(Unreadable::Malformed);
            }
            b"" if *is_encoded && (self.has_operations || !self.fields.is_empty()) => {
                return Err(Unreadable::Encoded);
            }
            b"" => self.state = State::Content,
            b"content-disposition" => {
                let parameters = parameters()?;
                if std::mem::replace(is_named, true)
                    || parameters.keys().any(|name| name.starts_with(b"name*"))
                {
                    return Err(Unreadable::Malformed);
                }
                let name = parameters.get("name".as_bytes());
                self.fields = name.map(|name| collector.named(name)).unwrap_or_default();
                self.has_operations =
                    name.is_some_and(|name| name.eq_ignore_ascii_case(b"operations"));
            }
            b"content-type" => {
                *is_encoded |= parameters().and_then(|it| media_type::check_charset(&it)).is_err()
            }
            b"content-transfer-encoding" => {
                *is_encoded |= !matches!(
                    value.trim_ascii().to_ascii_lowercase().as_slice(),
                    b"7bit" | b"8bit" | b"binary"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
