//! Values inside other values: query parameters, cookies and bearer tokens. They are decoded to
//! bytes and never to text, where all invalid UTF-8 would become one key.

use std::borrow::Cow;
use std::collections::HashMap;

use percent_encoding::percent_decode;

use super::Values;
use crate::uri::split_at;

/// By name. They are sorted out once, since a policy may ask for thousands.
pub(super) type Fields<'a> = HashMap<Cow<'a, [u8]>, Vec<&'a [u8]>>;

/// The values are left as they were sent.
pub(super) fn parameters(query: &[u8]) -> Fields<'_> {
    let mut fields = Fields::default();
    for (name, value) in query
        .split(|&byte| byte == b'&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| split_at(pair, b'='))
    {
        fields.entry(form_decode(name)).or_default().push(value);
    }
    fields
}

pub(super) fn form_decode(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    Cow::Owned(percent_decode(&spaced).collect())
}

/// The first of each name. Frameworks strip its quotes, so that is a spelling too.
pub(super) fn cookies<'a>(headers: impl Iterator<Item = &'a [u8]>) -> Fields<'a> {
    let pairs = headers.flat_map(|header| header.split(|&byte| byte == b';'));
    let mut fields = Fields::default();
    for (name, value) in pairs.filter(|pair| pair.contains(&b'=')).map(|pair| split_at(pair, b'='))
    {
        let ([b'"', value @ .., b'"'] | value) = value.trim_ascii();
        fields.entry(name.trim_ascii().into()).or_insert_with(|| vec![value]);
    }
    fields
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
