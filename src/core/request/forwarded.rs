//! The `Forwarded` header of RFC 7239.
//!
//! It is read from the right, where the proxies have written. So a quote that a client leaves open
//! cannot swallow what they added.

use crate::uri::split_at;

/// The `for` of each element, without its quotes. `None` if it has none, or several.
pub(super) fn clients_from_the_right(value: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let elements = from_the_right(value, b',').filter(|element| !element.trim_ascii().is_empty());
    elements.map(|element| {
        let pairs = from_the_right(element, b';').map(|pair| split_at(pair, b'='));
        let mut clients = pairs.filter(|(name, _)| name.trim_ascii().eq_ignore_ascii_case(b"for"));
        let (Some((_, node)), None) = (clients.next(), clients.next()) else { return None };
        let ([b'"', node @ .., b'"'] | node) = node.trim_ascii();
        Some(node)
    })
}

/// The pieces between those separators that stand outside quotes.
fn from_the_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let (text, mut is_quoted) = (rest.take()?, false);
        let mut before = text;
        while let [start @ .., byte] = before {
            match byte {
                b'"' => {
                    let backslashes = start.iter().rev().take_while(|it| **it == b'\\').count();
                    is_quoted ^= !is_quoted || backslashes % 2 == 0;
                }
                _ if *byte == separator && !is_quoted => {
                    rest = Some(start);
                    break;
                }
                _ => {}
            }
            before = start;
        }
        text.get(before.len()..)
    })
}
