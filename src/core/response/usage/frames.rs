//! Passes on the payloads of AWS's event stream, in which Bedrock answers. A frame is its whole length,
//! that of its headers, a checksum, the headers, the payload, and another checksum.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Findings;
use crate::json::Parser;

const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// A payload of up to this is read when it is whole, in case it wraps an event. A longer one is a picture.
const MAX_WRAPPED_BYTES: usize = 64 * 1_024;

#[derive(Default)]
pub(super) struct Frames {
    prelude: [u8; PRELUDE_BYTES],
    /// How much of the current frame has been read.
    read: usize,
    payload: Vec<u8>,
}

impl Frames {
    pub fn feed(&mut self, mut bytes: &[u8], parser: &mut Parser, findings: &mut Findings) {
        while let [byte, rest @ ..] = bytes {
            if let Some(place) = self.prelude.get_mut(self.read) {
                (*place, self.read, bytes) = (*byte, self.read + 1, rest);
                continue;
            }
            let Some((start, end)) = self.payload() else { return parser.fail() };
            let next =
                [start, end, end + CHECKSUM_BYTES].into_iter().find(|edge| self.read < *edge);
            let size = next.map_or(0, |edge| edge - self.read);
            let part;
            (part, bytes) = bytes.split_at_checked(size).unwrap_or((bytes, &[]));
            match (start..end).contains(&self.read) {
                true if end - start <= MAX_WRAPPED_BYTES => self.payload.extend_from_slice(part),
                true => parser.feed(part, findings),
                false => {}
            }
            self.read += part.len();
            if self.read == end + CHECKSUM_BYTES {
                parser.feed(unwrapped(&self.payload).as_ref().unwrap_or(&self.payload), findings);
                self.payload.clear();
                parser.expect_no_more();
                self.read = 0;
            }
        }
    }

    /// Where in the frame it starts and ends. `None` if the lengths cannot be.
    fn payload(&self) -> Option<(usize, usize)> {
        let [whole, headers, _] = self.prelude.as_chunks().0 else { return None };
        let [whole, headers] = [whole, headers].map(|it| u32::from_be_bytes(*it) as usize);
        let (start, end) =
            (headers.checked_add(PRELUDE_BYTES)?, whole.checked_sub(CHECKSUM_BYTES)?);
        (start <= end).then_some((start, end))
    }
}

/// InvokeModel has each of the model's own events in base64.
fn unwrapped(payload: &[u8]) -> Option<Vec<u8>> {
    let (text, _) = crate::uri::split_at(payload.strip_prefix(br#"{"bytes":""#)?, b'"');
    BASE64_STANDARD.decode(text).ok()
}
