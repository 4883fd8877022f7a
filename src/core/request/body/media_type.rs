//! Header values with parameters, as `Content-Type` and `Content-Disposition` have (RFC 9110, 5.6.6).

use std::collections::BTreeMap;

use super::Unreadable;
use crate::uri::split_at;

/// By name, in lower case.
pub(super) type Parameters = BTreeMap<Vec<u8>, Vec<u8>>;

/// What stands before the parameters, in lower case, and those. `None` if servers could differ over it.
pub(super) fn parse(text: &[u8]) -> Option<(Vec<u8>, Parameters)> {
    let (essence, mut rest) = split_at(text, b';');
    let mut parameters = Parameters::new();
    loop {
        while let [b';' | b' ' | b'\t', tail @ ..] = rest {
            rest = tail;
        }
        if rest.is_empty() {
            return Some((essence.trim_ascii().to_ascii_lowercase(), parameters));
        }
        let (name, tail) = split_at(rest, b'=');
        let value;
        (value, rest) = match tail.trim_ascii_start() {
            [b'"', quoted @ ..] => unquote(quoted)?,
            token => Some(split_at(token, b';'))
                .filter(|(value, _)| !value.contains(&b','))
                .map(|(value, tail)| (value.trim_ascii().to_vec(), tail))?,
        };
        if name.iter().any(|byte| b";,".contains(byte))
            || parameters.insert(name.trim_ascii().to_ascii_lowercase(), value).is_some()
        {
            return None;
        }
    }
}

/// Gives the text up to the closing quote, and what follows that.
fn unquote(mut rest: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut value = Vec::new();
    loop {
        let ([b'\\', byte, tail @ ..] | [byte, tail @ ..]) = rest else { return None };
        if rest.starts_with(b"\"") {
            return Some((value, tail));
        }
        value.push(*byte);
        rest = tail;
    }
}

/// In UTF-16 or EBCDIC, a field's name would go unseen.
pub(super) fn check_charset(parameters: &Parameters) -> Result<(), Unreadable> {
    let charset = parameters.get("charset".as_bytes()).map(|name| name.to_ascii_lowercase());
    match charset.as_deref() {
        None | Some(b"utf-8" | b"utf8" | b"us-ascii" | b"iso-8859-1" | b"windows-1252") => Ok(()),
        Some(_) => Err(Unreadable::Encoded),
    }
}
