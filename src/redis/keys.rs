//! The names of keys in Redis. They are part of the stored format.

use data_encoding::BASE64URL_NOPAD;

use crate::policy::Identity;
use crate::request::Counter;

/// A counter's name. Its keys are this with each of the algorithm's suffixes.
pub fn counter_name(counter: &Counter) -> Vec<u8> {
    match counter.rule.shared_with_spring() {
        Some(route) => {
            [b"request_rate_limiter.{", route.as_bytes(), &counter.key.plain, b"}"].concat()
        }
        None => weir_name(counter.identity(), counter, ""),
    }
}

/// Where the whole fleet's requests for a counter are counted, for `localShare: observed`.
pub fn traffic_name(counter: &Counter) -> Vec<u8> {
    [counter_name(counter).as_slice(), b":traffic"].concat()
}

/// Where the units that responses have confirmed are counted, for `banFor` with `countStatuses`.
pub fn confirmed_name(counter: &Counter) -> Vec<u8> {
    [counter_name(counter).as_slice(), b":confirmed"].concat()
}

/// One for all of a rule's limits, in their hash slot.
pub fn ban_name(counter: &Counter) -> Option<Vec<u8>> {
    counter.rule.has_bans().then(|| match counter.rule.shared_with_spring() {
        Some(_) => [counter_name(counter).as_slice(), b":ban"].concat(),
        None => weir_name(&counter.rule.clients, counter, ":ban"),
    })
}

/// Where `weir set-limit` puts the client's own limit for the counter's period.
pub fn limit_name(counter: &Counter) -> Option<Vec<u8>> {
    counter.rule.adjustable.then(|| [counter_name(counter).as_slice(), b":limit"].concat())
}

/// Where `showKey` keeps the client's values. Spring's keys have them in their names.
pub fn label_name(counter: &Counter) -> Option<Vec<u8>> {
    let rule = &counter.rule;
    (rule.show_key && !rule.key.is_empty() && rule.shared_with_spring().is_none())
        .then(|| weir_name(&rule.clients, counter, ":client"))
}

/// Every key that holds the counter, its confirmed units or its ban.
pub fn all(counter: &Counter) -> Vec<Vec<u8>> {
    let names = [counter_name(counter)]
        .into_iter()
        .chain(counter.rule.counts_confirmations().then(|| confirmed_name(counter)));
    let suffixes = counter.rule.algorithm().key_suffixes();
    let keys = names
        .flat_map(|name| suffixes.iter().map(move |suffix| [&name, suffix.as_bytes()].concat()));
    keys.chain(ban_name(counter)).collect()
}

fn weir_name(identity: &Identity, counter: &Counter, suffix: &str) -> Vec<u8> {
    let mut client = [0; 22];
    BASE64URL_NOPAD.encode_mut(&counter.key.digest.to_be_bytes(), &mut client);
    let mut name = Vec::with_capacity(identity.key_prefix.len() + 48);
    name.extend_from_slice(identity.key_prefix.as_bytes());
    // Only a name's first braces choose its slot.
    if let Some(tag) = counter.shared_slot().and_then(|slot| counter.rule.hash_tags.get(slot)) {
        name.extend(b"{".iter().chain(tag.as_bytes()).chain(b"}"));
    }
    name.push(b'{');
    name.extend_from_slice(&client);
    name.push(b'}');
    name.extend(suffix.bytes());
    name
}

/// The set in which a domain's proxies count themselves. Numbers above 0 name spares in other hash
/// slots, which show whether any shard of a cluster is alive.
pub fn replicas_name(domain: &str, number: usize) -> Vec<u8> {
    format!("{}proxies:{number}", Identity::domain_prefix(domain)).into_bytes()
}
