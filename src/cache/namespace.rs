//! The names of a policy's cells in shared data. They are part of the stored format.

use serde::{Deserialize, Serialize};

use super::Shared;
use crate::policy::{Identity, Policy};

/// What one domain keeps about one Redis. With a version, since shared data outlives policies and
/// modules, and is common to plugins.
#[derive(Clone)]
pub struct Namespace {
    prefix: String,
    /// Weir 0.1 has run here, and keeps no index of its debts.
    pub has_unindexed_debts: bool,
}

/// The Envoy clusters that a domain has been used with in this process.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Clusters {
    names: Vec<String>,
    follows_first_release: bool,
}

impl Namespace {
    /// The first cluster gets the domain's plain names, which were all that Weir 0.1 had.
    pub fn of(policy: &Policy, shared: &impl Shared) -> Self {
        let (domain, cluster) = (Identity::domain_prefix(&policy.domain), &policy.redis.address());
        let registered = shared.edit(&format!("{domain}clusters"), |clusters: &mut Clusters| {
            if clusters.names.is_empty() {
                clusters.follows_first_release = shared.get(&format!("{domain}board")).1.is_some();
            }
            let place =
                clusters.names.iter().position(|name| name == cluster).unwrap_or_else(|| {
                    clusters.names.push(cluster.clone());
                    clusters.names.len() - 1
                });
            (place, clusters.follows_first_release)
        });
        match registered.unwrap_or_default() {
            (0, has_unindexed_debts) => Self { prefix: domain, has_unindexed_debts },
            (place, _) => {
                Self { prefix: format!("{domain}cluster{place}:"), has_unindexed_debts: false }
            }
        }
    }

    pub fn cell(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }
}
