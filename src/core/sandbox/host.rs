//! Each of a host's duties, in memory.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Downstream, Effect, Response};
use crate::cache::Shared;
use crate::lifecycle::{Body, ContextId, Headers, Host, MetricId, MetricKind, QueueId, StreamId};
use crate::request::body::Summary;
use crate::request::{HeaderMap, Metadata, Property, Source};
use crate::response::LocalReply;
use crate::time::{Now, Span};

#[derive(Clone)]
pub struct SandboxHost<S> {
    shared: S,
    pub(super) state: Rc<RefCell<State>>,
}

pub(super) struct State {
    pub now: Now,
    pub current: ContextId,
    /// Each open request, with its root.
    pub requests: FxHashMap<ContextId, (ContextId, Rc<RefCell<Downstream>>)>,
    pub effects: VecDeque<Effect>,
    random: u64,
    /// For streams, queues and metrics.
    last_id: u32,
}

/// A request whose body, unless it was described with one, is what a body reader has found.
struct WithBody<'a> {
    request: &'a dyn Source,
    read_body: &'a dyn Fn() -> Option<Summary>,
    body: OnceCell<Option<Summary>>,
}

impl State {
    pub fn root_of(&self, context: ContextId) -> ContextId {
        self.requests.get(&context).map_or(context, |(root, _)| *root)
    }

    pub fn downstream(&self, context: ContextId) -> Option<&Rc<RefCell<Downstream>>> {
        self.requests.get(&context).map(|(_, downstream)| downstream)
    }
}

impl<S> SandboxHost<S> {
    pub(super) fn new(shared: S, random: u64, now: Now) -> Self {
        let (current, requests, effects, last_id) = Default::default();
        let state = State { now, current, requests, effects, random, last_id };
        Self { shared, state: Rc::new(state.into()) }
    }

    fn downstream<T: Default>(&self, act: impl FnOnce(&mut Downstream) -> T) -> T {
        let state = self.state.borrow();
        state.downstream(state.current).map(|it| act(&mut it.borrow_mut())).unwrap_or_default()
    }

    fn with_headers<T: Default>(
        &self,
        headers: Headers,
        act: impl FnOnce(&mut HeaderMap) -> T,
    ) -> T {
        self.downstream(|downstream| match headers {
            Headers::Request => act(&mut downstream.request_headers),
            Headers::Response => act(&mut downstream.response.headers),
            Headers::ResponseTrailers => T::default(),
        })
    }

    /// `effect` is given the current context and its root.
    fn cause(&self, effect: impl FnOnce(ContextId, ContextId) -> Effect) {
        let mut state = self.state.borrow_mut();
        let effect = effect(state.current, state.root_of(state.current));
        state.effects.push_back(effect);
    }

    fn new_id(&self) -> u32 {
        let mut state = self.state.borrow_mut();
        state.last_id += 1;
        state.last_id
    }
}

impl<S: Shared> Shared for SandboxHost<S> {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        self.shared.get(cell)
    }

    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool {
        self.shared.swap(cell, bytes, version)
    }
}

impl<S: Shared + Clone> Host for SandboxHost<S> {
    fn now(&self) -> Now {
        self.state.borrow().now
    }

    fn random(&self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut state = self.state.borrow_mut();
        state.random = state.random.wrapping_add(1).wrapping_mul(GOLDEN_RATIO).rotate_left(29);
        state.random
    }

    fn plugin_name(&self) -> Vec<u8> {
        b"weir".to_vec()
    }

    fn proxy_names(&self) -> [String; 2] {
        Default::default()
    }

    fn enter(&self, context: ContextId) -> bool {
        self.state.borrow_mut().current = context;
        true
    }

    fn take_failures(&self) -> u64 {
        0
    }

    fn with_request<T>(
        &self,
        read_body: &dyn Fn() -> Option<Summary>,
        read: impl FnOnce(&dyn Source) -> T,
    ) -> T {
        let request = self.downstream(|it| Some(Rc::clone(&it.request)));
        let request = request.unwrap_or_else(|| Rc::new(HeaderMap::default()));
        read(&WithBody { request: &*request, read_body, body: OnceCell::new() })
    }

    fn headers(&self, headers: Headers) -> HeaderMap {
        self.with_headers(headers, |map| map.clone())
    }

    fn header(&self, headers: Headers, name: &str) -> Option<Vec<u8>> {
        self.with_headers(headers, |map| map.get(name).next().map(<[u8]>::to_vec))
    }

