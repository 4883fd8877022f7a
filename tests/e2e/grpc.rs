//! gRPC, and the protocols that Envoy's filters turn into it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tonic_health::pb::HealthCheckRequest;

use crate::protocols::{health_client, http2_proxy};
use crate::support::process::runtime;
use crate::support::*;

const CHECK: &str = "/grpc.health.v1.Health/Check";

/// The refusals of a request, with the filter before Weir and after it.
fn refusals(filter: &str, settings: serde_json::Value, request: &client::Request) -> [Response; 2] {
    let policy = "{domain: test, store: local, rules: {name: shut, limit: 0, per: 1s}}";
    [0, 1].map(|place| {
        request.send(
            &Setup::new(policy, &Upstream::start()).filter(place, filter, settings.clone()).start(),
        )
    })
}

#[test]
fn a_transcoded_caller_gets_429() {
    let descriptors = BASE64_STANDARD.encode(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let settings = json!({"proto_descriptor_bin": descriptors, "services": ["grpc.health.v1.Health"], "auto_mapping": true, "convert_grpc_status": true});
    let request = post(CHECK, "{}").header("content-type", "application/json");
    for refusal in refusals("grpc_json_transcoder.v3.GrpcJsonTranscoder", settings, &request) {
        assert!(
            refusal.status == 429
                && refusal.remaining() == Some(0)
                && refusal.text().contains("shut"),
            "{refusal:?}"
        );
    }
}

#[test]
fn a_grpc_web_caller_gets_resource_exhausted() {
    let request = post(CHECK, [0; 5]).header("content-type", "application/grpc-web+proto");
    for refusal in refusals("grpc_web.v3.GrpcWeb", json!({}), &request) {
        assert_eq!(
            (refusal.header("grpc-status"), refusal.header("grpc-retry-pushback-ms")),
            (Some("8"), Some("-1")),
            "{refusal:?}"
        );
    }
}

#[test]
fn a_connect_caller_gets_resource_exhausted() {
    let bridge = "connect_grpc_bridge.v3.FilterConfig";
    let unary = post(CHECK, "{}")
        .header("content-type", "application/json")
        .header("connect-protocol-version", "1");
    for refusal in refusals(bridge, json!({}), &unary) {
        assert!(
            refusal.status == 429 && refusal.text().contains("\"code\":\"resource_exhausted\""),
            "{refusal:?}"
        );
    }
    let stream = post(CHECK, [0; 5]).header("content-type", "application/connect+proto");
    // The bridge keeps the status of a local reply that comes from behind it.
    for (refusal, status) in refusals(bridge, json!({}), &stream).into_iter().zip([429, 200]) {
        assert!(
            refusal.status == status
                && refusal.body.starts_with(&[2])
                && refusal.text().contains("resource_exhausted"),
            "{refusal:?}"
        );
    }
}

#[test]
fn a_grpc_status_counts_as_its_http_equivalent_in_headers_or_trailers() {
    let (redis, port) = (Redis::start(), free_port());
    let rules = "- {name: ok, algorithm: fixedWindow, limit: 99, per: 1h, countStatuses: 200}\n\
                 - {name: unknown, algorithm: fixedWindow, limit: 99, per: 1h, countStatuses: 404}";
    let envoy = http2_proxy(rules, port, &redis);
    runtime().block_on(async {
        let mut client = health_client(port, &envoy).await;
        for service in ["", "", "", "none", "none"] {
            assert_eq!(
                client.check(HealthCheckRequest { service: service.to_owned() }).await.is_ok(),
                service.is_empty()
            );
        }
    });
    let used = |rule| crate::operator::inspect(&envoy, &[&redis.url()], rule, &[])["used"].clone();
    eventually(5, "each rule keeps its own status", || used("ok") == 3 && used("unknown") == 2);
}
