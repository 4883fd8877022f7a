//! `weir istio`.

mod advice;
mod arguments;
mod envoy_filter;
mod workload;

pub use arguments::Arguments;

use anyhow::{Result, ensure};
use data_encoding::HEXLOWER;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use weir::policy::Store;

use self::arguments::{Proxy, parse_label};
use crate::deploy::wiring::FailStrategy;
use crate::input::load;
use crate::output::{self, merged};

pub fn run(arguments: &Arguments) -> Result<String> {
    let is_gateway = arguments.gateway.is_some();
    ensure!(
        arguments.proxy != Proxy::Sidecar || !is_gateway,
        "--for sidecar needs --selector, not --gateway"
    );
    ensure!(
        arguments.proxy != Proxy::Waypoint || is_gateway,
        "--for waypoint needs --gateway, because waypoints ignore selectors"
    );
    let load::Loaded { policy, mut document } =
        arguments.redis.complete(load::one_policy(&arguments.policies)?)?;
    advice::check(arguments, &policy)?;
    let name = arguments.name.clone().unwrap_or_else(|| default_name(&policy.domain));

    let (mut resources, mut patches, mut notes) = (Vec::new(), Vec::new(), String::new());
    // Each policy on a workload gets its own way to Redis, and its own body reader.
    let unique_name = format!("{name}_{:.56}", arguments.namespace);
    if policy.store == Store::Redis {
        let cluster = if policy.redis.envoy_cluster == "weir" {
            &unique_name
        } else {
            &policy.redis.envoy_cluster
        };
        document["redis"]["envoyCluster"] = json!(cluster);
        patches = envoy_filter::way_to_redis(arguments, &policy, cluster)?;
        notes = workload::instructions(arguments, cluster)?;
    }
    if policy.reads_body {
        patches.extend(envoy_filter::body_reader(
            arguments,
            &policy,
            &document,
            &format!("{unique_name}_body"),
        ));
    }
    if !patches.is_empty() {
        let spec = merged(
            target(arguments, "workloadSelector", "labels"),
            json!({"configPatches": patches}),
        );
        resources.push(resource(
            arguments,
            "networking.istio.io/v1alpha3",
            "EnvoyFilter",
            &name,
            spec,
        ));
    }
    let (kind, spec) =
        plugin(arguments, &document, FailStrategy::or_usual(arguments.fail_strategy, &policy));
    resources.push(resource(arguments, "extensions.istio.io/v1alpha1", kind, &name, spec));
    if arguments.traffic_extension {
        notes += &advice::about_replacing("wasmplugin", &name, &arguments.namespace);
    }
    output::note(&notes);
    advice::warnings(arguments, &policy, &resources).for_each(output::warn);

    let comments: String =
        notes.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect();
    Ok(comments + &resources.iter().map(output::yaml).collect::<Result<Vec<_>>>()?.join("---\n"))
}

fn resource(arguments: &Arguments, version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": arguments.namespace});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// The two kinds of resource have different names for a selector.
fn target(arguments: &Arguments, selector: &str, labels: &str) -> Value {
    let pairs = arguments.selector.iter().map(|(key, value)| (key.clone(), json!(value)));
    match &arguments.gateway {
        Some(name) => {
            json!({"targetRefs": [{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": name}]})
        }
        None => json!({selector: {labels: pairs.collect::<Map<_, _>>()}}),
    }
}

fn plugin(arguments: &Arguments, policy: &Value, strategy: FailStrategy) -> (&'static str, Value) {
    let mut spec =
        merged(target(arguments, "selector", "matchLabels"), json!({"phase": arguments.phase}));
    if arguments.proxy == Proxy::Sidecar {
        // Or the workload's own outgoing calls would be counted too.
        spec["match"] = json!([{"mode": "SERVER"}]);
    }
    let mut module = json!({"url": arguments.image, "failStrategy": strategy});
    if let Some(secret) = &arguments.image_pull_secret {
        module["imagePullSecret"] = json!(secret);
    }
    module["pluginConfig"] = policy.clone();
    if arguments.traffic_extension {
        ("TrafficExtension", merged(spec, json!({"wasm": module})))
    } else {
        ("WasmPlugin", merged(spec, module))
    }
}

/// A domain that is no Kubernetes name gets a hash, so that two cannot come out the same.
fn default_name(domain: &str) -> String {
    parse_label(&format!("weir-{domain}")).ok().filter(|name| name.len() <= 48).unwrap_or_else(
        || {
            let letters: String =
                domain.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
            format!(
                "weir-{}{}",
                letters.to_ascii_lowercase(),
                HEXLOWER.encode(&Sha256::digest(domain)[..4])
            )
        },
    )
}
