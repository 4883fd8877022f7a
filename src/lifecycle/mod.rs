//! A request's way through the module, over a [`Host`].
//!
//! [`Vm`] is the module on one thread. It hands each of the host's callbacks to the root that it is
//! for: a limiter, which decides requests, or a body reader, which runs before one.

mod body_reader;
mod charges;
mod company;
mod exchange;
mod host;
mod limiter;
mod metrics;
mod notes;
mod remarks;
mod residency;
mod stream;
#[cfg(test)]
mod tests;
mod waker;

pub use host::{Body, ContextId, Flow, Headers, Host, MetricId, MetricKind, QueueId, StreamId};
pub use limiter::Limiter;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::body_reader::BodyReaders;
use self::metrics::MetricIds;
use crate::policy::Policy;
use crate::request::body::role;
use crate::sort;

/// Envoy watches a file only if it has a node ID, so a bootstrap that lacks one is given this.
pub const UNNAMED_NODE: &str = "unnamed";

/// Envoy runs each reply or resumption inside the one before, and some 300 overflow V8's stack.
const RELEASES_PER_CALLBACK: usize = 32;

pub struct Vm<H> {
    host: H,
    /// Oldest first.
    roots: Vec<(ContextId, Root<H>)>,
    /// The root of each request, unless that is the oldest. Most of the time there is no other.
    parents: FxHashMap<ContextId, ContextId>,
    /// The main thread's VM never does, nor the one on which a configuration is tried.
    serves_requests: bool,
    /// Envoy never frees a metric or a queue, so a new policy takes over those of earlier ones.
    metric_ids: MetricIds,
    spare_queues: Vec<String>,
}

enum Root<H> {
    Limiter(Box<Limiter<H>>),
    BodyReaders(Box<BodyReaders<H>>),
}

impl<H: Host> Vm<H> {
    pub fn new(host: H) -> Self {
        let (roots, parents, metric_ids, spare_queues) = Default::default();
        Self { host, roots, parents, serves_requests: false, metric_ids, spare_queues }
    }

    /// Envoy tries a new configuration on a throwaway VM, and keeps the old one if this fails.
    pub fn on_configure(&mut self, root: ContextId, configuration: Vec<u8>) -> bool {
        if configuration == b"bridge" {
            log::error!(
                "weir: the bridge is a module of its own; print the configuration again with `weir envoy` or `weir istio`"
            );
            return false;
        }
        let reader = role::parse(&configuration);
        match (Policy::from_json(reader.map_or(&configuration, |(text, _)| text)), reader) {
            (Ok(policy), Some((_, is_early))) => {
                let readers = BodyReaders::new(self.host.clone(), root, policy, is_early);
                self.add_root(root, Root::BodyReaders(Box::new(readers)));
            }
            (Ok(policy), None) => self.start_limiter(root, Rc::new(policy), configuration),
            (Err(faults), _) => {
                faults.iter().for_each(|fault| log::error!("weir: invalid policy: {fault}"));
                return false;
            }
        }
        true
    }

    /// `text` is what the policy was read from.
    pub fn start_limiter(&mut self, root: ContextId, policy: Rc<Policy>, text: Vec<u8>) {
        let queue = self.spare_queues.pop();
        let queue = queue.unwrap_or_else(|| format!("weir:{:x}", self.host.random()));
        let mut limiter =
            Limiter::new(self.host.clone(), root, policy, text, queue, &mut self.metric_ids);
        if self.serves_requests {
            limiter.carry_on();
        }
        self.add_root(root, Root::Limiter(Box::new(limiter)));
        self.introduce_siblings();
    }

    pub fn on_request_created(&mut self, request: ContextId, root: ContextId) {
        self.serves_requests = true;
        if self.roots.first().is_none_or(|(oldest, _)| *oldest != root) {
            self.parents.insert(request, root);
        }
    }

    pub fn on_request_headers(&mut self, request: ContextId, is_last: bool) -> Flow {
        match self.root_of(request) {
            Some(Root::Limiter(limiter)) => limiter.on_request_headers(request, is_last),
            Some(Root::BodyReaders(readers)) => readers.on_headers(request, is_last),
            None => Flow::Continue,
        }
    }

