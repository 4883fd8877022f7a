//! What a proxy offers the module. Envoy is one host, and the sandbox another.

use std::ops::Range;

use crate::cache::Shared;
use crate::request::body::Summary;
use crate::request::{HeaderMap, Source};
use crate::response::LocalReply;
use crate::time::{Now, Span};

/// Names a configuration of the module, which is a root, or one run of a request through one filter.
pub type ContextId = u32;
pub type StreamId = u32;
pub type QueueId = u32;
pub type MetricId = u32;

/// A request's context, and the root whose filter it is in.
#[derive(Clone, Copy)]
pub struct HttpId {
    pub root: ContextId,
    pub context: ContextId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Headers {
    Request,
    Response,
    ResponseTrailers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Request,
    Response,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

/// What becomes of a request when a callback returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Pause,
}

/// A call acts on the context whose callback is running, unless [`Host::enter`] has named another.
/// A host counts the calls that fail, so their callers need not.
pub trait Host: Shared + Clone {
    fn now(&self) -> Now;
    fn random(&self) -> u64;
    /// The name of the filter that is being configured.
    fn plugin_name(&self) -> Vec<u8>;
    /// Envoy's node ID, and the machine's name. Either may be empty.
    fn proxy_names(&self) -> [String; 2];
    fn enter(&self, context: ContextId) -> bool;
    /// How many calls have failed since this was last asked.
    fn take_failures(&self) -> u64;

    /// `body` gives what the body reader has found, when a rule first asks.
    fn with_request<T>(
        &self,
        body: &dyn Fn() -> Option<Summary>,
        read: impl FnOnce(&dyn Source) -> T,
    ) -> T;
    fn headers(&self, headers: Headers) -> HeaderMap;
    /// The first of that name.
    fn header(&self, headers: Headers, name: &str) -> Option<Vec<u8>>;
    fn set_header(&self, headers: Headers, name: &str, value: &[u8]);
    fn add_header(&self, headers: Headers, name: &str, value: &[u8]);
    fn remove_header(&self, headers: Headers, name: &str);
    fn body(&self, body: Body, range: Range<usize>) -> Vec<u8>;
    /// Puts `bytes` in place of the first `length` of the body. Envoy allows no other edit.
    fn replace_body(&self, body: Body, length: usize, bytes: &[u8]);
    /// Changes whenever more of the request arrives.
    fn request_size(&self) -> Vec<u8>;
    /// Why the filter chain ended as it did, as in `%RESPONSE_CODE_DETAILS%`.
    fn response_details(&self) -> Vec<u8>;
    fn resume(&self);
    fn reply(&self, reply: &LocalReply);

    /// Notes are kept with a request, for its access log and for other filters. No client can write one.
    fn note(&self, name: &str) -> Option<Vec<u8>>;
    fn set_note(&self, name: &str, value: &[u8]);
    /// Makes a note outlive the filter chain, which an internal redirect runs again.
    fn keep_through_redirects(&self, name: &str);

    /// The root's timer repeats until it is set again.
    fn set_tick(&self, period: Option<Span>);
    /// A queue belongs to the root that last asked for its name.
    fn queue(&self, name: &str) -> Option<QueueId>;
    /// Its root is called back at the end of this turn of the event loop.
    fn enqueue(&self, queue: QueueId) -> bool;
    fn dequeue(&self, queue: QueueId);
    /// Lets the root be deleted, after it has asked to stay.
    fn finish_root(&self);

    fn open_stream(&self, cluster: &str) -> Option<StreamId>;
    fn send(&self, stream: StreamId, message: &[u8]) -> bool;
    fn cancel_stream(&self, stream: StreamId);

    fn define_metric(&self, kind: MetricKind, name: &str) -> MetricId;
    fn metric(&self, metric: MetricId) -> u64;
    fn increment_metric(&self, metric: MetricId, amount: u64);
    fn record_metric(&self, metric: MetricId, value: u64);
}

/// The most of a body that is copied into the module at once.
const BODY_PIECE_BYTES: usize = 64 * 1_024;

pub(super) fn body_pieces(
    host: &impl Host,
    body: Body,
    Range { start, end }: Range<usize>,
) -> impl Iterator<Item = Vec<u8>> {
    let starts = (start..end).step_by(BODY_PIECE_BYTES);
    starts.map(move |start| host.body(body, start..end.min(start + BODY_PIECE_BYTES)))
}
