//! The proxies under test. All have the same limit, key and response headers.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::client::Request;
use crate::support::envoy::manager;
use crate::support::process::Process;
use crate::support::*;

pub const PLAIN: &str = "Plain Envoy";
/// High enough never to refuse, and slow enough that every key stays alive.
const LIMIT: u64 = 10_000_000;
const PERIOD_DAYS: u64 = 366;

pub struct Case {
    pub name: &'static str,
    pub expects: Expects,
    pub connections: usize,
    /// One for each key.
    pub requests: Vec<Request>,
    pub envoy: Envoy,
    pub redis: Option<Redis>,
    pub service: Option<(Process, TempDir)>,
}

impl Case {
    fn counting(envoy: Envoy, keys: usize) -> Self {
        Self {
            name: "",
            expects: Expects::Counting,
            connections: 64,
            requests: requests(keys),
            envoy,
            redis: None,
            service: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Expects {
    NoLimit,
    Counting,
    CountingAlone,
    Refusals,
}

pub fn rule(fields: Value) -> Value {
    let mut rule = json!({
        "name": "user",
        "match": {"path": {"prefix": "/api/"}},
        "key": "header.x-user",
        "limit": LIMIT,
        "per": format!("{PERIOD_DAYS}d"),
    });
    rule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    rule
}

pub fn requests(keys: usize) -> Vec<Request> {
    (0..keys).map(|key| get("/api/orders").user(&format!("user-{key}"))).collect()
}

pub fn weir_case(upstream: &Upstream, store: &str, rules: Value, keys: usize) -> Case {
    weir_case_with(upstream, store, rules, keys, None)
}

/// Both cases of a pair have the body reader in their chain, but only one's requests are on its `path`.
fn by_user_or_body(path: &str) -> Value {
    let reading = rule(json!({"match": {"path": path, "body.model": "large"}}));
    json!([reading, rule(json!({"name": "rest", "except": {"path": path}}))])
}

/// As a chat request: messages of 200 characters, and the field that is read at the end.
fn with_body(case: Case, bytes: usize) -> Case {
    let message = json!({"role": "user", "content": "A line, \"quoted\".\n".repeat(9)});
    let body = json!({"messages": vec![&message; bytes / (message.to_string().len() + 1)], "model": "large"});
    let connections = if bytes > 100_000 { 2 } else { case.connections };
    Case { requests: vec![post("/api/orders", body.to_string()).user("ada")], connections, ..case }
}

/// A path with the most readings, under every kind of pattern that has to see all of each.
fn costly_case(upstream: &Upstream, bytes: usize) -> Case {
    let regexes = (0..20).map(|n| json!({"regex": format!(".*/v{n}/[a-z]+/[0-9]+")}));
    let prefixes = (0..1000).map(|n| json!({"prefix": format!("/p{n}/"), "ignoreCase": true}));
    let parts = (0..100).map(|n| json!({"contains": format!("/c{n}/")}));
    let costly = rule(
        json!({"name": "costly", "match": {"path": regexes.chain(prefixes).chain(parts).collect::<Value>()}}),
    );
    let piece = "/a%2Fb;x%2Fy/./c//../%41";
    let requests = vec![get(&format!("/api{}", piece.repeat(bytes / piece.len()))).user("ada")];
    Case {
        requests,
        connections: 2,
        ..weir_case(upstream, "redis", json!([costly, rule(json!({}))]), 1)
    }
}

fn weir_case_with(
    upstream: &Upstream,
    store: &str,
    rules: Value,
    keys: usize,
    module: Option<String>,
) -> Case {
    let mut command = weir();
    command.args(["envoy", "--wasm"]).arg(module.map_or(project("dist/weir.wasm"), Into::into));
    let setup = Setup::by(
        command,
        &json!({"domain": "test", "store": store, "rules": rules}).to_string(),
        upstream.port,
    );
    let redis = (store == "redis").then(Redis::start);
    let envoy = redis.iter().fold(setup, |setup, redis| setup.redis(redis.url())).start();
    Case { redis, ..Case::counting(envoy, keys) }
}

/// Envoy with something else in Weir's place.
fn other_case(upstream: &Upstream, keys: usize, adjust: impl FnOnce(Setup) -> Setup) -> Case {
    let setup = Setup::new("{domain: test, store: local, rules: []}", upstream);
    let setup = setup.patch(|bootstrap, _| {
        drop(manager(bootstrap)["http_filters"].as_array_mut().unwrap().remove(0))
    });
    Case::counting(adjust(setup).start(), keys)
}

pub fn start(upstream: &Upstream, is_wanted: impl Fn(&str) -> bool) -> Vec<Case> {
    let exact = |rules: Value, keys| weir_case(upstream, "redis", rules, keys);
    let usual = || rule(json!({}));
    let unlimited = |case: Case| Case { expects: Expects::NoLimit, ..case };
    let limitador = std::env::var("LIMITADOR").ok();

    let recipes: [(&str, &dyn Fn() -> Option<Case>); 22] = [
        (PLAIN, &|| Some(unlimited(other_case(upstream, 10_000, |setup| setup)))),
        ("Wasm filter that does nothing", &|| {
            Some(unlimited(other_case(upstream, 10_000, with_noop)))
        }),
        ("Envoy local_ratelimit, 1 key", &|| Some(other_case(upstream, 1, with_local_ratelimit))),
        ("Limitador redis", &|| {
            Some(limitador_case(upstream, limitador.as_ref()?, "redis", 10_000))
        }),
        ("Limitador redis_cached, 4 keys", &|| {
            Some(limitador_case(upstream, limitador.as_ref()?, "redis_cached", 4))
        }),
        ("Weir exact", &|| Some(exact(usual(), 10_000))),
        ("Earlier Weir exact", &|| {
            let module = std::env::var("BASELINE").ok()?;
            Some(weir_case_with(upstream, "redis", usual(), 10_000, Some(module)))
        }),
        ("Weir exact, 2 KB body unread", &|| {
            Some(with_body(exact(by_user_or_body("/other"), 1), 2_000))
        }),
        ("Weir exact, 2 KB body read", &|| {
            Some(with_body(exact(by_user_or_body("/api/orders"), 1), 2_000))
        }),
        ("Weir exact, 4 MiB body unread", &|| {
            Some(with_body(exact(by_user_or_body("/other"), 1), 4_190_000))
        }),
        ("Weir exact, 4 MiB body read", &|| {
            Some(with_body(exact(by_user_or_body("/api/orders"), 1), 4_190_000))
        }),
        ("Weir exact, costly 5.8 KB path", &|| Some(costly_case(upstream, 5_800))),
        ("Weir exact, costly 58 KB path", &|| Some(costly_case(upstream, 58_000))),
        ("Weir prefetch, 4 keys", &|| Some(exact(rule(json!({"prefetch": true})), 4))),
        ("Weir refusing, 4 keys", &|| {
            Some(Case { expects: Expects::Refusals, ..exact(rule(json!({"limit": 1})), 4) })
        }),
        ("Weir in an outage", &|| {
            Some(Case { expects: Expects::CountingAlone, redis: None, ..exact(usual(), 10_000) })
        }),
        ("Weir store: local", &|| Some(weir_case(upstream, "local", usual(), 10_000))),
        ("Weir, no rule matches", &|| {
            Some(unlimited(exact(rule(json!({"match": {"path": "/other"}})), 10_000)))
        }),
        ("Weir exact, 100,000 keys", &|| Some(exact(usual(), 100_000))),
        ("Weir exact, 640 connections", &|| {
            Some(Case { connections: 640, ..exact(usual(), 10_000) })
        }),
        ("Weir exact, 1,000 rules", &|| {
            let others = (1..1000).map(|n| {
                rule(
                    json!({"name": n, "match": {"path": {"template": format!("/v1/r{n}/{{id}}")}}}),
                )
            });
            Some(exact(others.chain([usual()]).collect(), 10_000))
        }),
        ("Weir exact, 10,000 overrides", &|| {
            let overrides = (0..10_000).map(
                |n| json!({"match": {"header.x-user": format!("user-{n}")}, "limit": LIMIT + 1}),
            );
            Some(exact(rule(json!({"overrides": overrides.collect::<Value>()})), 10_000))
        }),
    ];
    let wanted = recipes.into_iter().filter(|(name, _)| is_wanted(name));
    let cases = wanted.filter_map(|(name, recipe)| Some(Case { name, ..recipe()? }));
    cases.inspect(crate::measure::warm_up).collect()
}

fn with_noop(setup: Setup) -> Setup {
    let code = json!({"local": {"filename": std::env::var("NOOP_WASM").expect("`make bench` sets NOOP_WASM")}});
    setup.filter(
        0,
        "wasm.v3.Wasm",
        json!({"config": {"vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": code}}}),
    )
}

fn with_local_ratelimit(setup: Setup) -> Setup {
    let always = json!({"default_value": {"numerator": 100}});
    setup.filter(
        0,
        "local_ratelimit.v3.LocalRateLimit",
        json!({
            "stat_prefix": "local",
            "token_bucket": {"max_tokens": LIMIT, "tokens_per_fill": 1, "fill_interval": "3s"},
            "filter_enabled": always,
            "filter_enforced": always,
            "enable_x_ratelimit_headers": "DRAFT_VERSION_03",
        }),
    )
}

fn limitador_case(upstream: &Upstream, program: &str, storage: &str, keys: usize) -> Case {
    let (redis, folder, port) = (Redis::start(), TempDir::new().unwrap(), free_port());
    // It watches the whole folder of its limits, so the log must be outside that.
    let limits = folder.path().join("watched/limits.yaml");
    std::fs::create_dir(limits.parent().unwrap()).unwrap();
    let seconds = PERIOD_DAYS * 86_400;
    let limit = json!([{"namespace": "test", "max_value": LIMIT, "seconds": seconds, "conditions": [], "variables": ["descriptors[0].user"]}]);
    std::fs::write(&limits, limit.to_string()).unwrap();
    let mut command = Command::new(program);
    command.args([
        "--rls-ip",
        "127.0.0.1",
        "--rls-port",
        &port.to_string(),
        "--http-ip",
        "127.0.0.1",
    ]);
    command.args([
        "--http-port",
        &free_port().to_string(),
        "--rate-limit-headers",
        "DRAFT_VERSION_03",
    ]);
    command.arg(limits).args([storage, &redis.url()]);
    let mut process = Process::spawn(&mut command, &folder.path().join("log"));
    process.wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok()).unwrap();

    let service = json!({"grpc_service": {"envoy_grpc": {"cluster_name": "limitador"}}, "transport_api_version": "V3"});
    let filter = json!({"domain": "test", "timeout": "1s", "failure_mode_deny": true, "rate_limit_service": service});
    let case = other_case(upstream, keys, |setup| {
        setup.filter(0, "ratelimit.v3.RateLimit", filter).patch(move |bootstrap, _| {
            manager(bootstrap)["route_config"]["virtual_hosts"][0]["rate_limits"] =
                json!([{"actions": [{"request_headers": {"header_name": "x-user", "descriptor_key": "user"}}]}]);
            let endpoint = json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}});
            bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(json!({
                "name": "limitador",
                "http2_protocol_options": {},
                "load_assignment": {"cluster_name": "limitador", "endpoints": [{"lb_endpoints": [endpoint]}]},
            }));
        })
    });
    Case { redis: Some(redis), service: Some((process, folder)), ..case }
}
