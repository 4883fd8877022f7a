//! `weir envoy-gateway`. `make test-envoy-gateway` runs what it prints.

use std::process::Command;

use serde_json::Value;

use crate::support::process::{error_of, stdout};
use crate::support::yaml;
use crate::{file, weir};

fn printed(policy: &str, flags: &str, run: fn(&mut Command) -> String) -> String {
    let common =
        "envoy-gateway --gateway public --namespace shop --image registry.example.com/weir:1";
    run(weir(format!("{common} {flags}").trim())
        .arg(file(format!("domain: shop\n{policy}")).path()))
}

fn resources(policy: &str, flags: &str) -> Vec<Value> {
    printed(policy, flags, stdout).split("\n---\n").map(yaml).collect()
}

const BY_BODY: &str = "rules: [{name: logins, key: body.email, limit: 5, per: 1m}]";

#[test]
fn a_policy_gets_only_the_resources_that_it_needs() {
    let kinds = |policy: &str, flags| {
        Value::from_iter(resources(policy, flags).iter().map(|it| it["kind"].clone()))
    };
    let local = "store: local\nrules: [{name: all, limit: 5, per: 1m}]";
    assert_eq!(kinds(local, ""), yaml("[EnvoyExtensionPolicy]"));
    assert_eq!(
        kinds(&format!("store: local\n{BY_BODY}"), "--listener http"),
        yaml("[EnvoyPatchPolicy, EnvoyExtensionPolicy]")
    );
    assert_eq!(
        kinds("rules: [{name: all, limit: 5, per: 1m}]", "--redis redis://redis"),
        yaml("[EnvoyProxy, EnvoyPatchPolicy, EnvoyExtensionPolicy]")
    );
    let fails_open = |policy: &str| resources(policy, "")[0]["spec"]["wasm"][0]["failOpen"].clone();
    assert_eq!(
        [fails_open(local), fails_open(&local.replace("1m", "1m, shadow: true"))],
        [false, true]
    );
}

#[test]
fn other_commands_read_the_policy_out_of_the_resources() {
    let manifests = file(printed(
        BY_BODY,
        "--listener http --redis redis://redis --redis-secret redis/password",
        stdout,
    ));
    let explained =
        stdout(weir("explain --method POST --attr body.email=ada").arg(manifests.path()));
    assert!(explained.contains("logins"), "{explained}");
    stdout(weir("check --strict").arg(manifests.path()));
}

#[test]
fn what_could_not_work_there_is_refused() {
    for (policy, flags, expected) in [
        (BY_BODY, "--redis redis://redis", "give --listener"),
        (
            &BY_BODY.replace("body.email", "jwt.sub"),
            "--redis redis://redis",
            "set `jwt.payloadKey`",
        ),
        (
            BY_BODY,
            "--listener http --redis redis://:sesame@redis",
            "has a password, which would be printed",
        ),
        (BY_BODY, "--listener http --fail-strategy reload", "has no FAIL_RELOAD"),
        (BY_BODY, "--listener https,https-quic", "HTTP/3"),
        (BY_BODY, "--listener set/http", "ListenerSet"),
    ] {
        let text = printed(policy, flags, error_of);
        assert!(text.contains(expected) && !text.contains("sesame"), "{text}");
    }
}

#[test]
fn secrets_are_named_only_where_their_volumes_are_and_the_class_s_settings_hold() {
    let all = resources(
        BY_BODY,
        "--listener team/set/http --merged-class eg --redis rediss://a --redis-secret redis/password --redis-cert-secret client",
    );
    assert_eq!(
        all.iter().map(|it| it.to_string().contains("/etc/weir/")).collect::<Vec<_>>(),
        [true, false, false]
    );
    let (proxy, patch) = (&all[0]["spec"], &all[1]["spec"]);
    let bootstrap = yaml(proxy["bootstrap"]["value"].as_str().unwrap());
    assert_eq!(bootstrap["static_resources"]["clusters"][0]["name"], "weir-shop_shop_redis");
    assert_eq!(
        [&proxy["mergeType"], &patch["targetRef"]["kind"], &patch["jsonPatches"][2]["name"]],
        ["StrategicMerge", "GatewayClass", "shop/public/team/set/http"]
    );
}
