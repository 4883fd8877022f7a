//! `weir envoy`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir::policy::Store;

use crate::redis_target::{Endpoint, RedisFlags};
use crate::wiring::{self, DRAIN_CLOSE, Wiring, merged, socket_address, typed};
use crate::{load, output};

const UPSTREAM: &str = "upstream";

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON
    policy: PathBuf,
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
    /// The module, as Envoy will find it [default: the installed one]
    #[arg(long, value_name = "FILE")]
    wasm: Option<PathBuf>,
    /// Print only the pieces to add to an existing bootstrap
    #[arg(long)]
    fragments: bool,
    /// Print the password itself, and not a reference to it
    #[arg(long)]
    inline_secrets: bool,
    #[command(flatten)]
    redis: RedisFlags,
}

/// What Weir adds to a bootstrap.
#[derive(Default)]
struct Pieces {
    http_filter: Value,
    listeners: Vec<Value>,
    clusters: Vec<Value>,
    top_level: Value,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let Pieces { http_filter, mut listeners, mut clusters, top_level } = pieces(arguments)?;
    let (Some(listen), Some(upstream), false) =
        (arguments.listen, &arguments.upstream, arguments.fragments)
    else {
        let mut fragments = json!({"http_filters": [http_filter]});
        if !clusters.is_empty() {
            fragments["static_resources"] = json!({"listeners": listeners, "clusters": clusters});
        }
        let advice = "# Put the HTTP filter before the router, and after jwt_authn or ext_authz.\n\
                      # Merge the rest into the top level of the bootstrap.\n";
        return Ok(format!("{advice}{}", output::yaml(&merged(fragments, top_level))?));
    };

    let is_taken = clusters.iter().any(|cluster| cluster["name"] == UPSTREAM);
    ensure!(
        !is_taken,
        "redis.envoyCluster cannot be `{UPSTREAM}`, the name of the upstream's cluster"
    );
    listeners.insert(0, http_listener(listen, &http_filter));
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

fn pieces(arguments: &Arguments) -> Result<Pieces> {
    let load::Loaded { policy, document } = load::policy(&arguments.policy)?;
    let module = arguments
        .wasm
        .as_ref()
        .map_or_else(installed_module, |path| Ok(std::path::absolute(path)?))?;
    let code = json!({"local": {"filename": module}});
    // Compact if it is long, since white space counts towards the limit on its size.
    let text = Some(format!("{document:#}"))
        .filter(|text| text.len() < 16_384)
        .unwrap_or(document.to_string());
    let http_filter = json!({
        "name": "weir",
        "typed_config": typed("envoy.extensions.filters.http.wasm.v3.Wasm", wiring::plugin("weir", &code, &text)),
    });
    if policy.store == Store::Local {
        if !arguments.redis.urls.is_empty() {
            output::warn("--redis is not used, since the policy has `store: local`");
        }
        return Ok(Pieces { http_filter, ..Pieces::default() });
    }

    let redis = arguments.redis.target(None)?;
    let ca = arguments.redis.redis_ca.as_ref().map(std::path::absolute).transpose()?;
    let ca = ca.or_else(|| openssl_probe::probe().cert_file);
    ensure!(
        ca.is_some() || !redis.tls,
        "this system has no bundle of root certificates; give --redis-ca FILE"
    );
    let wiring = Wiring {
        name: &policy.redis.envoy_cluster,
        policy: &policy,
        redis: &redis,
        trusted_ca: json!({"filename": ca}),
        inline_secrets: arguments.inline_secrets,
    };
    let internal_listeners = "envoy.extensions.bootstrap.internal_listener.v3.InternalListener";
    Ok(Pieces {
        http_filter,
        listeners: vec![wiring.listener(
            &json!({"name": wiring.bridge_name(), "typed_config": wiring.bridge(&code)}),
        )],
        clusters: wiring.clusters()?.into(),
        top_level: json!({
            "bootstrap_extensions": [{
                "name": "envoy.bootstrap.internal_listener",
                "typed_config": typed(internal_listeners, json!({"buffer_size_kb": 64})),
            }],
            "layered_runtime": {"layers": [{"name": "weir", "static_layer": {DRAIN_CLOSE: 0}}]},
        }),
    })
}

/// Where `make install` puts it, or beside the command as in `dist` and the archive.
fn installed_module() -> Result<PathBuf> {
    let command = std::env::current_exe()?.canonicalize()?;
    let folder = command.parent().unwrap_or(Path::new("/"));
    let mut places = ["weir.wasm", "../lib/weir/weir.wasm"].into_iter();
    places.find_map(|place| folder.join(place).canonicalize().ok()).context(
        "the module, weir.wasm, is not installed with this command. Run `make install` in Weir's source, \
         or take it from a release archive or `make build`, and give --wasm FILE",
    )
}

fn http_listener(listen: SocketAddr, weir: &Value) -> Value {
    let router = typed("envoy.extensions.filters.http.router.v3.Router", json!({}));
    let manager = json!({
        "stat_prefix": "ingress",
        // Envoy then appends the peer to x-forwarded-for, which `ip` relies on.
        "use_remote_address": true,
        "http_filters": [weir, {"name": "envoy.filters.http.router", "typed_config": router}],
        "route_config": {"virtual_hosts": [{
            "name": "all",
            "domains": ["*"],
            // Envoy's default timeout would cut a streamed response off after 15 s.
            "routes": [{"name": "default", "match": {"prefix": "/"}, "route": {"cluster": UPSTREAM, "timeout": "0s"}}],
        }]},
    });
    let manager = typed(
        "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        manager,
    );
    json!({
        "name": "ingress",
        "address": socket_address(&listen.ip().to_string(), listen.port()),
        "filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}]}],
    })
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
