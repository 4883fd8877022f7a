//! Values inside other values: query parameters, cookies and bearer tokens. They are decoded to
//! bytes and never to text, where all invalid UTF-8 would become one key.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::Values;
use crate::sort;
use crate::uri::split_at;

/// In order of name, since a policy may ask for thousands. The values are as they were sent.
pub(super) struct Fields<'a>(Vec<(Cow<'a, [u8]>, &'a [u8])>);

impl<'a> Fields<'a> {
    fn new(pairs: impl Iterator<Item = (Cow<'a, [u8]>, &'a [u8])>) -> Self {
        let mut pairs: Vec<_> = pairs.collect();
        sort::by(&mut pairs, |(first, _), (second, _)| first.cmp(second));
        Self(pairs)
    }

    pub fn get(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let first = self.0.partition_point(|(other, _)| **other < *name.as_bytes());
        let named =
            self.0.iter().skip(first).take_while(move |(other, _)| **other == *name.as_bytes());
        named.map(|(_, value)| *value)
    }
}

pub(super) fn parameters(query: &[u8]) -> Fields<'_> {
    let pairs = query.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty());
    Fields::new(
        pairs.map(|pair| split_at(pair, b'=')).map(|(name, value)| (form_decode(name), value)),
    )
}

pub(super) fn form_decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.iter().any(|byte| matches!(byte, b'+' | b'%')) {
        return text.into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    Cow::Owned(percent_decode(&spaced).collect())
}

/// Frameworks strip a value's quotes, so that is a spelling too.
pub(super) fn cookies<'a>(headers: impl Iterator<Item = &'a [u8]>) -> Fields<'a> {
    let pairs = headers.flat_map(|header| header.split(|&byte| byte == b';'));
    Fields::new(pairs.filter(|pair| pair.contains(&b'=')).map(|pair| {
        let (name, value) = split_at(pair, b'=');
        let ([b'"', value @ .., b'"'] | value) = value.trim_ascii();
        (name.trim_ascii().into(), value)
    }))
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
