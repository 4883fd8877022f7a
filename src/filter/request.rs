//! The request whose callback is running.

use std::cell::OnceCell;

use prost::bytes::Bytes;

use crate::host::{Envoy, property};
use weir_core::lifecycle::{Headers, Host};
use weir_core::request::body::Summary;
use weir_core::request::{HeaderMap, Metadata, Property, Source, metadata};

pub struct CurrentRequest<'a> {
    read_body: &'a dyn Fn() -> Option<Summary>,
    headers: OnceCell<HeaderMap>,
    metadata: OnceCell<Bytes>,
    body: OnceCell<Option<Summary>>,
}

impl<'a> CurrentRequest<'a> {
    pub fn new(read_body: &'a dyn Fn() -> Option<Summary>) -> Self {
        let (headers, metadata, body) = Default::default();
        Self { read_body, headers, metadata, body }
    }
}

impl Source for CurrentRequest<'_> {
    /// Reading all the headers costs no more than reading one. Asked by name, Envoy would also give only
    /// the first of a repeated header.
    fn headers(&self) -> &HeaderMap {
        self.headers.get_or_init(|| Envoy.headers(Headers::Request))
    }

    fn property(&self, wanted: Property) -> Option<Vec<u8>> {
        match wanted {
            Property::PeerAddress => property(&["source", "address"]),
            Property::Route => property(&["xds", "route_name"]),
            Property::Cluster => property(&["xds", "cluster_name"]),
            // At a waypoint, TLS ends in an outer listener, which passes the identity on.
            Property::Principal => property(&["connection", "uri_san_peer_certificate"])
                .or_else(|| property(&["filter_state", "io.istio.peer_principal"])),
        }
    }

    fn metadata(&self, steps: &[&str]) -> Metadata {
        let all = self.metadata.get_or_init(|| property(&["metadata"]).unwrap_or_default().into());
        metadata::lookup(all, steps)
    }

    fn body(&self) -> Option<&Summary> {
        self.body.get_or_init(self.read_body).as_ref()
    }
}
