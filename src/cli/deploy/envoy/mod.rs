//! `weir envoy`.

mod bootstrap;
mod filters;
mod into;
pub mod live;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_core::lifecycle::UNNAMED_NODE;
use weir_core::policy::{Attribute, Policy, Store};

use self::bootstrap::UPSTREAM;
use self::filters::Deployment;
use super::wiring::{self, DRAIN_CLOSE, FailStrategy, Wiring, socket_address};
use super::{access_log, module, parse_name};
use crate::input::load::{self, Loaded};
use crate::input::redis_target::{Endpoint, RedisFlags};
use crate::output::{self, merged};

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON. Several files with one domain, or a folder of them, become one
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// Where Envoy listens
    #[arg(long, value_name = "IP:PORT", required_unless_present_any = ["fragments", "into"])]
    listen: Option<SocketAddr>,
    /// Where Envoy sends the requests that pass
    #[arg(long, value_name = "HOST:PORT", value_parser = Endpoint::parse, required_unless_present_any = ["fragments", "into"])]
    upstream: Option<Endpoint>,
    /// Speak HTTP/2 to the upstream, as gRPC needs
    #[arg(long)]
    upstream_http2: bool,
    /// Where Envoy's admin interface listens; it serves the metrics
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<SocketAddr>,
    /// The module, as Envoy will find it [default: this command's own, written out if need be]
    #[arg(long, value_name = "FILE")]
    wasm: Option<PathBuf>,
    /// Log each request to this file, as JSON with Weir's verdict, which `weir replay` reads
    #[arg(long, value_name = "PATH")]
    access_log: Option<PathBuf>,
    /// Print only the pieces to add to an existing bootstrap
    #[arg(long)]
    fragments: bool,
    /// Print this bootstrap of your own with Weir added, or replaced. Its comments are not kept
    #[arg(long, value_name = "BOOTSTRAP", conflicts_with_all = ["fragments", "listen", "upstream", "upstream_http2", "admin"])]
    into: Option<PathBuf>,
    /// With --into, only this listener; repeat it for several [default: all]
    #[arg(long, value_name = "NAME", requires = "into")]
    listener: Vec<String>,
    /// Keep the policy in this folder, which Envoy watches, so that `weir apply` can change it
    #[arg(long, value_name = "DIR")]
    live: Option<PathBuf>,
    /// Names the filter, clusters, listener and runtime layer, so that two Weirs fit
    /// one bootstrap [default: weir]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// What happens to requests if the module fails [default: FAIL_CLOSE, or FAIL_OPEN if every rule is in shadow]
    #[arg(long, value_name = "STRATEGY", ignore_case = true)]
    fail_strategy: Option<FailStrategy>,
    /// Print the password itself, and not a reference to it
    #[arg(long)]
    inline_secrets: bool,
    #[command(flatten)]
    redis: RedisFlags,
}

/// What Weir adds to a bootstrap.
#[derive(Default)]
struct Pieces {
    http_filters: Vec<Value>,
    listeners: Vec<Value>,
    clusters: Vec<Value>,
    access_log: Option<Value>,
    /// For a bootstrap that has none.
    node: Option<Value>,
    extension: Option<Value>,
    runtime_layer: Option<Value>,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let loaded = arguments.redis.complete(load::one_policy(&arguments.policies)?)?;
    let mut deployment = deployment(arguments, &loaded.policy)?;
    let pieces = pieces(arguments, &deployment, &loaded)?;
    let text = match (&arguments.into, arguments.listen.zip(arguments.upstream.as_ref())) {
        (Some(path), _) => {
            into::merge(path, &arguments.listener, pieces, &mut deployment, &loaded.policy)?
        }
        (None, Some(ends)) if !arguments.fragments => {
            output::yaml(&whole(arguments, pieces, ends, &loaded.policy)?)?
        }
        (None, _) => {
            advice(arguments, &loaded.policy) + &output::yaml(&fragments(pieces, &loaded.policy))?
        }
    };
    // Last, since a running proxy follows it at once.
    if let Some(folder) = &arguments.live {
        live::install(folder, &deployment, &loaded)?;
    }
    Ok(text)
}

fn deployment(arguments: &Arguments, policy: &Policy) -> Result<Deployment> {
    let module =
        arguments.wasm.as_ref().map_or_else(module::file, |path| Ok(std::path::absolute(path)?))?;
    let name = arguments.name.clone().unwrap_or("weir".to_owned());
    let mut deployment = Deployment::new(name, module, arguments.fail_strategy, policy);
    deployment.log_format = arguments.access_log.as_ref().map(|_| access_log::format(policy));
    Ok(deployment)
}

impl Pieces {
    /// Those of the connection manager.
    fn manager(&mut self) -> Value {
        let mut manager = json!({"http_filters": std::mem::take(&mut self.http_filters)});
        self.access_log.take().into_iter().for_each(|log| manager["access_log"] = json!([log]));
        manager
    }

