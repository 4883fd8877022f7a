//! The flags of `weir istio`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::deploy::wiring::FailStrategy;
use crate::input::redis_target::RedisFlags;

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON. Several files with one domain, or a folder of them, become one
    #[arg(value_name = "POLICY", required = true)]
    pub(super) policies: Vec<PathBuf>,
    /// The module's image, as `weir image` writes it
    #[arg(long, value_name = "oci://REF", value_parser = parse_image)]
    pub(super) image: String,
    /// The workload's namespace
    #[arg(long, value_name = "NS", value_parser = parse_label)]
    pub(super) namespace: String,
    /// The kind of proxy
    #[arg(long = "for", value_name = "PROXY")]
    pub(super) proxy: Proxy,
    /// A label of the workload; repeat it, or separate several with commas
    #[arg(long, value_name = "K=V", value_parser = parse_selector, value_delimiter = ',')]
    #[arg(required_unless_present = "gateway", conflicts_with = "gateway")]
    pub(super) selector: Vec<(String, String)>,
    /// The name of the Kubernetes Gateway, which a waypoint also is
    #[arg(long, value_name = "NAME")]
    pub(super) gateway: Option<String>,
    /// The resources' name [default: weir-DOMAIN]
    #[arg(long, value_parser = parse_label)]
    pub(super) name: Option<String>,
    /// Where Weir stands among Istio's own filters
    #[arg(long, default_value = "AUTHZ", ignore_case = true)]
    pub(super) phase: Phase,
    /// What happens to requests if the module cannot be loaded, or fails [default: FAIL_CLOSE, or FAIL_OPEN if every rule is in shadow]
    #[arg(long, value_name = "STRATEGY", ignore_case = true)]
    pub(super) fail_strategy: Option<FailStrategy>,
    /// The Secret with which to pull the image
    #[arg(long, value_name = "NAME")]
    pub(super) image_pull_secret: Option<String>,
    /// A copy of the module for the body reader, which Istio pulls without that Secret [default: --image]
    #[arg(long, visible_alias = "bridge-image", value_name = "oci://REF", value_parser = parse_image)]
    pub(super) reader_image: Option<String>,
    /// Print a TrafficExtension (Istio 1.30 and later) in place of a WasmPlugin
    #[arg(long)]
    pub(super) traffic_extension: bool,
    /// Print the password itself, and not a reference to it
    #[arg(long)]
    pub(super) inline_secrets: bool,
    #[command(flatten)]
    pub(super) redis: RedisFlags,
    /// The Kubernetes Secret, and the key in it, that holds the password
    #[arg(long, value_name = "NAME/KEY", value_parser = parse_secret, group = "password")]
    #[arg(conflicts_with = "inline_secrets")]
    pub(super) redis_secret: Option<Secret>,
    /// The Kubernetes TLS Secret that holds a client certificate for rediss://
    #[arg(long, value_name = "NAME", value_parser = parse_secret_name, conflicts_with = "redis_cert")]
    pub(super) redis_cert_secret: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Proxy {
    Gateway,
    Sidecar,
    Waypoint,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[value(rename_all = "UPPER")]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Phase {
    /// Before RequestAuthentication, to shield it; there are no claims yet
    Authn,
    /// After RequestAuthentication, and before AuthorizationPolicy
    Authz,
    /// After AuthorizationPolicy, so that denied requests spend nothing
    Stats,
}

#[derive(Clone)]
pub(super) struct Secret {
    pub(super) name: String,
    pub(super) key: String,
}

pub(super) fn parse_label(text: &str) -> Result<String> {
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

fn parse_secret_name(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
    ensure!(is_plain && !text.is_empty(), "must be letters, digits, hyphens, underscores and dots");
    Ok(text.to_owned())
}

fn parse_secret(text: &str) -> Result<Secret> {
    let parse = |(name, key)| {
        Some(Secret { name: parse_secret_name(name).ok()?, key: parse_secret_name(key).ok()? })
    };
    text.split_once('/').and_then(parse).context("must be NAME/KEY")
}
