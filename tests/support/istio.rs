//! Stands in for Istio's control plane and agent, as far as Weir's manifests use them.

use std::path::Path;

use serde_json::{Value, json};

use super::documents::through_protobuf;
use super::envoy::{LISTENER, manager, publish};
use super::{project, yaml};

const EXTENSION: &str = "envoy.config.core.v3.TypedExtensionConfig";
const HTTP_WASM: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";

pub fn resources(manifests: &str) -> Vec<Value> {
    manifests.split("\n---\n").map(yaml).collect()
}

/// The patch of the Deployment that heads `weir istio`'s output.
pub fn printed_patch(manifests: &str) -> Value {
    let lines = manifests
        .lines()
        .skip_while(|line| !line.starts_with("#   "))
        .map_while(|line| line.strip_prefix("#   "));
    yaml(&lines.collect::<Vec<_>>().join("\n"))
}

/// Turns a plain proxy's bootstrap into one shaped like Istio's, with everything served by xDS, and
/// applies the manifests to it.
pub fn apply(bootstrap: &mut Value, folder: &Path, resources: &[Value], context: &str) {
    let mut filters =
        vec![manager(bootstrap)["http_filters"].as_array().unwrap().last().unwrap().clone()];
    for plugin in resources.iter().filter(|resource| resource["kind"] != "EnvoyFilter") {
        let discovery =
            json!({"config_source": push_plugin(folder, plugin), "type_urls": [HTTP_WASM]});
        filters.insert(0, json!({"name": plugin_name(plugin), "config_discovery": discovery}));
    }
    manager(bootstrap)["http_filters"] = filters.into();

    let statics = bootstrap["static_resources"].take();
    let (mut listeners, mut clusters) =
        (vec![statics["listeners"][0].clone()], vec![statics["clusters"][0].clone()]);
    let patches = resources
        .iter()
        .filter_map(|resource| resource["spec"]["configPatches"].as_array())
        .flatten();
    for patch in patches.filter(|patch| patch["match"]["context"] == context) {
        assert_eq!(patch["patch"]["operation"], "ADD");
        let mut value = patch["patch"]["value"].clone();
        match patch["applyTo"].as_str().unwrap() {
            "CLUSTER" => clusters.push(value),
            "LISTENER" => listeners.push(value),
            "EXTENSION_CONFIG" => {
                let code = &mut value["typed_config"]["config"]["vm_config"]["code"];
                *code = pulled(&code["remote"]["http_uri"]["uri"]);
                publish(folder, value["name"].as_str().unwrap(), EXTENSION, &json!([value]));
            }
            other => panic!("unexpected patch of {other}"),
        }
    }
    *bootstrap = json!({
        "node": {"id": "router~test", "cluster": "test"},
        "admin": bootstrap["admin"],
        "bootstrap_extensions": [{"name": "envoy.bootstrap.internal_listener", "typed_config": {
            "@type": "type.googleapis.com/udpa.type.v1.TypedStruct",
            "type_url": "type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
            "value": {"buffer_size_kb": 64},
        }}],
        // The ones among Istio's tag patterns that could take a piece out of a plugin's metric.
        "stats_config": {"use_all_default_tags": false, "stats_tags": [
            {"tag_name": "cache", "regex": r"(cache\.(.+?)\.)"},
            {"tag_name": "authz_dry_run_result", "regex": r"(\.shadow_(allowed|denied))"},
        ]},
        "dynamic_resources": {
            "cds_config": publish(folder, "clusters", "envoy.config.cluster.v3.Cluster", &clusters.into()),
            "lds_config": publish(folder, "listeners", LISTENER, &listeners.into()),
        },
    });
}

/// Serves a WasmPlugin or TrafficExtension by extension discovery. Istio sets no `vm_id`.
pub fn push_plugin(folder: &Path, plugin: &Value) -> Value {
    let module = plugin["spec"].get("wasm").unwrap_or(&plugin["spec"]);
    let policy = through_protobuf(&module["pluginConfig"]).to_string();
    let extension = json!({"name": plugin_name(plugin), "typed_config": {"@type": HTTP_WASM, "config": {
        "name": plugin_name(plugin),
        "vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": pulled(&module["url"])},
        "configuration": {"@type": "type.googleapis.com/google.protobuf.StringValue", "value": policy},
        "failure_policy": if module["failStrategy"] == "FAIL_OPEN" { "FAIL_OPEN" } else { "FAIL_CLOSED" },
    }}});
    publish(folder, &plugin_name(plugin), EXTENSION, &json!([extension]))
}

fn plugin_name(plugin: &Value) -> String {
    let field = |name: &str| plugin["metadata"][name].as_str().unwrap().to_owned();
    format!("{}.{}", field("namespace"), field("name"))
}

/// Any image holds the module that was built.
fn pulled(url: &Value) -> Value {
    match url.as_str().unwrap().split_once("://").unwrap() {
        ("oci", _) => json!({"local": {"filename": project("dist/weir.wasm")}}),
        ("file", path) => json!({"local": {"filename": path}}),
        (scheme, _) => panic!("cannot pull by {scheme}"),
    }
}
