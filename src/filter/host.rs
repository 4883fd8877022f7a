//! Each of a host's duties, as calls of the SDK.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::Duration;

use prost::Message;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType, MetricType};
use weir_core::cache::Shared;
use weir_core::lifecycle::{
    Body, ContextId, Headers, Host, MetricId, MetricKind, QueueId, StreamId,
};
use weir_core::request::body::Summary;
use weir_core::request::{HeaderMap, Source};
use weir_core::response::LocalReply;
use weir_core::time::{Now, Span};

use crate::request::CurrentRequest;
use crate::{abi, clock};

#[derive(Clone)]
pub struct Envoy;

/// `envoy.source.extensions.common.wasm.DeclarePropertyArguments`.
#[derive(Message)]
struct Declaration {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "5")]
    life_span: i32,
}

/// `envoy.config.core.v3.GrpcService`.
#[derive(Message)]
struct GrpcService {
    #[prost(message, optional, tag = "1")]
    envoy_grpc: Option<EnvoyGrpc>,
}

#[derive(Message)]
struct EnvoyGrpc {
    #[prost(string, tag = "1")]
    cluster_name: String,
}

thread_local! {
    /// The calls that have failed on this thread: in all, and since the metric was last updated.
    static FAILURES: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// Counts a call that should not have failed. `attempt` completes "Envoy could not ..." in the log.
fn check<T, E>(result: Result<T, E>, attempt: &str) -> Option<T> {
    result.inspect_err(|_| report_failure(attempt)).ok()
}

/// Warnings thin out, so that a fault on every request cannot fill the log.
#[cold]
fn report_failure(attempt: &str) {
    FAILURES.with(|failures| failures.update(|(all, recent)| (all + 1, recent + 1)));
    let (count, _) = FAILURES.get();
    let level = if count.is_power_of_two() { log::Level::Warn } else { log::Level::Debug };
    log::log!(level, "weir: Envoy could not {attempt} (host error {count} on this thread)");
}

pub fn property(path: &[&str]) -> Option<Vec<u8>> {
    check(hostcalls::get_property(path.to_vec()), "read a property")?
}

fn map(headers: Headers) -> MapType {
    match headers {
        Headers::Request => MapType::HttpRequestHeaders,
        Headers::Response => MapType::HttpResponseHeaders,
        Headers::ResponseTrailers => MapType::HttpResponseTrailers,
    }
}

fn buffer(body: Body) -> BufferType {
    match body {
        Body::Request => BufferType::HttpRequestBody,
        Body::Response => BufferType::HttpResponseBody,
    }
}

impl Shared for Envoy {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        let stored = check(hostcalls::get_shared_data(cell), "read shared data");
        let (bytes, version) = stored.unwrap_or_default();
        (bytes.unwrap_or_default(), version)
    }

    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool {
        // Any version but 0 passes on a missing cell, and fails on one that another worker has just created.
        hostcalls::set_shared_data(cell, Some(bytes), version.or(Some(u32::MAX))).is_ok()
    }

    fn put(&self, cell: &str, bytes: &[u8]) {
        check(hostcalls::set_shared_data(cell, Some(bytes), None), "write shared data");
    }
}

impl Host for Envoy {
    fn now(&self) -> Now {
        clock::now()
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(0)
    }

    fn plugin_name(&self) -> Vec<u8> {
        property(&["plugin_name"]).unwrap_or_default()
    }

    fn proxy_names(&self) -> [String; 2] {
        let node = property(&["xds", "node", "id"]).unwrap_or_default();
        [String::from_utf8_lossy(&node).into_owned(), std::env::var("HOSTNAME").unwrap_or_default()]
    }

    fn enter(&self, context: ContextId) -> bool {
        check(hostcalls::set_effective_context(context), "find a context").is_some()
    }

    fn take_failures(&self) -> u64 {
        FAILURES.replace((FAILURES.get().0, 0)).1
    }

    fn with_request<T>(
        &self,
        body: &dyn Fn() -> Option<Summary>,
        read: impl FnOnce(&dyn Source) -> T,
    ) -> T {
        read(&CurrentRequest::new(body))
    }

    fn headers(&self, headers: Headers) -> HeaderMap {
        check(abi::headers(map(headers)).ok_or(()), "read headers").unwrap_or_default()
    }

    fn header(&self, headers: Headers, name: &str) -> Option<Vec<u8>> {
        check(hostcalls::get_map_value_bytes(map(headers), name), "read a header")?
    }

    fn set_header(&self, headers: Headers, name: &str, value: &[u8]) {
        check(hostcalls::set_map_value_bytes(map(headers), name, Some(value)), "set a header");
    }

