//! The names of a policy's cells in shared data.

use super::Shared;
use crate::policy::{Identity, Policy, Store};
use crate::stored::cells::{self, Places};

/// What one domain keeps about one place to count in. With a version, since shared data outlives
/// policies and modules, and is common to plugins.
#[derive(Clone)]
pub struct Namespace {
    prefix: String,
}

impl Namespace {
    pub fn of(policy: &Policy, shared: &impl Shared) -> Self {
        let usual = Self::register(policy, policy.redis.address(), shared);
        // A copy of Redis's counter must not overwrite one that is counted here, so whichever of the
        // two stores comes second moves out.
        let is_local = policy.store == Store::Local;
        let first = shared.edit(&usual.cell(cells::FIRST_STORE), |first: &mut Option<bool>| {
            *first.get_or_insert(is_local)
        });
        match first == Some(is_local) {
            true => usual,
            false => Self::register(policy, policy.redis.address() + "\nsecond store", shared),
        }
    }

    /// The first place gets the domain's plain names.
    fn register(policy: &Policy, name: String, shared: &impl Shared) -> Self {
        let domain = Identity::domain_prefix(&policy.domain);
        let number =
            shared.edit(&format!("{domain}{}", cells::PLACES), |Places { names, .. }| {
                names.iter().position(|known| *known == name).unwrap_or_else(|| {
                    names.push(name.clone());
                    names.len() - 1
                })
            });
        match number.unwrap_or(0) {
            0 => Self { prefix: domain },
            number => Self { prefix: format!("{domain}cluster{number}:") },
        }
    }

    pub fn cell(&self, name: &str) -> String {
        let mut cell = String::with_capacity(self.prefix.len() + name.len());
        cell.push_str(&self.prefix);
        cell.push_str(name);
        cell
    }
}
