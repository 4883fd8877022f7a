//! The EnvoyFilter's patches. They never refer to the plugin, whose generated name changes between
//! versions of Istio.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir::policy::Policy;

use super::arguments::{Arguments, Proxy};
use super::workload::mount_path;
use crate::deploy::wiring::{self, FailStrategy, HTTP_WASM, MANAGER, Wiring, type_url, typed};
use crate::input::redis_target::{ClientCertificate, Password};
use crate::output;

/// In Istio's proxy images.
const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// The clusters and the bridge. `cluster` is the one that the policy calls.
pub(super) fn way_to_redis(
    arguments: &Arguments,
    policy: &Policy,
    cluster: &str,
) -> Result<Vec<Value>> {
    let mounted = arguments
        .redis_secret
        .as_ref()
        .map(|it| Password::File([mount_path(&it.name), it.key.clone()].iter().collect()));
    let mut redis = arguments.redis.target(policy, mounted)?;
    if let Some(folder) = arguments.redis_cert_secret.as_deref().map(mount_path).map(PathBuf::from)
    {
        redis.present(ClientCertificate {
            chain: folder.join("tls.crt"),
            key: folder.join("tls.key"),
        })?;
    }
    let wiring = Wiring {
        name: cluster,
        policy,
        redis: &redis,
        trusted_ca: trusted_ca(arguments)?,
        inline_secrets: arguments.inline_secrets,
    };

    let mut listener = wiring.listener();
    // EXIT_ON_ZERO_ACTIVE_CONNECTIONS would wait for the bridge's connection for ever, but every
    // version of the agent leaves out the stats that have `worker_` in their names.
    listener["stat_prefix"] = json!(format!("{cluster}_worker_bridge"));
    let [to_bridge, to_redis] = wiring.clusters()?.map(|mut cluster| {
        // Istio makes a label of a cluster's name only if a semicolon ends it.
        cluster["alt_stat_name"] =
            json!(format!("{};", cluster["name"].as_str().unwrap_or_default()));
        cluster
    });
    let additions = [("CLUSTER", to_redis), ("CLUSTER", to_bridge), ("LISTENER", listener)];
    Ok(additions.map(|(kind, value)| patch(arguments, kind, "ADD", value)).into())
}

/// The body reader, and room for a body. A WasmPlugin cannot ask for either. The reader goes first,
/// which is the one place that is sure to be before the plugin in any phase.
pub(super) fn body_reader(
    arguments: &Arguments,
    policy: &Policy,
    document: &Value,
    name: &str,
) -> Vec<Value> {
    const MANAGER_NAME: &str = "envoy.filters.network.http_connection_manager";
    let in_manager = |kind, operation, value| {
        let mut patch = patch(arguments, kind, operation, value);
        patch["match"]["listener"] = json!({"filterChain": {"filter": {"name": MANAGER_NAME}}});
        patch
    };
    let code = code(arguments.reader_image.as_ref().unwrap_or(&arguments.image));
    let reader = wiring::body_reader(
        name,
        &code,
        &wiring::policy_text(document),
        true,
        FailStrategy::or_usual(arguments.fail_strategy, policy),
    );
    let window = wiring::http2_options(policy)
        .map(|options| json!({"name": MANAGER_NAME, "typed_config": typed(MANAGER, options)}));
    let patches = [
        patch(arguments, "EXTENSION_CONFIG", "ADD", json!({"name": name, "typed_config": reader})),
        in_manager("HTTP_FILTER", "INSERT_FIRST", discovered(name)),
        patch(
            arguments,
            "LISTENER",
            "MERGE",
            json!({"per_connection_buffer_limit_bytes": wiring::buffer_bytes(policy)}),
        ),
    ];
    patches.into_iter().chain(window.map(|it| in_manager("NETWORK_FILTER", "MERGE", it))).collect()
}

fn patch(arguments: &Arguments, kind: &str, operation: &str, value: Value) -> Value {
    let context = if arguments.proxy == Proxy::Gateway { "GATEWAY" } else { "SIDECAR_INBOUND" };
    json!({"applyTo": kind, "match": {"context": context}, "patch": {"operation": operation, "value": value}})
}

/// Istio's agent fetches only the modules that come by extension discovery. If it cannot, it puts
/// an RBAC filter in the module's place.
fn discovered(name: &str) -> Value {
    let types = [HTTP_WASM, "envoy.extensions.filters.http.rbac.v3.RBAC"];
    // As Istio does for a plugin: the listener waits, where it would otherwise answer 500.
    let source = json!({"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"});
    json!({"name": name, "config_discovery": {"config_source": source, "type_urls": types.map(type_url)}})
}

fn code(image: &str) -> Value {
    match image.strip_prefix("file://") {
        Some(path) => json!({"local": {"filename": path}}),
        // "nil" is the agent's word for no checksum.
        None => {
            json!({"remote": {"http_uri": {"uri": image, "cluster": "_", "timeout": "30s"}, "sha256": "nil"}})
        }
    }
}

/// Certificates are public, so they go into the manifest and need no volume.
fn trusted_ca(arguments: &Arguments) -> Result<Value> {
    let Some(path) = &arguments.redis.redis_ca else {
        return Ok(json!({"filename": SYSTEM_ROOTS}));
    };
    if path.is_absolute() && !path.exists() {
        output::warn(format!(
            "{} is not here, so it must be a file in the proxy's container",
            path.display()
        ));
        return Ok(json!({"filename": path}));
    }
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    ensure!(
        !text.contains("PRIVATE KEY"),
        "{} holds a private key; give only certificates",
        path.display()
    );
    Ok(json!({"inline_string": text}))
}
