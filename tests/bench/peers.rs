//! Envoy with something else in Weir's place.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cases::{Case, LIMIT, PERIOD_DAYS};
use crate::support::envoy::manager;
use crate::support::process::Process;
use crate::support::*;

pub fn other_case(upstream: &Upstream, keys: usize, adjust: impl FnOnce(Setup) -> Setup) -> Case {
    let setup = Setup::new("{domain: test, store: local, rules: []}", upstream).without_weir();
    Case::counting(adjust(setup).start(), keys)
}

pub fn with_noop(setup: Setup) -> Setup {
    let code = json!({"local": {"filename": std::env::var("NOOP_WASM").expect("`make bench` sets NOOP_WASM")}});
    setup.filter(
        0,
        "wasm.v3.Wasm",
        json!({"config": {"vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": code}}}),
    )
}

pub fn with_local_ratelimit(setup: Setup) -> Setup {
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

pub fn limitador_case(upstream: &Upstream, program: &str, storage: &str, keys: usize) -> Case {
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

    Case {
        redis: vec![redis],
        service: Some((process, folder)),
        ..calling(upstream, port, keys, "OFF")
    }
}

/// With a `window`, one connection gives its pipelining the most to gather. A year is its longest period.
pub fn ratelimit_case(upstream: &Upstream, program: &str, window: &str) -> Case {
    let config = json!({"domain": "test", "descriptors": [{"key": "user", "rate_limit": {"unit": "year", "requests_per_unit": LIMIT}}]});
    let redis = Redis::start();
    let settings = [
        ("REDIS_PIPELINE_WINDOW", window),
        ("REDIS_POOL_SIZE", if window == "0" { "10" } else { "1" }),
        ("DISABLE_STATS", "true"),
        ("GOGC", "400"),
    ];
    let (process, folder, port) = ratelimit::start(program, &redis, &[config], &settings);
    Case {
        redis: vec![redis],
        service: Some((process, folder)),
        ..calling(upstream, port, 10_000, "DRAFT_VERSION_03")
    }
}

/// `header_style` is for a service that does not write the headers itself.
fn calling(upstream: &Upstream, port: u16, keys: usize, header_style: &str) -> Case {
    let filter: Value = json!({"domain": "test", "timeout": "1s", "failure_mode_deny": true, "rate_limit_service": ratelimit::service(), "enable_x_ratelimit_headers": header_style});
    other_case(upstream, keys, |setup| {
        setup.filter(0, "ratelimit.v3.RateLimit", filter).patch(move |bootstrap, _| {
            manager(bootstrap)["route_config"]["virtual_hosts"][0]["rate_limits"] =
                json!([{"actions": [{"request_headers": {"header_name": "x-user", "descriptor_key": "user"}}]}]);
            bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(ratelimit::cluster(port));
        })
    })
}
