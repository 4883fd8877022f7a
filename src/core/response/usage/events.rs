//! Passes on the data of those server-sent events that are JSON objects.

use super::Findings;
use crate::json::Parser;

const DATA_FIELD: &[u8] = b"data:";
/// OpenAI's last event.
const DONE: &[u8] = b"[DONE]";

#[derive(Default)]
pub(super) struct Events {
    line: Line,
    payload: Payload,
    follows_carriage_return: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// This much of `data:` has been read.
    Start(usize),
    Data,
    Other,
}

impl Default for Line {
    fn default() -> Self {
        Self::Start(0)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Payload {
    #[default]
    Blank,
    Object,
    /// This much of `[DONE]` has been read.
    Done(usize),
    Text,
}

impl Events {
    pub fn feed(&mut self, mut bytes: &[u8], parser: &mut Parser, findings: &mut Findings) {
        loop {
            let is_json = (self.line, self.payload) == (Line::Data, Payload::Object);
            if is_json || self.line == Line::Other {
                let end = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
                let data;
                (data, bytes) = bytes.split_at_checked(end).unwrap_or_default();
                parser.feed(if is_json { data } else { &[] }, findings);
            }
            let [byte, rest @ ..] = bytes else { return };
            self.push(*byte, parser, findings);
            bytes = rest;
        }
    }

    fn push(&mut self, byte: u8, parser: &mut Parser, findings: &mut Findings) {
        let follows_carriage_return =
            std::mem::replace(&mut self.follows_carriage_return, byte == b'\r');
        match (byte, self.line) {
            (b'\n', _) if follows_carriage_return => {}
            (b'\r' | b'\n', line) => {
                match (line, self.payload) {
                    (Line::Start(0), _) => {
                        parser.expect_no_more();
                        self.payload = Payload::Blank;
                    }
                    (Line::Data, Payload::Object) => parser.feed(b"\n", findings),
                    _ => {}
                }
                self.line = Line::default();
            }
            (_, Line::Start(read)) => {
                self.line = match DATA_FIELD.get(read..) {
                    Some([last]) if *last == byte => Line::Data,
                    Some([next, ..]) if *next == byte => Line::Start(read + 1),
                    _ => Line::Other,
                };
            }
            (_, Line::Data) => {
                self.payload = match (self.payload, byte) {
                    (Payload::Blank, b' ' | b'\t') => Payload::Blank,
                    (Payload::Blank, b'{') => Payload::Object,
                    (Payload::Blank, b'[') => Payload::Done(1),
                    (Payload::Done(read), _) if DONE.get(read) == Some(&byte) => {
                        Payload::Done(read + 1)
                    }
                    _ => Payload::Text,
                };
                match self.payload {
                    Payload::Object => parser.feed(&[byte], findings),
                    Payload::Done(read) if read == DONE.len() => {
                        findings.has_seen_last_event = true
                    }
                    _ => {}
                }
            }
            (_, Line::Other) => {}
        }
    }
}
