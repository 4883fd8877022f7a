//! Values inside other values: query parameters, cookies and bearer tokens. They are decoded to
//! bytes and never to text, where all invalid UTF-8 would become one key.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::Values;
use crate::uri::split_at;

pub(super) fn parameters<'a>(query: &'a [u8], name: &str) -> Values<'a> {
    let pairs = query.split(|&byte| byte == b'&').map(|pair| split_at(pair, b'='));
    let named = pairs.filter(|(other, _)| *form_decode(other) == *name.as_bytes());
    named.map(|(_, value)| form_decode(value)).collect()
}

fn form_decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    Cow::Owned(percent_decode(&spaced).collect())
}

/// The first of that name. Frameworks strip its quotes and decode it, so those are spellings too.
pub(super) fn cookie<'a>(
    headers: impl Iterator<Item = &'a [u8]>,
    name: &str,
) -> Option<Cow<'a, [u8]>> {
    let pairs = headers.flat_map(|header| header.split(|&byte| byte == b';'));
    let mut pairs = pairs.filter(|pair| pair.contains(&b'=')).map(|pair| split_at(pair, b'='));
    let (_, value) = pairs.find(|(other, _)| other.trim_ascii() == name.as_bytes())?;
    let ([b'"', value @ .., b'"'] | value) = value.trim_ascii();
    Some(percent_decode(value).into())
}

/// Envoy joins repeated `Authorization` headers with commas, which no token contains.
pub(super) fn bearer_tokens<'a>(headers: impl Iterator<Item = &'a [u8]>) -> Values<'a> {
    let token = |credentials: &'a [u8]| {
        let (scheme, token) = credentials.trim_ascii().split_at_checked("bearer".len())?;
        let is_bearer =
            scheme.eq_ignore_ascii_case(b"bearer") && token.first()?.is_ascii_whitespace();
        is_bearer.then(|| Cow::Borrowed(token.trim_ascii()))
    };
    headers.flat_map(|header| header.split(|&byte| byte == b',')).filter_map(token).collect()
}