    /// `size` is all that Envoy holds of it.
    pub fn on_request_body(&mut self, request: ContextId, size: usize, is_last: bool) -> Flow {
        match self.root_of(request) {
            Some(Root::BodyReaders(readers)) => readers.on_body(request, size, is_last),
            _ => Flow::Continue,
        }
    }

    pub fn on_request_trailers(&mut self, request: ContextId) {
        if let Some(Root::BodyReaders(readers)) = self.root_of(request) {
            readers.on_trailers(request);
        }
    }

    pub fn on_response_headers(&mut self, request: ContextId, is_last: bool) {
        if let Some(limiter) = self.limiter_of(request) {
            limiter.on_response_headers(request, is_last);
        }
    }

    pub fn on_response_body(&mut self, request: ContextId, size: usize, is_last: bool) {
        if let Some(limiter) = self.limiter_of(request) {
            limiter.on_response_body(request, size, is_last);
        }
    }

    pub fn on_response_trailers(&mut self, request: ContextId) {
        if let Some(limiter) = self.limiter_of(request) {
            limiter.on_response_trailers(request);
        }
    }

    /// For a request, however it ended, or for a replaced root that has none left. Returns whether the
    /// context can be deleted now.
    pub fn on_done(&mut self, context: ContextId) -> bool {
        if let Some(root) = self.root(context) {
            let is_finished =
                if let Root::Limiter(limiter) = root { limiter.retire() } else { true };
            if is_finished {
                self.delete_root(context);
            }
            return is_finished;
        }
        match self.root_of(context) {
            Some(Root::Limiter(limiter)) => limiter.on_request_done(context),
            Some(Root::BodyReaders(readers)) => readers.on_done(context),
            None => {}
        }
        if !self.parents.is_empty() {
            self.parents.remove(&context);
        }
        true
    }

    pub fn on_tick(&mut self, root: ContextId) {
        match self.root(root) {
            Some(Root::Limiter(limiter)) => {
                limiter.on_tick();
                if limiter.has_retired() {
                    self.delete_root(root);
                    self.host.finish_root();
                }
            }
            Some(Root::BodyReaders(readers)) => readers.on_tick(),
            None => {}
        }
    }

    /// For the callbacks of its queue and its stream.
    pub fn limiter(&mut self, root: ContextId) -> Option<&mut Limiter<H>> {
        self.root(root)?.limiter()
    }

    fn limiter_of(&mut self, request: ContextId) -> Option<&mut Limiter<H>> {
        self.root_of(request)?.limiter()
    }

    fn root(&mut self, id: ContextId) -> Option<&mut Root<H>> {
        self.roots.iter_mut().find(|(other, _)| *other == id).map(|(_, root)| root)
    }

    fn root_of(&mut self, request: ContextId) -> Option<&mut Root<H>> {
        match self.parents.get(&request) {
            Some(&parent) => self.root(parent),
            None => self.roots.first_mut().map(|(_, root)| root),
        }
    }

    /// Envoy may configure one twice.
    fn add_root(&mut self, id: ContextId, root: Root<H>) {
        match self.root(id) {
            Some(known) => *known = root,
            None => self.roots.push((id, root)),
        }
    }

    fn delete_root(&mut self, root: ContextId) {
        let place = self.roots.iter().position(|(other, _)| *other == root);
        if let Some((_, Root::Limiter(limiter))) = place.map(|place| self.roots.remove(place)) {
            self.spare_queues.push(limiter.shut_down());
            self.introduce_siblings();
        }
    }

    fn introduce_siblings(&mut self) {
        let mut limiters: Vec<&mut Limiter<H>> =
            self.roots.iter_mut().filter_map(|(_, root)| root.limiter()).collect();
        sort::by(&mut limiters, |first, second| first.domain().cmp(second.domain()));
        for siblings in limiters.chunk_by_mut(|first, second| first.domain() == second.domain()) {
            let has_sibling = siblings.len() > 1;
            siblings.iter_mut().for_each(|limiter| limiter.set_has_sibling(has_sibling));
        }
    }
}

impl<H> Root<H> {
    fn limiter(&mut self) -> Option<&mut Limiter<H>> {
        if let Self::Limiter(limiter) = self { Some(limiter) } else { None }
    }
}
