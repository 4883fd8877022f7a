//! `weir import ratelimit`.
//!
//! Envoy's half says which requests (`proxies`, `scopes`) send which descriptors (`actions`). The
//! service's half is a tree (`service`), which gives each descriptor its limit (`hits`). Hits on one
//! counter become one rule (`rules`).

mod actions;
mod hits;
mod istio;
mod matchers;
mod proxies;
mod rules;
mod scopes;
mod service;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use self::service::Service;
use super::Options;
use super::draft::Draft;
use super::node::Parsed;

/// A `/config_dump` has every cluster of a mesh.
const MAX_ENVOY_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The service's files, or the ConfigMap that holds them
    #[arg(value_name = "CONFIG", required = true)]
    configs: Vec<PathBuf>,
    /// A bootstrap or its ConfigMap, a /config_dump or Istio EnvoyFilters; repeat it for several files
    #[arg(long, value_name = "FILE", required = true)]
    envoy: Vec<PathBuf>,
    /// Only this listener, or for EnvoyFilters this workloadSelector, as in istio=ingressgateway
    #[arg(long, value_name = "NAME")]
    listener: Option<String>,
    /// Envoy's --service-cluster, for the source_cluster action [default: the bootstrap's node.cluster]
    #[arg(long, value_name = "NAME")]
    service_cluster: Option<String>,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let mut draft = Draft::default();
    let service = Service::read(&arguments.configs)?;
    let files = Parsed::with_embedded(&arguments.envoy, MAX_ENVOY_BYTES, "ratelimit.v3.")?;
    let roots: Vec<_> = files.iter().flat_map(Parsed::roots).collect();
    let mut managers = [proxies::managers(&roots)?, istio::managers(&roots, &mut draft)].concat();
    ensure!(
        !managers.is_empty(),
        "--envoy has no envoy.filters.http.ratelimit filter; give the file that adds it too"
    );
    let listeners: Vec<String> = managers.iter().map(|manager| manager.listener.clone()).collect();
    managers
        .retain(|manager| arguments.listener.as_ref().is_none_or(|name| manager.listener == *name));
    ensure!(
        !managers.is_empty(),
        "no such listener has the filter; these do: {}",
        listeners.join(", ").escape_debug()
    );

    draft.differ(
        "A refused request costs nothing. The service charges it to every limit that it meets.",
    );
    draft.differ("Counters start afresh, and refusals have Weir's own body and headers.");
    let service_cluster =
        arguments.service_cluster.clone().or_else(|| proxies::service_cluster(&roots));
    let scopes = scopes::of(&managers, &mut draft);
    let hits: Vec<_> = scopes
        .iter()
        .enumerate()
        .flat_map(|(place, scope)| {
            hits::of(place, scope, &service, service_cluster.as_deref(), &mut draft)
        })
        .collect();
    draft.settings.insert(
        "domain".to_owned(),
        json!(scopes.first().map_or("imported", |scope| &scope.domain)),
    );
    rules::add(&hits, &scopes, &service, &mut draft);
    let unused = service
        .limited()
        .filter(|descriptor| !hits.iter().any(|hit| hit.descriptor.id == descriptor.id));
    let unused: Vec<String> =
        unused.map(|descriptor| format!("{} ({})", descriptor.path, descriptor.place)).collect();
    if !unused.is_empty() {
        draft.differ(format!(
            "These have no rule, since no action here leads to them: {}.",
            unused.join("; ")
        ));
    }
    draft.finish("envoyproxy/ratelimit", &arguments.options)
}
