//! `weir istio`.

mod advice;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use data_encoding::HEXLOWER;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use weir::policy::{Policy, Store};

use crate::redis_target::{Password, RedisFlags};
use crate::wiring::{NETWORK_WASM, Wiring, merged, type_url};
use crate::{load, output};

/// In Istio's proxy images.
const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON
    policy: PathBuf,
    /// The module's image, as `make image` writes it
    #[arg(long, value_name = "oci://REF", value_parser = parse_image)]
    image: String,
    /// The workload's namespace
    #[arg(long, value_name = "NS", value_parser = parse_label)]
    namespace: String,
    /// The kind of proxy
    #[arg(long = "for", value_name = "PROXY")]
    proxy: Proxy,
    /// A label of the workload; repeat it, or separate several with commas
    #[arg(long, value_name = "K=V", value_parser = parse_selector, value_delimiter = ',')]
    #[arg(required_unless_present = "gateway", conflicts_with = "gateway")]
    selector: Vec<(String, String)>,
    /// The name of the Kubernetes Gateway, which a waypoint also is
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    /// The resources' name [default: weir-DOMAIN]
    #[arg(long, value_parser = parse_label)]
    name: Option<String>,
    /// What happens to requests if the module cannot be loaded, or fails
    #[arg(long, value_name = "STRATEGY", default_value = "FAIL_CLOSE", ignore_case = true)]
    fail_strategy: FailStrategy,
    /// The Secret with which to pull the image
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Option<String>,
    /// A copy of the module for the bridge, which Istio pulls without that Secret [default: --image]
    #[arg(long, value_name = "oci://REF", value_parser = parse_image)]
    bridge_image: Option<String>,
    /// Print a TrafficExtension (Istio 1.30 and later) in place of a WasmPlugin
    #[arg(long)]
    traffic_extension: bool,
    /// Print the password itself, and not a reference to it
    #[arg(long)]
    inline_secrets: bool,
    #[command(flatten)]
    redis: RedisFlags,
    /// The Kubernetes Secret, and the key in it, that holds the password
    #[arg(long, value_name = "NAME/KEY", value_parser = parse_secret, group = "password")]
    #[arg(conflicts_with = "inline_secrets")]
    redis_secret: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Proxy {
    Gateway,
    Sidecar,
    Waypoint,
}

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
enum FailStrategy {
    #[value(name = "FAIL_CLOSE", alias = "close")]
    #[serde(rename = "FAIL_CLOSE")]
    Close,
    #[value(name = "FAIL_OPEN", alias = "open")]
    #[serde(rename = "FAIL_OPEN")]
    Open,
    #[value(name = "FAIL_RELOAD", alias = "reload")]
    #[serde(rename = "FAIL_RELOAD")]
    Reload,
}

#[derive(Clone)]
struct Secret {
    name: String,
    key: String,
}

impl Secret {
    fn mount_path(&self) -> String {
        format!("/etc/weir/{}", self.name)
    }
}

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
    let load::Loaded { policy, mut document } = load::policy(&arguments.policy)?;
    let name = arguments.name.clone().unwrap_or_else(|| default_name(&policy.domain));
    advice::warn(arguments, &policy);

    let mut resources = Vec::new();
    let mut notes = String::new();
    if policy.store == Store::Redis {
        // Each policy on a workload gets its own way to Redis.
        let cluster = match policy.redis.envoy_cluster.as_str() {
            "weir" => format!("{name}_{:.56}", arguments.namespace),
            chosen => chosen.to_owned(),
        };
        document["redis"]["envoyCluster"] = json!(cluster);
        let spec = envoy_filter(arguments, &policy, &cluster)?;
        resources.push(resource(
            arguments,
            "networking.istio.io/v1alpha3",
            "EnvoyFilter",
            &name,
            spec,
        ));
        notes = advice::workload_changes(arguments)?;
        eprint!("{notes}");
    }
    let (kind, spec) = plugin(arguments, &document);
    resources.push(resource(arguments, "extensions.istio.io/v1alpha1", kind, &name, spec));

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

