//! Lets a replaced policy give up its rules while a long request keeps its root alive.
//!
//! Envoy tells a root nothing until its last request has ended. So a policy that is no longer its
//! domain's newest, and has had nothing to do for a minute, keeps only its text. It may be another
//! listener's and not replaced at all, so it reads that again as soon as it needs its rules.

use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxBuildHasher;

use crate::cache::Shared;
use crate::policy::{Identity, Policy};
use crate::stored::cells;
use crate::time::{Monotonic, Span};

const IDLE: Span = Span::seconds(60);

pub(super) struct Unloader {
    text: Vec<u8>,
    digest: u64,
    cell: String,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Whole { needed_at: Monotonic },
    Unloaded,
}

impl Unloader {
    pub fn new(shared: &impl Shared, policy: &Policy, text: Vec<u8>, now: Monotonic) -> Self {
        let cell = Identity::domain_prefix(&policy.domain) + cells::NEWEST;
        let digest = FxBuildHasher.hash_one(&text);
        if shared.edit(&cell, |newest: &mut u64| std::mem::replace(newest, digest)) != Some(digest)
        {
            let version = env!("CARGO_PKG_VERSION");
            log::info!(
                "weir {:?}: Weir {version} has loaded policy {}",
                policy.domain,
                policy.digest
            );
        }
        Self { text, digest, cell, state: State::Whole { needed_at: now } }
    }

    /// Gives the whole policy, if it had to be read again.
    pub fn need(&mut self, now: Monotonic) -> Option<Rc<Policy>> {
        match std::mem::replace(&mut self.state, State::Whole { needed_at: now }) {
            State::Whole { .. } => None,
            State::Unloaded => Policy::from_json(&self.text).ok().map(Rc::new),
        }
    }

    /// Gives what is left of the policy, if it is time to drop its rules.
    pub fn unload(
        &mut self,
        shared: &impl Shared,
        policy: &Policy,
        now: Monotonic,
    ) -> Option<Rc<Policy>> {
        let is_idle = matches!(self.state, State::Whole { needed_at } if now - needed_at >= IDLE);
        let is_newest = || shared.edit(&self.cell, |newest: &mut u64| *newest) == Some(self.digest);
        (is_idle && !is_newest()).then(|| {
            log::debug!("weir {:?}: a replaced policy drops its rules", policy.domain);
            self.state = State::Unloaded;
            Rc::new(policy.without_rules())
        })
    }
}
