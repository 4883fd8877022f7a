//! What the workload's pods need, which no manifest of Weir's can give them.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::arguments::{Arguments, Proxy};
use crate::deploy::wiring::DRAIN_CLOSE;
use crate::output::{self, merged};

/// A patch of the Deployment, and where to put it. `cluster` is the one that the policy calls.
pub(super) fn instructions(arguments: &Arguments, cluster: &str) -> Result<String> {
    let secrets: Vec<&str> = arguments
        .redis_secret
        .iter()
        .map(|it| &it.name)
        .chain(&arguments.redis_cert_secret)
        .map(String::as_str)
        .collect();
    let mut text = "Merge this into the workload's Deployment. Its proxy then keeps the way to Redis while it\n\
                    drains, and reports Envoy's stats about Redis.".to_owned();
    if !secrets.is_empty() {
        text += " Do it first: Envoy rejects the cluster until\nthe Secret is mounted.";
    }
    text += "\n\n";
    let patch = json!({"spec": {"template": pod(arguments.proxy, cluster, &secrets)}});
    text.extend(output::yaml(&patch)?.lines().map(|line| format!("  {line}\n")));
    if arguments.gateway.is_some() {
        text += "\nFor a Gateway, that is `deployment` in the ConfigMap that spec.infrastructure.parametersRef names.\n";
    }
    if let Some(source) = arguments.redis.password_flag().filter(|_| !arguments.inline_secrets) {
        text += &format!("\nThe istio-proxy container must have {source}.\n");
    }
    Ok(text)
}

pub(super) fn mount_path(secret: &str) -> String {
    format!("/etc/weir/{secret}")
}

fn pod(proxy: Proxy, cluster: &str, secrets: &[&str]) -> Value {
    // The short prefix serves every policy on the workload that has a default name.
    let stats = format!("cluster.{}", if cluster.starts_with("weir") { "weir" } else { cluster });
    let proxy_config = json!({"runtimeValues": {DRAIN_CLOSE: "0"}, "proxyStatsMatcher": {"inclusionPrefixes": [stats]}});
    let mut pod =
        json!({"metadata": {"annotations": {"proxy.istio.io/config": proxy_config.to_string()}}});
    if secrets.is_empty() {
        return pod;
    }
    let by_volume = |describe: fn(&str) -> Value| -> Map<String, Value> {
        let volume = |secret: &str| format!("weir-{}", secret.replace(['.', '_'], "-"));
        secrets.iter().map(|secret| (volume(secret), describe(secret))).collect()
    };
    let volumes = by_volume(|secret| json!({"secret": {"secretName": secret}}));
    let mounts = by_volume(|secret| json!({"mountPath": mount_path(secret), "readOnly": true}));
    if proxy == Proxy::Sidecar {
        let annotations = &mut pod["metadata"]["annotations"];
        annotations["sidecar.istio.io/userVolume"] = Value::from(volumes).to_string().into();
        annotations["sidecar.istio.io/userVolumeMount"] = Value::from(mounts).to_string().into();
    } else {
        let list = |map: Map<String, Value>| -> Value {
            map.into_iter().map(|(name, fields)| merged(json!({"name": name}), fields)).collect()
        };
        pod["spec"] = json!({
            "volumes": list(volumes),
            "containers": [{"name": "istio-proxy", "volumeMounts": list(mounts)}],
        });
    }
    pod
}