fn plugin(arguments: &Arguments, policy: &Value) -> (&'static str, Value) {
    // After authentication, so that JWT claims are there.
    let mut spec = merged(target(arguments, "selector", "matchLabels"), json!({"phase": "AUTHZ"}));
    if arguments.proxy == Proxy::Sidecar {
        // Or the workload's own outgoing calls would be counted too.
        spec["match"] = json!([{"mode": "SERVER"}]);
    }
    let mut module = json!({"url": arguments.image, "failStrategy": arguments.fail_strategy});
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

/// Never refers to the plugin, whose generated name changes between versions of Istio.
fn envoy_filter(arguments: &Arguments, policy: &Policy, cluster: &str) -> Result<Value> {
    let mounted = arguments
        .redis_secret
        .as_ref()
        .map(|it| Password::File([it.mount_path(), it.key.clone()].iter().collect()));
    let redis = arguments.redis.target(mounted)?;
    let wiring = Wiring {
        name: cluster,
        policy,
        redis: &redis,
        trusted_ca: trusted_ca(arguments)?,
        inline_secrets: arguments.inline_secrets,
    };

    // Istio's agent fetches only the modules that come by extension discovery. If it cannot, it
    // puts an RBAC filter that denies everything in the module's place.
    let types = [NETWORK_WASM, "envoy.extensions.filters.network.rbac.v3.RBAC"].map(type_url);
    let source = json!({"ads": {}, "resource_api_version": "V3"});
    let bridge_filter = json!({"name": wiring.bridge_name(), "config_discovery": {"config_source": source, "type_urls": types}});
    let image = arguments.bridge_image.as_ref().unwrap_or(&arguments.image);
    let code = match image.strip_prefix("file://") {
        Some(path) => json!({"local": {"filename": path}}),
        // "nil" is the agent's word for no checksum.
        None => {
            json!({"remote": {"http_uri": {"uri": image, "cluster": "_", "timeout": "30s"}, "sha256": "nil"}})
        }
    };

    let [to_bridge, to_redis] = wiring.clusters()?;
    let context = if arguments.proxy == Proxy::Gateway { "GATEWAY" } else { "SIDECAR_INBOUND" };
    let patches = [
        ("CLUSTER", to_redis),
        ("CLUSTER", to_bridge),
        ("LISTENER", wiring.listener(&bridge_filter)),
        (
            "EXTENSION_CONFIG",
            json!({"name": wiring.bridge_name(), "typed_config": wiring.bridge(&code)}),
        ),
    ];
    let patches = patches.map(|(kind, value)| {
        json!({"applyTo": kind, "match": {"context": context}, "patch": {"operation": "ADD", "value": value}})
    });
    Ok(merged(target(arguments, "workloadSelector", "labels"), json!({"configPatches": patches})))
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

fn parse_label(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    ensure!(
        is_plain && (1..=63).contains(&text.len()) && text.trim_matches('-') == text,
        "must be up to 63 lower-case letters, digits and inner hyphens"
    );
    Ok(text.to_owned())
}

fn parse_image(text: &str) -> Result<String> {
    let (scheme, reference) = text.split_once("://").unwrap_or(("oci", text));
    let is_known = matches!(scheme, "oci" | "http" | "https" | "file");
    ensure!(
        is_known && !reference.is_empty() && !reference.contains(' '),
        "must be oci://REGISTRY/NAME:TAG"
    );
    Ok(format!("{scheme}://{reference}"))
}

fn parse_selector(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty() && !text.contains('*'));
    let (key, value) = pair.context("must be KEY=VALUE, with no wildcard")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn parse_secret(text: &str) -> Result<Secret> {
    let is_name = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
    };
    let (name, key) = text
        .split_once('/')
        .filter(|(name, key)| is_name(name) && is_name(key))
        .context("must be NAME/KEY")?;
    Ok(Secret { name: name.to_owned(), key: key.to_owned() })
}
