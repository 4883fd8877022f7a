//! A whole bootstrap around Weir: one listener, and one upstream.

use std::net::SocketAddr;

use serde_json::{Value, json};
use weir_core::policy::Policy;

use crate::deploy::wiring::{self, socket_address, typed};
use crate::input::redis_target::Endpoint;
use crate::output::merged;

pub(super) const UPSTREAM: &str = "upstream";

pub(super) fn http_listener(listen: SocketAddr, mut own: Value, policy: &Policy) -> Value {
    let router = typed("envoy.extensions.filters.http.router.v3.Router", json!({}));
    let router = json!({"name": "envoy.filters.http.router", "typed_config": router});
    own["http_filters"].as_array_mut().into_iter().for_each(|filters| filters.push(router.clone()));
    let manager = json!({
        "stat_prefix": "ingress",
        // Envoy then appends the peer to x-forwarded-for, which `ip` relies on.
        "use_remote_address": true,
        "http_filters": null,
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": [{
            "name": "all",
            "domains": ["*"],
            // Envoy's default timeout would cut a streamed response off after 15 s.
            "routes": [{"name": "default", "match": {"prefix": "/"}, "route": {"cluster": UPSTREAM, "timeout": "0s"}}],
        }]},
    });
    let manager = typed(
        wiring::MANAGER,
        merged(merged(manager, own), wiring::http2_options(policy).unwrap_or_default()),
    );
    let mut listener = json!({
        "name": "ingress",
        "address": socket_address(&listen.ip().to_string(), listen.port()),
        "filter_chains": [{"filters": [{"name": wiring::MANAGER_NAME, "typed_config": manager}]}],
    });
    if policy.reads_body {
        listener["per_connection_buffer_limit_bytes"] = json!(wiring::buffer_bytes(policy));
    }
    listener
}

pub(super) fn upstream_cluster(upstream: &Endpoint, http2: bool) -> Value {
    let mut cluster = wiring::cluster(UPSTREAM, std::slice::from_ref(upstream));
    // Envoy's default of 1,024 would answer 503 to part of a burst that the policy allows.
    cluster["circuit_breakers"] = wiring::circuit_breakers(65_536);
    if http2 {
        let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
        let options = typed(name, json!({"explicit_http_config": {"http2_protocol_options": {}}}));
        cluster["typed_extension_protocol_options"] = json!({name: options});
    }
    cluster
}
