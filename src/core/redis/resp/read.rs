//! Reads RESP2. The bridge is built from this file too, so it uses only `core`.

/// The most that one message may hold, in either direction.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_LINE_BYTES: usize = 4_096;

#[derive(Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Bulk(&'a [u8]),
    Error(&'a [u8]),
    /// Valid, but nothing that the script returns.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// More bytes may complete it.
    Incomplete,
    Malformed,
}

/// The first value of `input`, and what follows it. Arrays are skipped without recursion.
pub fn read(input: &[u8]) -> Result<(Value<'_>, &[u8]), Unreadable> {
    let (value, mut unread, mut rest) = read_one(input)?;
    while unread > 0 {
        let (_, elements, tail) = read_one(rest)?;
        (unread, rest) = (unread - 1 + elements, tail);
        if unread > MAX_BYTES {
            return Err(Unreadable::Malformed);
        }
    }
    Ok((value, rest))
}

/// Also gives the number of elements that follow, if the value is an array.
fn read_one(input: &[u8]) -> Result<(Value<'_>, usize, &[u8]), Unreadable> {
    let (kind, rest) = input.split_first().ok_or(Unreadable::Incomplete)?;
    if !b"+-:$*".contains(kind) {
        return Err(Unreadable::Malformed);
    }
    let (line, rest) = match rest.iter().take(MAX_LINE_BYTES).position(|&byte| byte == b'\r') {
        Some(length) => read_terminated(rest, length)?,
        None if rest.len() < MAX_LINE_BYTES => return Err(Unreadable::Incomplete),
        None => return Err(Unreadable::Malformed),
    };
    let length = || {
        let append = |length: usize, digit: &u8| {
            Some(length * 10 + char::from(*digit).to_digit(10)? as usize)
                .filter(|it| *it <= MAX_BYTES)
        };
        line.iter().try_fold(0, append).filter(|_| !line.is_empty()).ok_or(Unreadable::Malformed)
    };
    match kind {
        b'-' => Ok((Value::Error(line), 0, rest)),
        b'$' if line != b"-1" => {
            let (text, rest) = read_terminated(rest, length()?)?;
            Ok((Value::Bulk(text), 0, rest))
        }
        b'*' if line != b"-1" => Ok((Value::Other, length()?, rest)),
        _ => Ok((Value::Other, 0, rest)),
    }
}

fn read_terminated(input: &[u8], length: usize) -> Result<(&[u8], &[u8]), Unreadable> {
    match input.split_at_checked(length) {
        Some((text, [b'\r', b'\n', rest @ ..])) => Ok((text, rest)),
        None | Some((_, [] | [b'\r'])) => Err(Unreadable::Incomplete),
        Some(_) => Err(Unreadable::Malformed),
    }
}
