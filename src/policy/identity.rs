//! The names under which a rule counts and is measured.

use std::fmt::Write;

use data_encoding::HEXLOWER;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::Rule;

/// What could be taken for a separator, a hash tag or a pattern.
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Two versions of a rule share their counters exactly if this is the same. It is part of the
/// stored format.
#[derive(Default)]
pub struct Identity {
    pub hash: u128,
    /// What the rule's keys in Redis begin with.
    pub key_prefix: String,
}

impl Identity {
    /// What all of a domain's keys begin with. The number is the version of the stored format.
    pub fn domain_prefix(domain: &str) -> String {
        format!("weir:1:{}:", utf8_percent_encode(domain, ESCAPED_IN_KEYS))
    }

    pub(super) fn of(domain: &str, rule: &Rule) -> Self {
        let zone = rule.calendar.as_ref().and_then(|calendar| calendar.zone.iana_name());
        let key = rule.key.iter().map(|part| part.first_of.iter().map(ToString::to_string));
        let key: Vec<Vec<String>> = key.map(Iterator::collect).collect();
        // A changed lease must not forget the permits that are held.
        let period = if rule.algorithm().leases() { 0 } else { rule.period };
        let (algorithm, spring) = (rule.algorithm().name(), rule.spring_id_prefix());
        let shape = serde_json::json!([
            domain,
            rule.name,
            algorithm,
            key,
            period,
            zone,
            rule.shadow,
            spring
        ]);
        let digest = Sha256::digest(shape.to_string());
        let hash: [u8; 16] = digest.first_chunk().copied().unwrap_or_default();

        let name = utf8_percent_encode(&rule.name, ESCAPED_IN_KEYS);
        let short_hash = HEXLOWER.encode(hash.split_at(4).0);
        let key_prefix = format!("{}{name}:{short_hash}:", Self::domain_prefix(domain));
        Self { hash: u128::from_be_bytes(hash), key_prefix }
    }
}

/// A name as part of a metric's name: ASCII letters, digits and underscores. With no dots in it,
/// none of Envoy's or Istio's tag patterns can cut a piece out.
pub fn metric_word(name: &str) -> String {
    let mut word = String::new();
    for character in name.chars() {
        match character {
            _ if character.is_ascii_alphanumeric() => word.push(character),
            _ if character.is_ascii() => word.push('_'),
            _ => write!(word, "u{:04x}", u32::from(character)).unwrap_or_default(),
        }
    }
    word
}
