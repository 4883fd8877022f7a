//! `weir istio`'s manifests on real Envoy, served as Istio would serve them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::load::Load;
use crate::support::process::stdout;
use crate::support::*;

fn manifests(policy: &str, flags: &str) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, policy).unwrap();
    let mut command = weir();
    command.arg("istio").arg(file.path()).args([
        "--image",
        "oci://registry.example.com/weir:1",
        "--namespace",
        "shop",
    ]);
    istio::resources(&stdout(command.args(flags.split(' '))))
}

fn proxy(upstream: &Upstream, resources: Vec<Value>, context: &'static str) -> Envoy {
    let setup = Setup::new("{domain: none, store: local, rules: []}", upstream).workers(2);
    setup
        .patch(move |bootstrap, folder| istio::apply(bootstrap, folder, &resources, context))
        .start()
}

/// Says whether Envoy accepted it.
fn push(envoy: &Envoy, plugin: &Value) -> bool {
    let count =
        |event: &str| envoy.stat(&format!("extension_config_discovery.http_filter.*{event}"));
    let (accepted, rejected) = (count("config_reload"), count("update_rejected"));
    istio::push_plugin(envoy.folder(), plugin);
    eventually(20, "Envoy reads the update", || {
        count("(config_reload|update_rejected)") > accepted + rejected
    });
    count("update_rejected") == rejected
}

#[test]
fn a_gateway_and_a_sidecar_share_a_limit_and_follow_an_update() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let policy = |limit| {
        patient(&format!(
            "- {{name: cache, key: header.x-user, algorithm: fixedWindow, limit: {limit}, per: 1h}}"
        ))
    };
    let for_gateway =
        format!("--for gateway --gateway public --fail-strategy open --redis {}", redis.url());
    let for_sidecar =
        format!("--for sidecar --selector app=web --traffic-extension --redis {}", redis.url());
    let gateway = proxy(&upstream, manifests(&policy(10), &for_gateway), "GATEWAY");
    let sidecar = proxy(&upstream, manifests(&policy(10), &for_sidecar), "SIDECAR_INBOUND");
    let request = get("/").user("ada");
    assert_eq!((request.passes(6, &gateway), request.passes(6, &sidecar)), (6, 4));

    let mut plugin = manifests(&policy(13), &for_gateway).pop().unwrap();
    assert!(push(&gateway, &plugin));
    assert_eq!(request.passes(6, &gateway), 3);

    plugin["spec"]["pluginConfig"]["rules"][0]["limit"] = json!("many");
    assert!(!push(&gateway, &plugin));
    assert_eq!(
        get("/").user("bob").passes(15, &gateway),
        13,
        "a rejected update does not fail open"
    );
    assert_eq!(gateway.metric("(redis_errors_.*|rule_.*_decided_locally)"), 0);
    assert!(
        gateway.admin("GET", "/stats/prometheus").contains("weir_test_rule_cache_allowed{} 22")
    );
}

#[test]
fn policies_on_one_workload_do_not_collide() {
    let (upstream, first, second) = (Upstream::start(), Redis::start(), Redis::start());
    let policy = |domain: &str, limit| {
        patient(&format!(
            "- {{name: all, match: {{path: /{domain}}}, limit: 1, per: 1h, burst: {limit}}}"
        ))
        .replace("test", domain)
    };
    let flags = "--for waypoint --gateway waypoint";
    let alone = manifests(&policy("c", 4).replace("redis: {timeout: 10s}", "store: local"), flags);
    assert_eq!(alone.len(), 1, "a local store needs no EnvoyFilter");
    let shared = |domain, limit, redis: &Redis| {
        manifests(&policy(domain, limit), &format!("{flags} --redis {}", redis.url()))
    };
    let envoy = proxy(
        &upstream,
        [shared("a", 2, &first), shared("b", 3, &second), alone].concat(),
        "SIDECAR_INBOUND",
    );
    assert_eq!(["/a", "/b", "/c"].map(|path| get(path).passes(6, &envoy)), [2, 3, 4]);
    for (redis, domain) in [(first, "a"), (second, "b")] {
        let keys: Vec<String> = redis.query("KEYS *:all:*");
        assert!(keys.len() == 1 && keys[0].starts_with(&format!("weir:1:{domain}:")), "{keys:?}");
    }
}

#[test]
fn a_replaced_policy_or_module_finishes_its_business_and_envoy_still_exits_cleanly() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let policy = |slots: u32| {
        patient(&format!(
            "- {{name: all, limit: 100000, per: 366d, burst: 1000000, prefetch: true}}\n\
             - {{name: exact, algorithm: fixedWindow, limit: 1000000, per: 1h}}\n\
             - {{name: slots, algorithm: concurrency, limit: {slots}}}"
        ))
    };
    let flags = format!("--for gateway --gateway public --redis {}", redis.url());
    let mut envoy = proxy(&upstream, manifests(&policy(100), &flags), "GATEWAY");
    std::fs::write(envoy.file("policy.yaml"), policy(100)).unwrap();
    let used = |rule| crate::operator::inspect(&envoy, &[&redis.url()], rule, &[])["used"].clone();
    let update_under_load = |versions: std::ops::Range<u8>, has_new_module: bool| {
        let load = Load::start(&envoy, 8, &[get("/")], Duration::from_secs(120));
        for version in versions {
            pause(200);
            let mut plugin = manifests(&policy(version.into()), &flags).pop().unwrap();
            if has_new_module {
                plugin["spec"]["url"] =
                    json!(format!("file://{}", envoy.module_copy(version).display()));
            }
            assert!(push(&envoy, &plugin));
        }
        pause(200);
        let results = load.stop();
        assert_eq!(results.count(200), results.total());
        eventually(5, "every slot is freed", || used("slots") == 0);
        results.total()
    };
    let first = update_under_load(101..105, false);
    eventually(5, "unspent tokens return", || used("all") == first);
    let second = update_under_load(105..108, true);
    assert_eq!(used("exact"), first + second);
    assert_eq!(envoy.metric("(redis_errors_.*|rule_.*_decided_locally)"), 0);

    let load = Load::start(&envoy, 8, &[get("/")], Duration::from_secs(20));
    pause(300);
    envoy.process.signal("TERM");
    eventually(10, "Envoy exits", || envoy.process.has_exited());
    load.stop();
    assert!(!envoy.process.log().contains("[critical]"));
}
