//! The claims of a token that Envoy has verified.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::{Metadata, Request};
use crate::json::{Found, Parser, Pointer, Pointers, Root, Sink};

pub const JWT_NAMESPACE: &str = "envoy.filters.http.jwt_authn";

pub(super) fn claim(request: &Request, steps: &[String]) -> Metadata {
    let (keys, source) = (&request.policy.jwt.payload_keys, request.source);
    let is_present = |key: &&String| !source.metadata(&[JWT_NAMESPACE, key]).values.is_empty();
    let key = (keys.len() > 1).then(|| keys.iter().find(is_present)).flatten().or(keys.first());
    let path = key.into_iter().chain(steps).map(String::as_str);
    let claim = source.metadata(&[JWT_NAMESPACE].into_iter().chain(path).collect::<Vec<_>>());
    match claim.values.as_slice() {
        [rounded]
            if claim.is_rounded
                && let Some(digits) = digits(request, steps, rounded) =>
        {
            Metadata { values: vec![digits], is_rounded: false }
        }
        _ => claim,
    }
}

/// The claim as the token has it, from `jwt.payloadHeader`. That is believed only if it rounds to what
/// was verified.
fn digits(request: &Request, steps: &[String], rounded: &[u8]) -> Option<Vec<u8>> {
    let mut payload = request.headers(request.policy.jwt.payload_header.as_deref()?).last()?;
    while let Some(unpadded) = payload.strip_suffix(b"=") {
        payload = unpadded;
    }
    let (pointers, mut number) =
        (Pointers::new(vec![Pointer::new(Root::Document, steps)], false), Number(None));
    Parser::new(pointers.into(), 0)
        .feed(&BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?, &mut number);
    let float = |text: &[u8]| str::from_utf8(text).ok()?.parse::<f64>().ok();
    number.0.filter(|digits| float(digits) == float(rounded))
}

struct Number(Option<Vec<u8>>);

impl Sink for Number {
    fn found(&mut self, _pointer: usize, value: Found) {
        self.0 = if let Found::Number(digits) = value { Some(digits.to_vec()) } else { None };
    }
}