    fn top_level(self) -> Value {
        let mut top = self.node.map_or(json!({}), |node| json!({"node": node}));
        if !self.clusters.is_empty() {
            top["static_resources"] =
                json!({"listeners": self.listeners, "clusters": self.clusters});
        }
        self.extension.into_iter().for_each(|it| top["bootstrap_extensions"] = json!([it]));
        self.runtime_layer
            .into_iter()
            .for_each(|it| top["layered_runtime"] = json!({"layers": [it]}));
        top
    }
}

fn whole(
    arguments: &Arguments,
    mut pieces: Pieces,
    (listen, upstream): (SocketAddr, &Endpoint),
    policy: &Policy,
) -> Result<Value> {
    let is_taken = pieces.clusters.iter().any(|cluster| cluster["name"] == UPSTREAM);
    ensure!(
        !is_taken,
        "redis.envoyCluster cannot be `{UPSTREAM}`, the name of the upstream's cluster"
    );
    let manager = pieces.manager();
    pieces.listeners.insert(0, bootstrap::http_listener(listen, manager, policy));
    pieces.clusters.insert(0, bootstrap::upstream_cluster(upstream, arguments.upstream_http2));
    let mut bootstrap = pieces.top_level();
    if let Some(admin) = arguments.admin {
        bootstrap["admin"] =
            json!({"address": socket_address(&admin.ip().to_string(), admin.port())});
    }
    Ok(bootstrap)
}

fn fragments(mut pieces: Pieces, policy: &Policy) -> Value {
    let mut manager = pieces.manager();
    if wiring::first_reader(policy, |it| *it == Attribute::Ip).is_some() {
        manager["use_remote_address"] = json!(true);
    }
    merged(manager, pieces.top_level())
}

/// What the bootstrap that takes the fragments needs besides.
fn advice(arguments: &Arguments, policy: &Policy) -> String {
    let mut lines = vec![
        "Put the HTTP filters before the router, and after cors, jwt_authn or ext_authz."
            .to_owned(),
        "Merge the rest into the top level of the bootstrap.".to_owned(),
    ];
    if arguments.access_log.is_some() {
        lines.insert(1, "Add access_log to the connection manager.".to_owned());
    }
    if arguments.live.is_some() {
        lines.push("Leave `node` out if the bootstrap has one.".to_owned());
    }
    if arguments.name.is_some() && policy.store == Store::Redis {
        lines.push(
            "One bootstrap takes only one internal_listener extension, which all sets share."
                .to_owned(),
        );
    }
    if wiring::first_reader(policy, |it| *it == Attribute::Ip).is_some() {
        lines.insert(1, "Set use_remote_address in the connection manager, or a client can choose its own `ip`.".to_owned());
    }
    if policy.reads_body {
        lines.push(format!(
            "The listener needs `per_connection_buffer_limit_bytes: {}`, to hold a body.",
            wiring::buffer_bytes(policy)
        ));
        lines.push("Over HTTP/2, so much is needed in `initial_stream_window_size`. Leave `proxy_100_continue` off.".to_owned());
    }
    lines.iter().map(|line| format!("# {line}\n")).collect()
}

fn pieces(arguments: &Arguments, deployment: &Deployment, loaded: &Loaded) -> Result<Pieces> {
    let policy = &loaded.policy;
    let http_filters = match &arguments.live {
        Some(folder) => live::watching_filters(&std::path::absolute(folder)?, deployment),
        None => deployment.filters(loaded, None),
    };
    let log_path = arguments.access_log.as_ref().map(std::path::absolute).transpose()?;
    let access_log = log_path
        .zip(deployment.log_format.as_ref())
        .map(|(path, format)| access_log::settings(&deployment.access_log_name(), &path, format));
    let node =
        arguments.live.as_ref().map(|_| json!({"id": UNNAMED_NODE, "cluster": UNNAMED_NODE}));
    let Some(way) = &deployment.redis else {
        arguments.redis.warn_if_given();
        return Ok(Pieces { http_filters, access_log, node, ..Pieces::default() });
    };

    let redis = arguments.redis.target(policy, None)?;
    let ca = arguments.redis.redis_ca.as_ref().map(std::path::absolute).transpose()?;
    let ca = ca.or_else(|| openssl_probe::probe().cert_file);
    ensure!(
        ca.is_some() || !redis.tls,
        "this system has no bundle of root certificates; give --redis-ca FILE"
    );
    let wiring = Wiring {
        name: &way.cluster,
        policy,
        redis: &redis,
        trusted_ca: json!({"filename": ca}),
        inline_secrets: arguments.inline_secrets,
    };
    Ok(Pieces {
        http_filters,
        listeners: vec![wiring.listener()],
        clusters: wiring.clusters()?.into(),
        access_log,
        node,
        extension: Some(wiring::internal_listeners()),
        runtime_layer: Some(json!({"name": deployment.name, "static_layer": {DRAIN_CLOSE: 0}})),
    })
}
