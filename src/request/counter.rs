//! What one rule counts for one client.

use sha2::{Digest, Sha256};

use crate::limit::Quota;
use crate::policy::Rule;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The rule's place in the policy.
    pub rule: usize,
    pub key: Key,
    pub quota: Quota,
}

/// A client, as a rule tells it from others. Its digest is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// The same for rules that count by the same values, so that they share a Redis Cluster slot.
    pub digest: u128,
    /// The value itself, only for a rule that counts in Spring's keys.
    pub plain: Vec<u8>,
}

impl Key {
    /// `parts` has, for each part of the rule's key, which of its choices was present and its value.
    pub(super) fn new(rule: &Rule, parts: &[(u8, impl AsRef<[u8]>)]) -> Self {
        let mut hasher = Sha256::new();
        if parts.is_empty() {
            // Or all rules without a key would load one shard.
            hasher.update(rule.identity.hash.to_be_bytes());
        }
        for (choice, value) in parts {
            hasher.update([*choice]);
            hasher.update((value.as_ref().len() as u32).to_be_bytes());
            hasher.update(value);
        }
        let digest =
            u128::from_be_bytes(hasher.finalize().first_chunk().copied().unwrap_or_default());
        let plain = parts.first().filter(|_| rule.shared_with_spring().is_some());
        Self { digest, plain: plain.map(|(_, value)| value.as_ref().to_vec()).unwrap_or_default() }
    }

    /// Names the counter inside the proxy.
    pub fn id(&self, rule: &Rule) -> u128 {
        self.digest ^ rule.identity.hash
    }

    /// Equal for counters that Redis Cluster is sure to keep in one slot.
    pub fn slot(&self, rule: &Rule) -> u128 {
        if rule.shared_with_spring().is_some() { self.id(rule) } else { self.digest }
    }
}