    fn add_header(&self, headers: Headers, name: &str, value: &[u8]) {
        check(hostcalls::add_map_value_bytes(map(headers), name, value), "add a header");
    }

    fn remove_header(&self, headers: Headers, name: &str) {
        check(hostcalls::remove_map_value(map(headers), name), "remove a header");
    }

    fn body(&self, body: Body, range: Range<usize>) -> Vec<u8> {
        let bytes =
            check(hostcalls::get_buffer(buffer(body), range.start, range.len()), "read a body");
        bytes.flatten().unwrap_or_default()
    }

    fn replace_body(&self, body: Body, length: usize, bytes: &[u8]) {
        check(hostcalls::set_buffer(buffer(body), 0, length, bytes), "change a body");
    }

    fn request_size(&self) -> Vec<u8> {
        property(&["request", "total_size"]).unwrap_or_default()
    }

    fn response_details(&self) -> Vec<u8> {
        property(&["response", "code_details"]).unwrap_or_default()
    }

    fn resume(&self) {
        check(hostcalls::resume_http_request(), "resume a request");
    }

    fn reply(&self, reply: &LocalReply) {
        if !abi::reply(reply) {
            report_failure("send a reply");
        }
    }

    fn note(&self, name: &str) -> Option<Vec<u8>> {
        property(&[name])
    }

    fn set_note(&self, name: &str, value: &[u8]) {
        check(hostcalls::set_property(vec![name], Some(value)), "set filter state");
    }

    fn keep_through_redirects(&self, name: &str) {
        const DOWNSTREAM_REQUEST: i32 = 1;
        let declaration = Declaration { name: name.to_owned(), life_span: DOWNSTREAM_REQUEST };
        let arguments = declaration.encode_to_vec();
        let declared = hostcalls::call_foreign_function("declare_property", Some(&arguments));
        check(declared, "declare filter state");
    }

    fn set_tick(&self, period: Option<Span>) {
        let period = Duration::from_micros(period.unwrap_or_default().0 as u64);
        check(hostcalls::set_tick_period(period), "set the timer");
    }

    fn queue(&self, name: &str) -> Option<QueueId> {
        check(hostcalls::register_shared_queue(name), "register a queue")
    }

    fn enqueue(&self, queue: QueueId) -> bool {
        check(hostcalls::enqueue_shared_queue(queue, Some(&[])), "wake the root").is_some()
    }

    fn dequeue(&self, queue: QueueId) {
        check(hostcalls::dequeue_shared_queue(queue), "empty the queue");
    }

    fn finish_root(&self) {
        check(hostcalls::done(), "delete a replaced policy");
    }

    /// Envoy first tries a cluster's name as a serialized `GrpcService`, and aborts on one that happens
    /// to parse, such as `hi`. A real one is safe. The engine reports a failure, as a fault of the bridge.
    fn open_stream(&self, cluster: &str) -> Option<StreamId> {
        let envoy_grpc = Some(EnvoyGrpc { cluster_name: cluster.to_owned() });
        let service = GrpcService { envoy_grpc }.encode_to_vec();
        // SAFETY: the lengths in the message of a long name are not UTF-8, but the SDK takes only the
        // string's address and size.
        let service = unsafe { str::from_utf8_unchecked(&service) };
        hostcalls::open_grpc_stream(service, "weir.Bridge", "Call", Vec::new()).ok()
    }

    fn send(&self, stream: StreamId, message: &[u8]) -> bool {
        hostcalls::send_grpc_stream_message(stream, Some(message), false).is_ok()
    }

    /// Envoy may have forgotten the stream already, which is no failure.
    fn cancel_stream(&self, stream: StreamId) {
        _ = hostcalls::cancel_grpc_stream(stream);
    }

    fn define_metric(&self, kind: MetricKind, name: &str) -> MetricId {
        let kind = match kind {
            MetricKind::Counter => MetricType::Counter,
            MetricKind::Gauge => MetricType::Gauge,
            MetricKind::Histogram => MetricType::Histogram,
        };
        check(hostcalls::define_metric(kind, name), "define a metric").unwrap_or_default()
    }

    fn metric(&self, metric: MetricId) -> u64 {
        check(hostcalls::get_metric(metric), "read a metric").unwrap_or_default()
    }

    fn increment_metric(&self, metric: MetricId, amount: u64) {
        check(hostcalls::increment_metric(metric, amount as i64), "record a metric");
    }

    fn record_metric(&self, metric: MetricId, value: u64) {
        check(hostcalls::record_metric(metric, value), "record a metric");
    }
}
