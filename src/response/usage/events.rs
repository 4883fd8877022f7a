//! Passes on the data of those server-sent events that are JSON objects.

use super::json::Json;

const DATA_FIELD: &[u8] = b"data:";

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
    /// Such as `[DONE]`.
    Text,
}

impl Events {
    pub fn push(&mut self, byte: u8, json: &mut Json) {
        let follows_carriage_return =
            std::mem::replace(&mut self.follows_carriage_return, byte == b'\r');
        match (byte, self.line) {
            (b'\n', _) if follows_carriage_return => {}
            (b'\r' | b'\n', line) => {
                match (line, self.payload) {
                    (Line::Start(0), _) => {
                        json.end_document();
                        self.payload = Payload::Blank;
                    }
                    (Line::Data, Payload::Object) => json.push(b'\n'),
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
                if self.payload == Payload::Blank && !byte.is_ascii_whitespace() {
                    self.payload = if byte == b'{' { Payload::Object } else { Payload::Text };
                }
                if self.payload == Payload::Object {
                    json.push(byte);
                }
            }
            (_, Line::Other) => {}
        }
    }
}
