//! As much of RESP2 as a script call needs.

mod read;

pub use read::{MAX_BYTES, Unreadable, Value, read};

fn write_length(out: &mut Vec<u8>, kind: u8, length: usize) {
    out.push(kind);
    itoa::Buffer::new().format(length).bytes().for_each(|digit| out.push(digit));
    out.extend(*b"\r\n");
}

pub fn write_array_start(out: &mut Vec<u8>, length: usize) {
    write_length(out, b'*', length);
}

/// Writes the concatenation of `parts` as one string.
pub fn write_bulk(out: &mut Vec<u8>, parts: &[&[u8]]) {
    write_length(out, b'$', parts.iter().map(|part| part.len()).sum());
    parts.iter().filter(|part| !part.is_empty()).for_each(|part| out.extend_from_slice(part));
    out.extend(*b"\r\n");
}
