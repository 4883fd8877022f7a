//! The module on a host in memory, in virtual time. `weir test`, `weir replay` and the simulation run
//! the same lifecycle here that Envoy runs.
//!
//! Whoever drives a [`Sandbox`] plays the clients, the upstream and Redis: it calls the module, and
//! then carries out the [`Effect`]s.

mod host;
mod memory;

pub use host::SandboxHost;
pub use memory::Memory;

use std::cell::RefCell;
use std::rc::Rc;

use crate::cache::Shared;
use crate::lifecycle::{ContextId, Flow, HttpId, Limiter, MetricId, QueueId, StreamId, Vm};
use crate::policy::Policy;
use crate::request::{HeaderMap, Source};
use crate::time::{Now, Span};

/// One worker.
pub struct Sandbox<S = Memory> {
    vm: Vm<SandboxHost<S>>,
    host: SandboxHost<S>,
    last_context: ContextId,
}

/// A client's request, which every filter and every run of the chain sees.
pub struct Downstream {
    pub request: Rc<dyn Source>,
    pub request_body: Vec<u8>,
    /// The headers that filters have set.
    pub request_headers: HeaderMap,
    pub response: Response,
    pub details: &'static str,
    pub notes: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Default)]
pub struct Response {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// What the module has asked of its host.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Resume(ContextId),
    Reply(ContextId, u32),
    SetTick(ContextId, Option<Span>),
    Wake(ContextId, QueueId),
    Send(ContextId, StreamId, Vec<u8>),
    Count(MetricId, u64),
    FinishRoot(ContextId),
}

impl Downstream {
    pub fn new(request: Rc<dyn Source>) -> Rc<RefCell<Self>> {
        let (request_body, request_headers, response, details, notes) = Default::default();
        Rc::new(RefCell::new(Self {
            request,
            request_body,
            request_headers,
            response,
            details,
            notes,
        }))
    }

    pub fn note(&self, name: &str) -> Option<&[u8]> {
        self.notes.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_slice())
    }
}

impl Response {
    pub fn new(status: u32) -> Self {
        let mut response = Self::default();
        response.headers.add(":status", itoa::Buffer::new().format(status).as_bytes());
        response
    }
}

impl<S: Shared + Clone> Sandbox<S> {
    /// `seed` stands for chance.
    pub fn new(shared: S, seed: u64, now: Now) -> Self {
        let host = SandboxHost::new(shared, seed, now);
        Self { vm: Vm::new(host.clone()), host, last_context: 0 }
    }

    pub fn set_time(&self, now: Now) {
        self.host.state.borrow_mut().now = now;
    }

    pub fn next_effect(&self) -> Option<Effect> {
        self.host.state.borrow_mut().effects.pop_front()
    }

    /// Runs a callback of that context.
    pub fn call<T>(
        &mut self,
        context: ContextId,
        callback: impl FnOnce(&mut Vm<SandboxHost<S>>, HttpId) -> T,
    ) -> T {
        self.host.state.borrow_mut().current = context;
        let root = self.host.state.borrow().root_of(context);
        callback(&mut self.vm, HttpId { root, context })
    }

    /// The same, for the limiter that the context is or belongs to.
    pub fn with_limiter<T>(
        &mut self,
        context: ContextId,
        callback: impl FnOnce(&mut Limiter<SandboxHost<S>>) -> T,
    ) -> Option<T> {
        self.call(context, |vm, id| vm.limiter(id.root).map(callback))
    }

    /// Gives the new root, if the module accepts its configuration.
    pub fn configure(&mut self, configuration: &str) -> Option<ContextId> {
        let root = self.new_context();
        self.call(root, |vm, _| vm.on_configure(root, configuration.into())).then_some(root)
    }

    /// For a policy that has been read already, from `text`.
    pub fn start(&mut self, policy: &Rc<Policy>, text: &str) -> ContextId {
        let root = self.new_context();
        self.call(root, |vm, _| vm.start_limiter(root, Rc::clone(policy), text.into()));
        root
    }

    /// Puts a root's filter in a request's way. Nothing of the request has reached it yet.
    pub fn create(&mut self, root: ContextId, downstream: &Rc<RefCell<Downstream>>) -> ContextId {
        let context = self.new_context();
        self.host.state.borrow_mut().requests.insert(context, (root, Rc::clone(downstream)));
        context
    }

    /// For a request with no body.
    pub fn request(&mut self, context: ContextId) -> Flow {
        self.call(context, |vm, id| vm.on_request_headers(id, true))
    }

    /// Shows the filter the whole of its request's response.
    pub fn respond(&mut self, context: ContextId) {
        let size = self
            .host
            .state
            .borrow()
            .downstream(context)
            .map_or(0, |it| it.borrow().response.body.len());
        self.call(context, |vm, id| {
            vm.on_response_headers(id, size == 0);
            if size > 0 {
                vm.on_response_body(id, size, true);
            }
        });
    }

    /// Ends a request, or retires a root. Returns whether the context is gone.
    pub fn finish(&mut self, context: ContextId) -> bool {
        if self.host.state.borrow().downstream(context).is_none() {
            return self.call(context, |vm, _| vm.on_root_done(context));
        }
        self.call(context, Vm::on_request_done);
        self.host.state.borrow_mut().requests.remove(&context);
        true
    }

    pub fn tick(&mut self, root: ContextId) {
        self.call(root, |vm, _| vm.on_tick(root));
    }

    fn new_context(&mut self) -> ContextId {
        // Envoy's begin at 1, and roots come first, so theirs are not used again.
        self.last_context = self.last_context.checked_add(1).unwrap_or(u16::MAX.into());
        self.last_context
    }
}
