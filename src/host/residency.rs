//! Lets a replaced policy give up its rules while a long request keeps its root alive.
//!
//! Envoy tells a root nothing until its last request has ended. So a policy that is no longer its
//! domain's newest, and has had no request for a minute, keeps only its text. If it was not replaced
//! after all, its next request reads that again.

use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxBuildHasher;

use super::shared::SharedData;
use crate::cache::Shared;
use crate::policy::{Identity, Policy};
use crate::time::{Monotonic, Span};

const IDLE: Span = Span::seconds(60);

pub(super) struct Residency {
    policy: Rc<Policy>,
    text: Vec<u8>,
    digest: u64,
    cell: String,
    is_whole: bool,
    last_request: Monotonic,
}

impl Residency {
    pub fn new(policy: Rc<Policy>, text: Vec<u8>, now: Monotonic) -> Self {
        let (cell, digest) =
            (Identity::domain_prefix(&policy.domain) + "newest", FxBuildHasher.hash_one(&text));
        SharedData.edit(&cell, |newest: &mut u64| *newest = digest);
        Self { policy, text, digest, cell, is_whole: true, last_request: now }
    }

    /// Also says whether it had to be read again.
    pub fn for_request(&mut self, now: Monotonic) -> (Rc<Policy>, bool) {
        self.last_request = now;
        let reread = (!self.is_whole).then(|| Policy::from_json(&self.text).ok()).flatten();
        let is_reread =
            reread.map(|policy| (self.policy, self.is_whole) = (Rc::new(policy), true)).is_some();
        (Rc::clone(&self.policy), is_reread)
    }

    /// Gives what is left of the policy, if its rules have just been dropped.
    pub fn shed(&mut self, now: Monotonic) -> Option<Rc<Policy>> {
        let is_superseded =
            || SharedData.edit(&self.cell, |newest: &mut u64| *newest) != Some(self.digest);
        (self.is_whole && now - self.last_request >= IDLE && is_superseded()).then(|| {
            log::debug!("weir {:?}: a replaced policy drops its rules", self.policy.domain);
            (self.policy, self.is_whole) = (Rc::new(self.policy.without_rules()), false);
            Rc::clone(&self.policy)
        })
    }
}
