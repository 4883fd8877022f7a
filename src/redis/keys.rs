//! The names of keys in Redis. They are part of the stored format.

use data_encoding::BASE64URL_NOPAD;

use crate::policy::{Identity, Rule};
use crate::request::Key;

/// A counter's name. Its keys are this with each of the algorithm's suffixes.
pub fn counter_name(rule: &Rule, key: &Key) -> Vec<u8> {
    match rule.shared_with_spring() {
        Some(route) => [b"request_rate_limiter.{", route.as_bytes(), &key.plain, b"}"].concat(),
        None => {
            let mut tag = [0; 22];
            BASE64URL_NOPAD.encode_mut(&key.digest.to_be_bytes(), &mut tag);
            [rule.identity.key_prefix.as_bytes(), b"{", &tag, b"}"].concat()
        }
    }
}

/// The set in which a domain's proxies count themselves. Numbers above 0 name spares in other
/// slots, which show whether any shard of a cluster is alive.
pub fn roll_name(domain: &str, number: usize) -> Vec<u8> {
    format!("{}proxies:{number}", Identity::domain_prefix(domain)).into_bytes()
}
