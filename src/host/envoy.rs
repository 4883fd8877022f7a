//! Each of a host's duties as calls of the ABI.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use prost::Message;

use super::abi::*;
use super::clock;
use super::request::CurrentRequest;
use crate::cache::Shared;
use crate::lifecycle::{Body, ContextId, Headers, Host, MetricId, MetricKind, QueueId, StreamId};
use crate::request::body::Summary;
use crate::request::{HeaderMap, Source};
use crate::response::LocalReply;
use crate::time::{MILLISECOND, Now, Span};

#[derive(Clone)]
pub(super) struct Envoy;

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

fn map(headers: Headers) -> u32 {
    match headers {
        Headers::Request => REQUEST,
        Headers::Response => RESPONSE_HEADERS,
        Headers::ResponseTrailers => RESPONSE_TRAILERS,
    }
}

impl Shared for Envoy {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        let mut version = 0;
        let bytes = fetch("read shared data", |data, size| {
            proxy_get_shared_data(cell.as_ptr(), cell.len(), data, size, &mut version)
        });
        bytes.map_or((Vec::new(), None), |bytes| (bytes, Some(version)))
    }

    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool {
        // Any version but 0 passes on a missing cell, and fails on one that another worker has just created.
        let version = version.unwrap_or(u32::MAX);
        proxy_set_shared_data(cell.as_ptr(), cell.len(), bytes.as_ptr(), bytes.len(), version)
            == Status::OK
    }

    fn put(&self, cell: &str, bytes: &[u8]) {
        proxy_set_shared_data(cell.as_ptr(), cell.len(), bytes.as_ptr(), bytes.len(), 0)
            .check("write shared data");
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
        property("plugin_name").unwrap_or_default()
    }

    fn proxy_names(&self) -> [String; 2] {
        let node =
            String::from_utf8_lossy(&property("xds\0node\0id").unwrap_or_default()).into_owned();
        [node, std::env::var("HOSTNAME").unwrap_or_default()]
    }

    fn enter(&self, context: ContextId) -> bool {
        proxy_set_effective_context(context).check("find a context")
    }

    fn take_failures(&self) -> u64 {
        take_failures()
    }

    fn with_request<T>(
        &self,
        body: &dyn Fn() -> Option<Summary>,
        read: impl FnOnce(&dyn Source) -> T,
    ) -> T {
        read(&CurrentRequest::new(body))
    }

    fn headers(&self, headers: Headers) -> HeaderMap {
        let bytes = fetch("read headers", |data, size| {
            proxy_get_header_map_pairs(map(headers), data, size)
        });
        HeaderMap::from_abi(bytes.unwrap_or_default())
    }

    fn header(&self, headers: Headers, name: &str) -> Option<Vec<u8>> {
        fetch("read a header", |data, size| {
            proxy_get_header_map_value(map(headers), name.as_ptr(), name.len(), data, size)
        })
    }

    fn set_header(&self, headers: Headers, name: &str, value: &[u8]) {
        proxy_replace_header_map_value(
            map(headers),
            name.as_ptr(),
            name.len(),
            value.as_ptr(),
            value.len(),
        )
        .check("set a header");
    }

    fn add_header(&self, headers: Headers, name: &str, value: &[u8]) {
        proxy_add_header_map_value(
            map(headers),
            name.as_ptr(),
            name.len(),
            value.as_ptr(),
            value.len(),
        )
        .check("add a header");
    }

    fn remove_header(&self, headers: Headers, name: &str) {
        proxy_remove_header_map_value(map(headers), name.as_ptr(), name.len())
            .check("remove a header");
    }

    fn body(&self, body: Body, range: Range<usize>) -> Vec<u8> {
        buffer(
            if body == Body::Request { REQUEST } else { RESPONSE_BODY },
            range.start,
            range.len(),
        )
    }

    fn request_size(&self) -> Vec<u8> {
        property("request\0total_size").unwrap_or_default()
    }

    fn response_details(&self) -> Vec<u8> {
        property("response\0code_details").unwrap_or_default()
    }

    fn resume(&self) {
        proxy_continue_stream(REQUEST).check("resume a request");
    }

    fn reply(&self, LocalReply { status, grpc_status, headers, body, details }: &LocalReply) {
        let mut map = HeaderMap::default();
        headers.iter().for_each(|(name, value)| map.add(name, value.as_bytes()));
        let headers = map.as_abi();
        let sent = proxy_send_local_response(
            *status,
            details.as_ptr(),
            details.len(),
            body.as_ptr(),
            body.len(),
            headers.as_ptr(),
            headers.len(),
            grpc_status.map_or(-1, |code| code as i32),
        );
        sent.check("send a reply");
    }

    fn note(&self, name: &str) -> Option<Vec<u8>> {
        property(name)
    }

    fn set_note(&self, name: &str, value: &[u8]) {
        proxy_set_property(name.as_ptr(), name.len(), value.as_ptr(), value.len())
            .check("set filter state");
    }

    fn keep_through_redirects(&self, name: &str) {
        const FUNCTION: &str = "declare_property";
        const DOWNSTREAM_REQUEST: i32 = 1;
        let arguments =
            Declaration { name: name.to_owned(), life_span: DOWNSTREAM_REQUEST }.encode_to_vec();
        fetch("declare filter state", |data, size| {
            proxy_call_foreign_function(
                FUNCTION.as_ptr(),
                FUNCTION.len(),
                arguments.as_ptr(),
                arguments.len(),
                data,
                size,
            )
        });
    }

    fn set_tick(&self, period: Option<Span>) {
        let milliseconds = period.map_or(0, |period| period.0 / MILLISECOND);
        proxy_set_tick_period_milliseconds(milliseconds as u32).check("set the timer");
    }

    fn queue(&self, name: &str) -> Option<QueueId> {
        let mut queue = 0;
        proxy_register_shared_queue(name.as_ptr(), name.len(), &mut queue)
            .check("register a queue")
            .then_some(queue)
    }

    fn enqueue(&self, queue: QueueId) -> bool {
        proxy_enqueue_shared_queue(queue, "".as_ptr(), 0).check("wake the root")
    }

    fn dequeue(&self, queue: QueueId) {
        fetch("empty the queue", |data, size| proxy_dequeue_shared_queue(queue, data, size));
    }

    fn finish_root(&self) {
        proxy_done().check("delete a replaced policy");
    }

    /// Envoy first tries a cluster's name as a serialized `GrpcService`, and aborts on one that happens
    /// to parse, such as `hi`. A real one is safe. The engine reports a failure, as a fault of the bridge.
    fn open_stream(&self, cluster: &str) -> Option<StreamId> {
        let envoy_grpc = Some(EnvoyGrpc { cluster_name: cluster.to_owned() });
        let (target, metadata) = (GrpcService { envoy_grpc }.encode_to_vec(), HeaderMap::default());
        let metadata = metadata.as_abi();
        let (service, method, mut stream) = ("weir.Bridge", "Call", 0);
        let opened = proxy_grpc_stream(
            target.as_ptr(),
            target.len(),
            service.as_ptr(),
            service.len(),
            method.as_ptr(),
            method.len(),
            metadata.as_ptr(),
            metadata.len(),
            &mut stream,
        );
        (opened == Status::OK).then_some(stream)
    }

    fn send(&self, stream: StreamId, message: &[u8]) -> bool {
        proxy_grpc_send(stream, message.as_ptr(), message.len(), false) == Status::OK
    }

    fn cancel_stream(&self, stream: StreamId) {
        proxy_grpc_cancel(stream).check("cancel the stream");
    }

    fn define_metric(&self, kind: MetricKind, name: &str) -> MetricId {
        let mut metric = 0;
        proxy_define_metric(kind as u32, name.as_ptr(), name.len(), &mut metric)
            .check("define a metric");
        metric
    }

    fn metric(&self, metric: MetricId) -> u64 {
        let mut value = 0;
        proxy_get_metric(metric, &mut value).check("read a metric");
        value
    }

    fn increment_metric(&self, metric: MetricId, amount: u64) {
        proxy_increment_metric(metric, amount as i64).check("record a metric");
    }

    fn record_metric(&self, metric: MetricId, value: u64) {
        proxy_record_metric(metric, value).check("record a metric");
    }
}
