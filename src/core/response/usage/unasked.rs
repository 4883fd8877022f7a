//! Takes out of a stream the one event that Weir asked for and its client did not: that with usage and no choices.

use memchr::{memchr, memmem, memrchr};
use serde_json::Value;

/// That event is far shorter, so a longer line passes as it comes.
const MAX_HELD_BYTES: usize = 16 * 1_024;

/// It holds back only the start of a line, of which a client could make nothing yet.
#[derive(Default)]
pub struct UsageEventFilter {
    held: Vec<u8>,
    is_in_long_line: bool,
    /// The blank line that ends the dropped event is yet to come.
    drops_blank_line: bool,
}

impl UsageEventFilter {
    /// Gives what must go on in the chunk's place, if that differs.
    pub fn feed(&mut self, chunk: Vec<u8>, is_last: bool) -> Option<Vec<u8>> {
        let mut is_changed = !self.held.is_empty();
        let mut bytes =
            if is_changed { [std::mem::take(&mut self.held), chunk].concat() } else { chunk };
        let whole_lines = memrchr(b'\n', &bytes).map_or(0, |end| end + 1);
        let mut from =
            if self.is_in_long_line { memchr(b'\n', &bytes).map_or(0, |end| end + 1) } else { 0 };
        let rest = bytes.len() - whole_lines;
        self.is_in_long_line = rest > MAX_HELD_BYTES || (self.is_in_long_line && whole_lines == 0);
        if rest > 0 && !self.is_in_long_line && !is_last {
            (self.held, is_changed) = (bytes.split_off(whole_lines), true);
        }
        while let Some(line) = self.next_unwanted(&bytes, &mut from) {
            bytes.drain(line);
            is_changed = true;
        }
        is_changed.then_some(bytes)
    }

    /// Looks from the start of a line, and leaves `from` at the start of the one that it finds.
    fn next_unwanted(&mut self, bytes: &[u8], from: &mut usize) -> Option<std::ops::Range<usize>> {
        loop {
            let rest = bytes.get(*from..).filter(|rest| !rest.is_empty())?;
            let sign =
                if self.drops_blank_line { 0 } else { memmem::find(rest, b"prompt_tokens")? };
            let start = memrchr(b'\n', rest.get(..sign)?).map_or(0, |end| end + 1);
            let line = rest.get(start..=sign + memchr(b'\n', rest.get(sign..)?)?)?;
            *from += start;
            let follows_event =
                std::mem::replace(&mut self.drops_blank_line, has_usage_alone(line));
            if self.drops_blank_line || (follows_event && line.trim_ascii().is_empty()) {
                return Some(*from..*from + line.len());
            }
            *from += line.len();
        }
    }
}

fn has_usage_alone(line: &[u8]) -> bool {
    let data = line.strip_prefix(b"data:").filter(|data| data.len() <= MAX_HELD_BYTES);
    data.and_then(|data| serde_json::from_slice::<Value>(data).ok()).is_some_and(|event| {
        let has_choices =
            event.get("choices").and_then(Value::as_array).is_some_and(|it| !it.is_empty());
        event.get("usage").is_some_and(Value::is_object)
            && !has_choices
            && event.get("error").is_none()
    })
}
