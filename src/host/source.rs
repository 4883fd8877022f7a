//! The request whose callback is running.

use std::cell::OnceCell;

use prost::bytes::Bytes;
use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use super::errors::Reported;
use super::filter_state::{self, property};
use crate::request::body::Summary;
use crate::request::{Header, Source, metadata};

#[derive(Default)]
pub(super) struct CurrentRequest<'a> {
    /// The domain, if the request has a body and the policy may want it.
    body_for: Option<&'a str>,
    headers: OnceCell<Vec<Header>>,
    metadata: OnceCell<Bytes>,
    body: OnceCell<Summary>,
}

impl<'a> CurrentRequest<'a> {
    pub fn new(body_for: Option<&'a str>) -> Self {
        Self { body_for, ..Self::default() }
    }

    /// Whether a rule has asked for a body that nothing had read.
    pub fn lacks_body_reader(&self) -> bool {
        self.body.get() == Some(&Summary::NOT_READ)
    }
}

impl Source for CurrentRequest<'_> {
    /// Asked by name, Envoy gives only the first of a repeated header. The getters for text panic
    /// on a value that is not UTF-8.
    fn headers(&self) -> &[Header] {
        self.headers.get_or_init(|| {
            hostcalls::get_map_bytes(MapType::HttpRequestHeaders)
                .or_report("read the request's headers")
                .unwrap_or_default()
        })
    }

    fn peer_address(&self) -> Option<Vec<u8>> {
        property(&["source", "address"])
    }

    fn route(&self) -> Option<Vec<u8>> {
        property(&["xds", "route_name"])
    }

    fn cluster(&self) -> Option<Vec<u8>> {
        property(&["xds", "cluster_name"])
    }

    fn body(&self) -> Option<&Summary> {
        let domain = self.body_for?;
        Some(self.body.get_or_init(|| filter_state::body(domain).unwrap_or(Summary::NOT_READ)))
    }

    /// At a waypoint, TLS ends in an outer listener, which passes the identity on as filter state.
    fn principal(&self) -> Option<Vec<u8>> {
        let from_certificate = property(&["connection", "uri_san_peer_certificate"]);
        from_certificate.or_else(|| property(&["filter_state", "io.istio.peer_principal"]))
    }

    fn metadata(&self, steps: &[&str]) -> Vec<Vec<u8>> {
        metadata::lookup(
            self.metadata.get_or_init(|| property(&["metadata"]).unwrap_or_default().into()),
            steps,
        )
    }
}
