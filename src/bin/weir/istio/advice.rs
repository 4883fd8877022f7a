//! What the manifests cannot do for the user.

use anyhow::Result;
use serde_json::json;
use weir::policy::{Attribute, Policy, Store};

use super::{Arguments, Proxy};
use crate::output;
use crate::wiring::DRAIN_CLOSE;

pub(super) fn warn(arguments: &Arguments, policy: &Policy) {
    if arguments.proxy != Proxy::Gateway {
        let mut used = policy.rules.iter().flat_map(|rule| rule.attributes());
        if !policy.client_ip.trusted_proxies.is_empty() {
            output::warn(
                "clientIp.trustedProxies is not sound here: a sidecar or waypoint does not append its peer to \
                 x-forwarded-for, so a caller in the mesh can choose its own `ip`",
            );
        } else if used.any(|attribute| *attribute == Attribute::Ip) {
            output::warn(
                "a sidecar or waypoint takes `ip` from x-forwarded-for, which a caller in the mesh can set; \
                 limit by `ip` at the gateway, and by `principal` here",
            );
        }
    }
    if policy.store == Store::Local && !arguments.redis.urls.is_empty() {
        output::warn("--redis is not used, since the policy has `store: local`");
    }
    if policy.store == Store::Redis
        && arguments.image_pull_secret.is_some()
        && arguments.bridge_image.is_none()
    {
        output::warn(
            "Istio gives an image pull secret only to the plugin, and not to the EnvoyFilter's bridge; \
             give --bridge-image a copy of the module that needs no secret",
        );
    }
}

/// As a patch of the pod template.
pub(super) fn workload_changes(arguments: &Arguments) -> Result<String> {
    let mut reasons = "so that it keeps its way to Redis while it drains".to_owned();
    let proxy_config = json!({"runtimeValues": {DRAIN_CLOSE: "0"}});
    let mut pod =
        json!({"metadata": {"annotations": {"proxy.istio.io/config": proxy_config.to_string()}}});
    if let Some(secret) = &arguments.redis_secret {
        reasons += ",\nand finds the password. Do it first: Envoy rejects the cluster while the file is missing";
        let name = format!("weir-{}", secret.name.replace(['.', '_'], "-"));
        let (volume, path) = (json!({"secretName": secret.name}), secret.mount_path());
        if arguments.proxy == Proxy::Sidecar {
            let annotations = &mut pod["metadata"]["annotations"];
            annotations["sidecar.istio.io/userVolume"] =
                json!({&name: {"secret": volume}}).to_string().into();
            annotations["sidecar.istio.io/userVolumeMount"] =
                json!({&name: {"mountPath": path, "readOnly": true}}).to_string().into();
        } else {
            pod["spec"] = json!({
                "volumes": [{"name": name, "secret": volume}],
                "containers": [{"name": "istio-proxy", "volumeMounts": [{"name": name, "mountPath": path, "readOnly": true}]}],
            });
        }
    }
    let mut text = format!("Add this to the workload's pod template, {reasons}:\n\n");
    text.extend(output::yaml(&pod)?.lines().map(|line| format!("  {line}\n")));
    if arguments.gateway.is_some() {
        text += "\nFor a Gateway, that is `deployment` in the ConfigMap that spec.infrastructure.parametersRef names.\n";
    }
    if let Some(source) = arguments.redis.password_flag().filter(|_| !arguments.inline_secrets) {
        text += &format!("\nThe istio-proxy container must have {source}.\n");
    }
    Ok(text)
}
