//! What the workload's pods need, which no manifest of Weir's can give them.

use anyhow::Result;
use serde_json::{Value, json};

use super::arguments::{Arguments, Proxy};
use crate::deploy::kubernetes::{self, Volume};
use crate::deploy::wiring::DRAIN_CLOSE;
use crate::output;

/// A patch of the Deployment, and where to put it. `cluster` is the one that the policy calls.
pub(super) fn instructions(arguments: &Arguments, cluster: &str) -> Result<String> {
    let volumes = arguments.common.volumes();
    let mut text = "Merge this into the workload's Deployment. Its proxy then keeps the way to Redis while it\n\
                    drains, and reports Envoy's stats about Redis.".to_owned();
    if !volumes.is_empty() {
        text += " Do it first: Envoy rejects the cluster until\nthe Secret is mounted.";
    }
    text += "\n\n";
    let patch = json!({"spec": {"template": pod(arguments.proxy, cluster, &volumes)}});
    text.extend(output::yaml(&patch)?.lines().map(|line| format!("  {line}\n")));
    if arguments.gateway.is_some() {
        text += "\nFor a Gateway, that is `deployment` in the ConfigMap that spec.infrastructure.parametersRef names.\n";
    }
    if let Some(source) = arguments.common.own_password_source() {
        text += &format!("\nThe istio-proxy container must have {source}.\n");
    }
    Ok(text)
}

fn pod(proxy: Proxy, cluster: &str, volumes: &[Volume]) -> Value {
    // The short prefix serves every policy on the workload that has a default name.
    let stats = format!("cluster.{}", if cluster.starts_with("weir") { "weir" } else { cluster });
    let proxy_config = json!({"runtimeValues": {DRAIN_CLOSE: "0"}, "proxyStatsMatcher": {"inclusionPrefixes": [stats]}});
    let mut pod =
        json!({"metadata": {"annotations": {"proxy.istio.io/config": proxy_config.to_string()}}});
    if volumes.is_empty() {
        return pod;
    }
    if proxy == Proxy::Sidecar {
        let by_name = |part: fn(&Volume) -> &Value| {
            let parts = volumes.iter().map(|it| (it.name.clone(), part(it).clone()));
            json!(Value::from_iter(parts).to_string())
        };
        let annotations = &mut pod["metadata"]["annotations"];
        annotations["sidecar.istio.io/userVolume"] = by_name(|it| &it.source);
        annotations["sidecar.istio.io/userVolumeMount"] = by_name(|it| &it.mount);
    } else {
        let [volumes, mounts] = kubernetes::listed(volumes);
        pod["spec"] = json!({"volumes": volumes, "containers": [{"name": "istio-proxy", "volumeMounts": mounts}]});
    }
    pod
}
