//! `weir envoy`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir::policy::{Attribute, Policy, Store};

use crate::deploy::wiring::{self, DRAIN_CLOSE, FailStrategy, Wiring, socket_address, typed};
use crate::deploy::{access_log, module};
use crate::input::load;
use crate::input::redis_target::{Endpoint, RedisFlags};
use crate::output::{self, merged};

const UPSTREAM: &str = "upstream";

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON. Several files with one domain, or a folder of them, become one
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// Where Envoy listens
    #[arg(long, value_name = "IP:PORT", required_unless_present = "fragments")]
    listen: Option<SocketAddr>,
    /// Where Envoy sends the requests that pass
    #[arg(long, value_name = "HOST:PORT", value_parser = Endpoint::parse, required_unless_present = "fragments")]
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
    /// Names the filter, clusters, listener and runtime layer, so that two sets of --fragments fit
    /// one bootstrap [default: weir]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// What happens to requests if the module fails
    #[arg(long, value_name = "STRATEGY", default_value = "FAIL_CLOSE", ignore_case = true)]
    fail_strategy: FailStrategy,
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
    top_level: Value,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let load::Loaded { policy, document } =
        arguments.redis.complete(load::one_policy(&arguments.policies)?)?;
    let Pieces { http_filters, mut listeners, mut clusters, top_level } =
        pieces(arguments, &policy, document)?;
    let mut manager = json!({"http_filters": http_filters});
    if let Some(path) = &arguments.access_log {
        manager["access_log"] = access_log::settings(&std::path::absolute(path)?, &policy);
    }
    let (Some(listen), Some(upstream), false) =
        (arguments.listen, &arguments.upstream, arguments.fragments)
    else {
        let mut fragments = manager;
        if !clusters.is_empty() {
            fragments["static_resources"] = json!({"listeners": listeners, "clusters": clusters});
        }
        return Ok(format!(
            "{}{}",
            advice(arguments, &policy),
            output::yaml(&merged(fragments, top_level))?
        ));
    };

    let is_taken = clusters.iter().any(|cluster| cluster["name"] == UPSTREAM);
    ensure!(
        !is_taken,
        "redis.envoyCluster cannot be `{UPSTREAM}`, the name of the upstream's cluster"
    );
    listeners.insert(0, http_listener(listen, manager, &policy));
    clusters.insert(0, upstream_cluster(upstream, arguments.upstream_http2));
    let mut bootstrap = merged(
        json!({"static_resources": {"listeners": listeners, "clusters": clusters}}),
        top_level,
    );
    if let Some(admin) = arguments.admin {
        bootstrap["admin"] =
            json!({"address": socket_address(&admin.ip().to_string(), admin.port())});
    }
    output::yaml(&bootstrap)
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
    if arguments.name.is_some() && policy.store == Store::Redis {
        lines.push(
            "One bootstrap takes only one internal_listener extension, which all sets share."
                .to_owned(),
        );
    }
    if policy.rules.iter().flat_map(|rule| rule.attributes()).any(|it| *it == Attribute::Ip) {
        lines.push("The connection manager needs `use_remote_address: true`, or a client can choose its own `ip`.".to_owned());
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

fn parse_name(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    ensure!(
        is_plain && (1..=100).contains(&text.len()),
        "must be up to 100 letters, digits, hyphens, underscores and dots"
    );
    Ok(text.to_owned())
}

fn pieces(arguments: &Arguments, policy: &Policy, mut document: Value) -> Result<Pieces> {
    let name = arguments.name.as_deref().unwrap_or("weir");
    let cluster =
        if policy.redis.envoy_cluster == "weir" { name } else { &policy.redis.envoy_cluster };
    if cluster != policy.redis.envoy_cluster && policy.store == Store::Redis {
        document["redis"]["envoyCluster"] = json!(cluster);
    }
    let file =
        arguments.wasm.as_ref().map_or_else(module::file, |path| Ok(std::path::absolute(path)?))?;
    let code = json!({"local": {"filename": file}});
    let (text, strategy, reader) =
        (wiring::policy_text(&document), arguments.fail_strategy, format!("{name}_body"));
    let reader = policy.reads_body.then(|| json!({"name": reader, "typed_config": wiring::body_reader(&reader, &code, &text, false, strategy)}));
    let filter =
        json!({"name": name, "typed_config": wiring::http_filter(name, &code, &text, strategy)});
    let http_filters = reader.into_iter().chain([filter]).collect();
    if policy.store == Store::Local {
        if !arguments.redis.urls.is_empty() {
            output::warn("--redis is not used, since the policy has `store: local`");
        }
        return Ok(Pieces { http_filters, ..Pieces::default() });
    }

    let redis = arguments.redis.target(policy, None)?;
    let ca = arguments.redis.redis_ca.as_ref().map(std::path::absolute).transpose()?;
    let ca = ca.or_else(|| openssl_probe::probe().cert_file);
    ensure!(
        ca.is_some() || !redis.tls,
        "this system has no bundle of root certificates; give --redis-ca FILE"
    );
    let wiring = Wiring {
        name: cluster,
        policy,
        redis: &redis,
        trusted_ca: json!({"filename": ca}),
        inline_secrets: arguments.inline_secrets,
    };
    let internal_listeners = "envoy.extensions.bootstrap.internal_listener.v3.InternalListener";
    Ok(Pieces {
        http_filters,
        listeners: vec![wiring.listener()],
        clusters: wiring.clusters()?.into(),
        top_level: json!({
            "bootstrap_extensions": [{
                "name": "envoy.bootstrap.internal_listener",
                "typed_config": typed(internal_listeners, json!({"buffer_size_kb": 64})),
            }],
            "layered_runtime": {"layers": [{"name": name, "static_layer": {DRAIN_CLOSE: 0}}]},
        }),
    })
}

fn http_listener(listen: SocketAddr, mut own: Value, policy: &Policy) -> Value {
    let router = typed("envoy.extensions.filters.http.router.v3.Router", json!({}));
    let router = json!({"name": "envoy.filters.http.router", "typed_config": router});
    own["http_filters"].as_array_mut().into_iter().for_each(|filters| filters.push(router.clone()));
    let manager = json!({
        "stat_prefix": "ingress",
        // Envoy then appends the peer to x-forwarded-for, which `ip` relies on.
        "use_remote_address": true,
        "http_filters": null,
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": [{
            "name": "all",
            "domains": ["*"],
            // Envoy's default timeout would cut a streamed response off after 15 s.
            "routes": [{"name": "default", "match": {"prefix": "/"}, "route": {"cluster": UPSTREAM, "timeout": "0s"}}],
        }]},
    });
    let manager = typed(
        wiring::MANAGER,
        merged(merged(manager, own), wiring::http2_options(policy).unwrap_or_default()),
    );
    let mut listener = json!({
        "name": "ingress",
        "address": socket_address(&listen.ip().to_string(), listen.port()),
        "filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}]}],
    });
    if policy.reads_body {
        listener["per_connection_buffer_limit_bytes"] = json!(wiring::buffer_bytes(policy));
    }
    listener
}

fn upstream_cluster(upstream: &Endpoint, http2: bool) -> Value {
    let mut cluster = wiring::cluster(UPSTREAM, std::slice::from_ref(upstream));
    // Envoy's default of 1,024 would answer 503 to part of a burst that the policy allows.
    let most = 65_536;
    cluster["circuit_breakers"] = json!({"thresholds": [{"max_connections": most, "max_pending_requests": most, "max_requests": most}]});
    if http2 {
        let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
        let options = typed(name, json!({"explicit_http_config": {"http2_protocol_options": {}}}));
        cluster["typed_extension_protocol_options"] = json!({name: options});
    }
    cluster
}
