//! `weir import envoy-gateway`.
//!
//! Each BackendTrafficPolicy holds on some routes (`targets`), where each of its rules picks requests
//! (`selectors`) and becomes one of Weir's (`rules`).

mod rules;
mod selectors;
mod targets;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::Options;
use super::draft::Draft;
use super::node::{Node, Parsed};
use crate::input::yaml;

#[derive(clap::Args)]
pub struct Arguments {
    /// The BackendTrafficPolicies, all of them, with their routes and Gateways
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Only this Gateway's limits, if the files have several
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let files = Parsed::with_embedded(&arguments.files, yaml::MAX_FILE_BYTES * 16, "failClosed")?;
    let resources: Vec<Node> = files.iter().flat_map(Parsed::roots).collect();
    if let Some(unknown) = resources.iter().find(|it| it.text("kind").is_none()) {
        return Err(unknown.fault("has no `kind`, so it is no Kubernetes resource"));
    }
    let of_kind = |kind: &'static str| resources.iter().filter(move |it| it.is("kind", kind));
    ensure!(
        of_kind("BackendTrafficPolicy").any(|it| it.get("spec.rateLimit").is_some()),
        "these files have no BackendTrafficPolicy with a `rateLimit`"
    );

    let mut draft = Draft::default();
    draft.differ("A refused request costs nothing. Envoy Gateway charges it to the other limits that it meets.");
    draft.differ("Counters start afresh, and refusals have Weir's own body and headers. A gRPC caller gets RESOURCE_EXHAUSTED, and not UNAVAILABLE.");
    let (domain, limits) = targets::limits(&resources, arguments.gateway.as_deref(), &mut draft)?;
    draft.settings.insert("domain".to_owned(), json!(domain));
    let hiding = of_kind("ClientTrafficPolicy")
        .find(|it| it.flag("spec.headers.disableRateLimitHeaders") == Some(true));
    if let Some(policy) = hiding {
        draft.settings.insert("responseHeaders".to_owned(), json!("none"));
        draft.differ(format!(
            "No listener sends rate limit headers, since {} turns them off.",
            policy.place()
        ));
    }
    let fails_closed =
        of_kind("EnvoyGateway").any(|it| it.flag("rateLimit.failClosed") == Some(true));
    for section in &limits {
        rules::add(section, fails_closed, &mut draft);
    }
    draft.finish("Envoy Gateway", &arguments.options)
}
