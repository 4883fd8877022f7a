//! A request's way through the module, over a [`Host`].
//!
//! [`Vm`] is the module on one thread. It hands each of the host's callbacks to the root that it is
//! for: a limiter, which decides requests, or a body reader, which runs before one.

mod body_reader;
mod charges;
mod exchange;
mod host;
mod limiter;
mod metrics;
mod notes;
mod other_filters;
mod streams;
#[cfg(test)]
mod tests;
mod unloading;
mod usage_requests;
mod waker;
mod warnings;

pub use host::{
    Body, ContextId, Flow, Headers, Host, HttpId, MetricId, MetricKind, QueueId, StreamId,
};
pub use limiter::Limiter;

use std::rc::Rc;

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
    roots: Vec<(ContextId, Root<H>)>,
    /// No request comes to the main thread's VM, nor to the one on which Envoy tries a configuration.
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
        let (roots, metric_ids, spare_queues) = Default::default();
        Self { host, roots, serves_requests: false, metric_ids, spare_queues }
    }

    /// Envoy tries a new configuration on a throwaway VM, and keeps the old one if this fails.
    pub fn on_configure(&mut self, root: ContextId, configuration: Vec<u8>) -> bool {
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

    pub fn on_request_headers(&mut self, HttpId { root, context }: HttpId, is_last: bool) -> Flow {
        self.serves_requests = true;
        match self.root(root) {
            Some(Root::Limiter(limiter)) => limiter.on_request_headers(context, is_last),
            Some(Root::BodyReaders(readers)) => readers.on_headers(context, is_last),
            None => Flow::Continue,
        }
    }

    /// `size` is all that Envoy holds of the body so far.
    pub fn on_request_body(&mut self, id: HttpId, size: usize, is_last: bool) -> Flow {
        match self.root(id.root) {
            Some(Root::BodyReaders(readers)) => readers.on_body(id.context, size, is_last),
            _ => Flow::Continue,
        }
    }

    pub fn on_request_trailers(&mut self, id: HttpId) {
        if let Some(Root::BodyReaders(readers)) = self.root(id.root) {
            readers.on_trailers(id.context);
        }
    }

    pub fn on_response_headers(&mut self, id: HttpId, is_last: bool) {
        match self.root(id.root) {
            Some(Root::Limiter(limiter)) => limiter.on_response_headers(id.context, is_last),
            Some(Root::BodyReaders(readers)) => readers.on_response_headers(id.context),
            None => {}
        }
    }

    pub fn on_response_body(&mut self, id: HttpId, size: usize, is_last: bool) {
        match self.root(id.root) {
            Some(Root::Limiter(limiter)) => limiter.on_response_body(id.context, size, is_last),
            Some(Root::BodyReaders(readers)) => readers.on_response_body(id.context, size, is_last),
            None => {}
        }
    }

    pub fn on_response_trailers(&mut self, id: HttpId) {
        if let Some(limiter) = self.limiter(id.root) {
            limiter.on_response_trailers(id.context);
        }
    }

    /// Envoy calls this however the request has ended.
    pub fn on_request_done(&mut self, id: HttpId) {
        match self.root(id.root) {
            Some(Root::Limiter(limiter)) => limiter.on_request_done(id.context),
            Some(Root::BodyReaders(readers)) => readers.on_done(id.context),
            None => {}
        }
    }

    /// The root has been replaced and has no requests left, or Envoy is stopping. Returns whether the
    /// root can be deleted now.
    pub fn on_root_done(&mut self, root: ContextId) -> bool {
        let is_finished = self.limiter(root).is_none_or(Limiter::retire);
        if is_finished {
            self.delete_root(root);
        }
        is_finished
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

    pub fn limiter(&mut self, root: ContextId) -> Option<&mut Limiter<H>> {
        self.root(root)?.limiter()
    }

    fn root(&mut self, id: ContextId) -> Option<&mut Root<H>> {
        self.roots.iter_mut().find(|(other, _)| *other == id).map(|(_, root)| root)
    }

    /// Envoy may configure a root twice.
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
