//! `weir envoy-gateway`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weir_core::policy::Attribute;
use weir_core::request::body::role;

use super::kubernetes::{self, Deployed, WayToRedis};
use super::module;
use super::parse_name;
use super::wiring::{self, FailStrategy, MANAGER_NAME, type_url};
use crate::input::load::{IDLE_READER, Loaded};
use crate::output::{self, merged};

const VERSION: &str = "gateway.envoyproxy.io/v1alpha1";
const LISTENER: &str = "envoy.config.listener.v3.Listener";
const CLUSTER: &str = "envoy.config.cluster.v3.Cluster";

#[derive(clap::Args)]
pub struct Arguments {
    /// The Gateway's name
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    gateway: String,
    /// For rules on bodies: the Gateway's first listener on each port, or tcp-PORT under XDSNameSchemeV2
    #[arg(long = "listener", value_name = "NAME", value_parser = parse_name, value_delimiter = ',')]
    listeners: Vec<String>,
    /// What happens to requests if the module cannot be loaded, or fails [default: FAIL_CLOSE, or FAIL_OPEN if every rule is in shadow]
    #[arg(long, value_name = "STRATEGY", ignore_case = true)]
    fail_strategy: Option<FailStrategy>,
    #[command(flatten)]
    common: kubernetes::Flags,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let common = &arguments.common;
    let deployed = common.load(|loaded| arguments.check(loaded))?;
    let resource = |kind, spec| common.resource(VERSION, kind, &deployed.name, spec);
    let target =
        json!({"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": arguments.gateway});

    let (mut resources, mut patches, mut modules) = (Vec::new(), Vec::new(), Vec::new());
    if let Some(WayToRedis { listener, clusters, .. }) = &deployed.way_to_redis {
        resources.push(resource("EnvoyProxy", arguments.proxy()?));
        let additions = clusters.iter().map(|it| (CLUSTER, it)).chain([(LISTENER, listener)]);
        patches.extend(additions.map(|(kind, value)| {
            let operation = json!({"op": "add", "path": "", "value": value});
            json!({"type": type_url(kind), "name": value["name"], "operation": operation})
        }));
    }
    if deployed.policy.reads_body {
        // A reader that no patch has reached would hang each request. So it is idle until one does.
        let idle = json!({"domain": IDLE_READER, "store": "local", "rules": []});
        let name = format!("{}_body", common.unique(&deployed.name));
        modules.push(arguments.module(&name, &idle, &deployed));
        patches.extend(arguments.reader_patches(&name, &deployed));
    }
    modules.push(arguments.module("weir", &deployed.document, &deployed));
    if !patches.is_empty() {
        let spec = json!({"targetRef": target, "type": "JSONPatch", "jsonPatches": patches});
        resources.push(resource("EnvoyPatchPolicy", spec));
    }
    resources
        .push(resource("EnvoyExtensionPolicy", json!({"targetRefs": [target], "wasm": modules})));
    kubernetes::manifests(&arguments.notes(&deployed), &resources)
}

impl Arguments {
    fn check(&self, Loaded { policy, document }: &Loaded) -> Result<()> {
        ensure!(self.common.image.starts_with("oci://"), "--image must be oci://REGISTRY/NAME:TAG");
        ensure!(
            self.fail_strategy != Some(FailStrategy::Reload),
            "Envoy Gateway has no FAIL_RELOAD; give FAIL_CLOSE or FAIL_OPEN"
        );
        ensure!(
            !policy.reads_body || !self.listeners.is_empty(),
            "the policy reads bodies, so give --listener with the name of the Gateway's first listener on each port"
        );
        let claim = wiring::first_reader(policy, |it| matches!(it, Attribute::Jwt(_)));
        match claim.filter(|_| document["jwt"]["payloadKey"].is_null()) {
            Some((rule, attribute)) => bail!(
                "rule `{rule}` reads `{attribute}`, and Envoy Gateway keeps claims under the name of the \
                 SecurityPolicy's provider; set `jwt.payloadKey` to that name"
            ),
            None => Ok(()),
        }
    }