    fn set_header(&self, headers: Headers, name: &str, value: &[u8]) {
        self.with_headers(headers, |map| map.set(name, value));
    }

    fn add_header(&self, headers: Headers, name: &str, value: &[u8]) {
        self.with_headers(headers, |map| map.add(name, value));
    }

    fn remove_header(&self, headers: Headers, name: &str) {
        self.with_headers(headers, |map| map.remove(name));
    }

    fn body(&self, body: Body, range: Range<usize>) -> Vec<u8> {
        self.downstream(|it| {
            let bytes = if body == Body::Request { &it.request_body } else { &it.response.body };
            bytes.get(range).unwrap_or_default().to_vec()
        })
    }

    fn replace_body(&self, body: Body, length: usize, new: &[u8]) {
        self.downstream(|it| {
            let bytes =
                if body == Body::Request { &mut it.request_body } else { &mut it.response.body };
            *bytes = [new, bytes.get(length..).unwrap_or_default()].concat();
        })
    }

    fn request_size(&self) -> Vec<u8> {
        self.downstream(|it| it.request_body.len().to_le_bytes().to_vec())
    }

    fn response_details(&self) -> Vec<u8> {
        self.downstream(|it| it.details.into())
    }

    fn resume(&self) {
        self.cause(|context, _| Effect::Resume(context));
    }

    fn reply(&self, reply: &LocalReply) {
        let mut response = Response { body: reply.body.clone(), ..Response::new(reply.status) };
        reply.headers.iter().for_each(|(name, value)| response.headers.add(name, value.as_bytes()));
        self.downstream(|it| it.response = response);
        self.cause(|context, _| Effect::Reply(context, reply.status));
    }

    fn note(&self, name: &str) -> Option<Vec<u8>> {
        self.downstream(|it| it.note(name).map(<[u8]>::to_vec))
    }

    fn set_note(&self, name: &str, value: &[u8]) {
        self.downstream(|it| it.notes.push((name.to_owned(), value.to_vec())));
    }

    /// In the sandbox, every note outlives a redirect.
    fn keep_through_redirects(&self, _name: &str) {}

    fn set_tick(&self, period: Option<Span>) {
        self.cause(|_, root| Effect::SetTick(root, period));
    }

    fn queue(&self, _name: &str) -> Option<QueueId> {
        Some(self.new_id())
    }

    fn enqueue(&self, queue: QueueId) -> bool {
        self.cause(|_, root| Effect::Wake(root, queue));
        true
    }

    fn dequeue(&self, _queue: QueueId) {}

    fn finish_root(&self) {
        self.cause(|_, root| Effect::FinishRoot(root));
    }

    fn open_stream(&self, _cluster: &str) -> Option<StreamId> {
        Some(self.new_id())
    }

    fn send(&self, stream: StreamId, message: &[u8]) -> bool {
        self.cause(|_, root| Effect::Send(root, stream, message.to_vec()));
        true
    }

    fn cancel_stream(&self, _stream: StreamId) {}

    fn define_metric(&self, _kind: MetricKind, _name: &str) -> MetricId {
        self.new_id()
    }

    /// Only the count of filters is read, and all have one name.
    fn metric(&self, _metric: MetricId) -> u64 {
        1
    }

    fn increment_metric(&self, metric: MetricId, amount: u64) {
        self.cause(|_, _| Effect::Count(metric, amount));
    }

    fn record_metric(&self, _metric: MetricId, _value: u64) {}
}

impl Source for WithBody<'_> {
    fn headers(&self) -> &HeaderMap {
        self.request.headers()
    }

    fn property(&self, property: Property) -> Option<Vec<u8>> {
        self.request.property(property)
    }

    fn metadata(&self, steps: &[&str]) -> Metadata {
        self.request.metadata(steps)
    }

    fn body(&self) -> Option<&Summary> {
        self.request.body().or_else(|| self.body.get_or_init(self.read_body).as_ref())
    }
}

/// A request of which nothing else is known.
impl Source for HeaderMap {
    fn headers(&self) -> &HeaderMap {
        self
    }

    fn property(&self, _property: Property) -> Option<Vec<u8>> {
        None
    }

    fn metadata(&self, _steps: &[&str]) -> Metadata {
        Metadata::default()
    }

    fn body(&self) -> Option<&Summary> {
        None
    }
}
