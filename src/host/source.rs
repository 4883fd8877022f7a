//! The request whose callback is running.

use std::cell::OnceCell;

use prost::bytes::Bytes;
use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;

use super::errors::Reported;
use crate::request::{Header, Source, metadata};

#[derive(Default)]
pub(super) struct CurrentRequest {
    headers: OnceCell<Vec<Header>>,
    metadata: OnceCell<Bytes>,
}

fn property(path: &[&str]) -> Option<Vec<u8>> {
    hostcalls::get_property(path.to_vec()).or_report("read a property").flatten()
}

impl Source for CurrentRequest {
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
