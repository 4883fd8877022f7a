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

/// Envoy watches a file only if it has a node ID, so a bootstrap that lacks one is given this.
pub const UNNAMED_NODE: &str = "unnamed";

/// Envoy runs each reply or resumption inside the one before, and some 300 overflow V8's stack.
const RELEASES_PER_CALLBACK: usize = 32;

pub struct Vm<H> {
    host: H,
    roots: FxHashMap<ContextId, Root<H>>,
    /// The root of each request.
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
                self.roots.insert(root, Root::BodyReaders(Box::new(readers)));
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
        self.roots.insert(root, Root::Limiter(Box::new(limiter)));
        self.introduce_siblings();
    }

    pub fn on_request_created(&mut self, request: ContextId, root: ContextId) {
        self.serves_requests = true;
        self.parents.insert(request, root);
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
        let root = self.parents.remove(&context);
        match (self.roots.get_mut(&root.unwrap_or(context)), root) {
            (Some(Root::Limiter(limiter)), Some(_)) => limiter.on_request_done(context),
            (Some(Root::BodyReaders(readers)), Some(_)) => readers.on_done(context),
            (Some(Root::Limiter(limiter)), None) => {
                if !limiter.retire() {
                    return false;
                }
                self.delete_root(context);
            }
            _ => self.delete_root(context),
        }
        true
    }

    pub fn on_tick(&mut self, root: ContextId) {
        match self.roots.get_mut(&root) {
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
        match self.roots.get_mut(&root)? {
            Root::Limiter(limiter) => Some(limiter),
            Root::BodyReaders(_) => None,
        }
    }

    pub fn limiter_of(&mut self, request: ContextId) -> Option<&mut Limiter<H>> {
        self.limiter(*self.parents.get(&request)?)
    }

    fn root_of(&mut self, request: ContextId) -> Option<&mut Root<H>> {
        self.roots.get_mut(self.parents.get(&request)?)
    }

    fn delete_root(&mut self, root: ContextId) {
        if let Some(Root::Limiter(limiter)) = self.roots.remove(&root) {
            self.spare_queues.push(limiter.shut_down());
            self.introduce_siblings();
        }
    }

    fn introduce_siblings(&mut self) {
        let mut by_domain: FxHashMap<String, Vec<&mut Limiter<H>>> = FxHashMap::default();
        for root in self.roots.values_mut() {
            if let Root::Limiter(limiter) = root {
                by_domain.entry(limiter.domain().to_owned()).or_default().push(limiter);
            }
        }
        for limiters in by_domain.into_values() {
            let has_sibling = limiters.len() > 1;
            limiters.into_iter().for_each(|limiter| limiter.set_has_sibling(has_sibling));
        }
    }
}
