//! The names under which a rule counts and is measured.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{KeyPart, Settings};
use crate::time::Micros;

/// What could be taken for a separator, a hash tag or a pattern.
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Two versions of a rule share their counters exactly if this is the same. It is part of the
/// stored format.
#[derive(Clone, Debug)]
pub struct Identity {
    pub hash: u128,
    /// What the rule's keys in Redis begin with.
    pub key_prefix: String,
}

/// The fields of a rule that bear on its identity, apart from the period.
pub(super) struct Shape<'a> {
    pub domain: &'a str,
    pub name: &'a str,
    pub settings: &'a Settings,
    pub key: &'a [KeyPart],
    pub zone: Option<&'a str>,
    pub shadow: bool,
    /// Its counters must not be taken for the burst cache's copies of Redis's.
    pub is_local_beside_redis: bool,
}

impl Identity {
    /// The version of the stored format.
    pub const FORMAT: u32 = 1;

    /// What all of a domain's keys begin with.
    pub fn domain_prefix(domain: &str) -> String {
        format!("weir:{}:{}:", Self::FORMAT, utf8_percent_encode(domain, ESCAPED_IN_KEYS))
    }

    /// A rule's bans have the period 0, since they hold for all its windows.
    pub(super) fn of(rule: &Shape, period: Micros) -> Self {
        let Shape { domain, name, settings, zone, shadow, .. } = *rule;
        let key: Vec<Vec<String>> = rule.key.iter().map(spell).collect();
        // A changed lease must not forget the permits that are held.
        let period = if settings.algorithm().leases() { 0 } else { period };
        let (algorithm, spring) = (settings.algorithm().name(), settings.spring_id_prefix());
        let shape = serde_json::json!([domain, name, algorithm, key, period, zone, shadow, spring]);
        Self::hashed(
            rule,
            &if rule.is_local_beside_redis { serde_json::json!([shape]) } else { shape },
        )
    }

    /// For what outlasts every edit that leaves the rule's name and key alone.
    pub(super) fn lasting(rule: &Shape) -> Self {
        let key: Vec<Vec<String>> = rule.key.iter().map(spell).collect();
        Self::hashed(rule, &serde_json::json!([rule.domain, rule.name, key]))
    }

    fn hashed(&Shape { domain, name, .. }: &Shape, shape: &serde_json::Value) -> Self {
        let digest = Sha256::digest(shape.to_string());
        let hash: [u8; 16] = digest.first_chunk().copied().unwrap_or_default();

        let name = utf8_percent_encode(name, ESCAPED_IN_KEYS);
        let short_hash = hex::encode(hash.split_at(4).0);
        let key_prefix = format!("{}{name}:{short_hash}:", Self::domain_prefix(domain));
        Self { hash: u128::from_be_bytes(hash), key_prefix }
    }
}

/// An option that is not set leaves no trace.
fn spell(part: &KeyPart) -> Vec<String> {
    let options = [
        part.ignore_case.then(|| "ignoreCase".to_owned()),
        part.ipv4_prefix.map(|length| format!("ipv4Prefix={length}")),
        part.ipv6_prefix.map(|length| format!("ipv6Prefix={length}")),
    ];
    part.first_of.iter().map(ToString::to_string).chain(options.into_iter().flatten()).collect()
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