    /// What only a bootstrap or a pod can hold.
    fn proxy(&self) -> Result<Value> {
        let bootstrap = json!({
            "bootstrap_extensions": [wiring::internal_listeners()],
            "layered_runtime": {"layers": [{"name": "weir", "static_layer": {wiring::DRAIN_CLOSE: 0}}]},
        });
        let mut spec = json!({"bootstrap": {"type": "Merge", "value": output::yaml(&bootstrap)?}});
        let volumes = self.common.volumes();
        if !volumes.is_empty() {
            let [volumes, mounts] = kubernetes::listed(&volumes);
            let deployment =
                json!({"pod": {"volumes": volumes}, "container": {"volumeMounts": mounts}});
            spec["provider"] =
                json!({"type": "Kubernetes", "kubernetes": {"envoyDeployment": deployment}});
        }
        Ok(spec)
    }

    fn module(&self, name: &str, config: &Value, deployed: &Deployed) -> Value {
        let mut image = json!({"url": self.common.image});
        if let Some(secret) = &self.common.image_pull_secret {
            image["pullSecretRef"] = json!({"name": secret});
        }
        // Envoy goes on running the old module unless something else about its VM changes too.
        let digest =
            Sha256::new_with_prefix(&self.common.image).chain_update(module::FILTER).finalize();
        let mark = format!("WEIR_MODULE_{}", hex::encode_upper(&digest[..4]));
        json!({
            "name": name,
            "code": {"type": "Image", "image": image},
            "failOpen": FailStrategy::or_usual(self.fail_strategy, &deployed.policy) == FailStrategy::Open,
            "env": {"hostKeys": ["HOSTNAME", mark]},
            "config": config,
        })
    }

    /// A ClientTrafficPolicy could make room for a body too, but it would conflict with the user's own.
    fn reader_patches(
        &self,
        name: &str,
        Deployed { policy, document, .. }: &Deployed,
    ) -> Vec<Value> {
        let (namespace, bytes) = (&self.common.namespace, wiring::buffer_bytes(policy));
        let reader =
            format!("$..http_filters[?(@.typed_config.config.name=='{name}')].typed_config");
        let manager = format!("$..filters[?(@.name=='{MANAGER_NAME}')].typed_config");
        let configuration = role::configuration(&wiring::policy_text(document), false);
        let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let set_in =
            |place: &str, path, value| merged(json!({"jsonPath": place}), set(path, value));
        let operations = [
            set("/per_connection_buffer_limit_bytes", json!(bytes)),
            set_in(&manager, "/http2_protocol_options/initial_stream_window_size", json!(bytes)),
            set_in(
                &manager,
                "/http2_protocol_options/initial_connection_window_size",
                json!(2 * bytes),
            ),
            set_in(&reader, "/config/allow_on_headers_stop_iteration", json!(true)),
            set_in(&reader, "/config/configuration/value", json!(configuration)),
        ];
        let patches = self.listeners.iter().flat_map(|listener| {
            let name = match listener.strip_prefix("tcp-").map(str::parse::<u16>) {
                Some(Ok(_)) => listener.clone(),
                _ => format!("{namespace}/{}/{listener}", self.gateway),
            };
            let patch =
                move |it| json!({"type": type_url(LISTENER), "name": name, "operation": it});
            operations.iter().map(patch)
        });
        patches.collect()
    }

    fn notes(&self, Deployed { name, way_to_redis, policy, .. }: &Deployed) -> String {
        let (gateway, namespace, mut text) = (&self.gateway, &self.common.namespace, String::new());
        if way_to_redis.is_some() {
            let proxy =
                json!({"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": name});
            let patch = json!({"spec": {"infrastructure": {"parametersRef": proxy}}});
            text += &format!(
                "The Gateway must use this EnvoyProxy, which replaces its pods. If it or its class has one already,\n\
                 merge this one into that. Otherwise:\n\n  \
                 kubectl patch gateway {gateway} --namespace {namespace} --type merge --patch '{patch}'\n\n"
            );
            if !self.common.volumes().is_empty() {
                text += "The Secrets must be where the proxies' pods run, which is usually envoy-gateway-system.\n\n";
            }
            text.extend(
                self.common
                    .own_password_source()
                    .map(|it| format!("The envoy container must have {it}.\n\n")),
            );
        }
        if way_to_redis.is_some() || policy.reads_body {
            text += &format!(
                "Envoy Gateway's administrator must set `extensionApis.enableEnvoyPatchPolicy: true`. Until the patch\n\
                 takes hold, no proxy reaches Redis or reads a body. It has when `Programmed` is `True` in:\n\n  \
                 kubectl describe envoypatchpolicy {name} --namespace {namespace}\n\n"
            );
        }
        text + "A route's own EnvoyExtensionPolicy turns Weir off for that route, unless it has `mergeType`.\n"
    }
}
