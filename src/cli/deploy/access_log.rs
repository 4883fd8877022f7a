//! The access log of `weir envoy --access-log`: JSON with Istio's names, which `weir replay` reads.

use std::path::Path;

use serde_json::{Value, json};
use weir_core::policy::{Attribute, Policy};
use weir_core::request::JWT_NAMESPACE;

use crate::deploy::wiring::typed;

pub fn settings(name: &str, path: &Path, format: &Value) -> Value {
    let file = typed(
        "envoy.extensions.access_loggers.file.v3.FileAccessLog",
        json!({"path": path, "log_format": {"json_format": format}}),
    );
    json!({"name": name, "typed_config": file})
}

pub fn format(policy: &Policy) -> Value {
    let keys = |is_shown: bool| {
        let parts =
            policy.rules.iter().flat_map(|rule| rule.key.iter().map(move |part| (rule, part)));
        parts.flat_map(move |(rule, part)| {
            part.first_of.iter().filter(move |it| (rule.show_key && !part.masks(it)) == is_shown)
        })
    };
    // A request with no body has its query read in the body's place.
    let hides_query = keys(false).any(|it| matches!(it, Attribute::Query(_) | Attribute::Body(_)));
    let mut format = json!({
        "start_time": "%START_TIME%",
        "method": "%REQ(:METHOD)%",
        "authority": "%REQ(:AUTHORITY)%",
        "response_code": "%RESPONSE_CODE%",
        "response_flags": "%RESPONSE_FLAGS%",
        "response_code_details": "%RESPONSE_CODE_DETAILS%",
        "duration": "%DURATION%",
        "downstream_remote_address": "%DOWNSTREAM_REMOTE_ADDRESS%",
        "x_forwarded_for": "%REQ(X-FORWARDED-FOR)%",
        "user_agent": "%REQ(USER-AGENT)%",
        "route_name": "%ROUTE_NAME%",
        "upstream_cluster": "%UPSTREAM_CLUSTER_RAW%",
    });
    match hides_query {
        true => format["path_without_query"] = json!("%PATH(NQ:ORIG_OR_PATH)%"),
        false => format["path"] = json!("%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%"),
    }
    for name in ["rule", "outcome", "decided_by", "client", "cost"] {
        format[format!("weir_{name}")] = json!(format!("%FILTER_STATE(wasm.weir.{name}:PLAIN)%"));
    }
    let client_header = policy.client_ip.header.clone().map(Attribute::Header);
    for attribute in keys(true).chain(&client_header) {
        if let Some(command) = command_for(attribute, policy) {
            format[attribute.to_string()] = json!(command);
        }
    }
    format
}

/// `None` for what the other fields give, and for what Envoy's format has no way to name.
fn command_for(attribute: &Attribute, policy: &Policy) -> Option<String> {
    let (command, steps) = match attribute {
        Attribute::Principal => return Some("%DOWNSTREAM_PEER_URI_SAN%".to_owned()),
        Attribute::Header(name) => ("REQ", vec![name.clone()]),
        Attribute::Jwt(steps) => (
            "DYNAMIC_METADATA",
            [&[JWT_NAMESPACE.to_owned(), policy.jwt.payload_keys[0].clone()], steps.as_slice()]
                .concat(),
        ),
        Attribute::Metadata(steps) => ("DYNAMIC_METADATA", steps.clone()),
        _ => return None,
    };
    let is_plain =
        steps.concat().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
    is_plain.then(|| format!("%{command}({})%", steps.join(":")))
}
