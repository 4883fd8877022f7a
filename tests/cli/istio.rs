//! `weir istio`'s flags, and its manifests against Istio's schemas.

use serde_json::{Value, json};

use crate::support::istio::{printed_patch, resources};
use crate::support::process::{error_of, stdout};
use crate::support::yaml;
use crate::{file, weir};

const COMMON: &str = "--image oci://registry.example.com/weir:1 --namespace shop";

fn advice(policy: &str, flags: &str) -> String {
    let output =
        weir(&format!("istio {policy} {COMMON} --redis redis://a {flags}")).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

/// Kubernetes drops a field that its schema lacks, where a validator would let it pass.
fn forbid_unknown_fields(schema: &mut Value) {
    if schema.get("properties").is_some()
        && schema.get("x-kubernetes-preserve-unknown-fields").is_none()
    {
        schema["additionalProperties"] = json!(false);
    }
    schema.get_mut("items").into_iter().for_each(forbid_unknown_fields);
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(forbid_unknown_fields);
    }
}

#[test]
fn every_manifest_is_checked_and_with_istio_crds_validates_against_its_schema() {
    let definitions = std::env::var("ISTIO_CRDS").ok().filter(|path| !path.is_empty());
    let definitions: Option<Vec<Value>> = definitions.map(|path| {
        let text = std::fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("ISTIO_CRDS names {path}: {error}"));
        serde_saphyr::from_multiple(&text).unwrap()
    });
    let sharded =
        file("{domain: 'Ünï code', redis: {sharded: true}, rules: {name: a, limit: 1, per: 1s}}");
    let local = file("{domain: a, store: local, rules: {name: a, limit: 1, per: 1s}}");
    let proxies = [
        "gateway --selector istio=in",
        "gateway --gateway public",
        "sidecar --selector a=b,c=1",
        "waypoint --gateway w",
    ];
    let forms = [
        "envoy/policy.yaml --redis rediss://me@a --redis-secret redis/password --image-pull-secret pull".to_owned(),
        "envoy/policy.yaml --redis rediss://:p@a --redis rediss://:p@b --inline-secrets --traffic-extension".to_owned(),
        format!("{} --redis redis://a --redis redis://b --fail-strategy FAIL_OPEN", sharded.path().display()),
        "envoy/policies/rpc.yaml --redis rediss://a/2 --redis-cert-secret client".to_owned(),
        format!("{} --name mine --traffic-extension", local.path().display()),
    ];
    for (proxy, form) in
        proxies.iter().flat_map(|proxy| forms.iter().map(move |form| (proxy, form)))
    {
        let manifests = stdout(&mut weir(&format!("istio {form} {COMMON} --for {proxy}")));
        assert!(stdout(weir("check").arg(file(&manifests).path())).starts_with("ok"));
        for resource in resources(&manifests) {
            // What the schemas say in CEL.
            let targets = ["selector", "workloadSelector", "targetRefs"]
                .iter()
                .filter(|it| resource["spec"].get(it).is_some());
            assert_eq!(targets.count(), 1);
            let Some(definitions) = &definitions else { continue };
            let definition = &definitions
                .iter()
                .find(|it| it["spec"]["names"]["kind"] == resource["kind"])
                .unwrap()["spec"];
            let version = &definition["versions"][0];
            assert_eq!(
                resource["apiVersion"],
                format!(
                    "{}/{}",
                    definition["group"].as_str().unwrap(),
                    version["name"].as_str().unwrap()
                )
            );
            let mut schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
            forbid_unknown_fields(&mut schema);
            jsonschema::validate(&schema, &resource["spec"])
                .unwrap_or_else(|error| panic!("{form} for {proxy}: {error}"));
        }
    }
}

#[test]
fn it_says_what_the_workload_needs_and_what_is_not_sound() {
    let sidecar = advice(
        "envoy/policies/per-ip.yaml",
        "--for sidecar --selector a=b --redis-secret redis/password",
    );
    for expected in [
        "trustedProxies is not sound",
        "redis.drain_close_enabled",
        "sidecar.istio.io/userVolume",
        "/etc/weir/redis",
    ] {
        assert!(sidecar.contains(expected), "{sidecar}");
    }
    let gateway = advice(
        "envoy/policies/per-ip.yaml",
        "--for gateway --gateway public --redis-secret redis/password",
    );
    assert!(gateway.contains("volumeMounts") && !gateway.contains("warning"), "{gateway}");
    assert!(
        advice("envoy/policies/failed-logins.yaml", "--for waypoint --gateway w")
            .contains("limit by `ip` at the gateway")
    );
    let with_secret = |policy| advice(policy, "--for gateway --gateway w --image-pull-secret s");
    assert!(with_secret("envoy/policies/rpc.yaml").contains("--reader-image"));
    assert!(!with_secret("envoy/policy.yaml").contains("--reader-image"));
    assert!(
        error_of(&mut weir(&format!(
            "istio envoy/policy.yaml {COMMON} --for waypoint --selector a=b"
        )))
        .contains("needs --gateway")
    );
}

#[test]
fn it_warns_of_istio_s_own_settings_only_where_the_policy_is_affected() {
    let (gateway, sidecar) = ("--for gateway --gateway g", "--for sidecar --selector a=b");
    let early = &format!("{gateway} --phase authn");
    let large = format!("match: {{query.a: [{}]}}", vec!["x".repeat(1000); 270].join(","));
    for (fields, flags, expected) in [
        ("key: bearer", gateway, "forwardOriginalToken"),
        ("key: header.Authorization", sidecar, "forwardOriginalToken"),
        ("key: bearer", early, ""),
        ("key: jwt.sub", gateway, ""),
        ("key: ip", gateway, "externalTrafficPolicy: Local"),
        ("key: route", gateway, ""),
        ("match: {route: orders}", gateway, "NAMESPACE.NAME.INDEX"),
        ("match: {route: shop.orders.0}", gateway, ""),
        (&large, gateway, "--server-side"),
    ] {
        let policy =
            file(format!("{{domain: a, rules: {{name: a, limit: 1, per: 1s, {fields}}}}}"));
        let text = advice(policy.path().to_str().unwrap(), flags);
        let warnings: Vec<&str> = text.lines().filter(|line| line.starts_with("warning")).collect();
        assert_eq!(warnings.len(), usize::from(!expected.is_empty()), "{fields:.40}: {text}");
        assert!(warnings.iter().all(|warning| warning.contains(expected)), "{text}");
    }
}

#[test]
fn a_rule_that_could_never_find_its_attribute_is_refused() {
    for (key, flags, expected) in [
        ("jwt.sub", "--for gateway --gateway g --phase authn", "--phase AUTHN"),
        ("route", "--for sidecar --selector a=b", "always `default`"),
    ] {
        let policy = file(format!(
            "{{domain: a, store: local, rules: {{name: a, limit: 1, per: 1s, key: {key}}}}}"
        ));
        assert!(
            error_of(weir(&format!("istio {COMMON} {flags}")).arg(policy.path()))
                .contains(expected)
        );
    }
}

#[test]
fn every_printer_fails_open_for_a_policy_that_refuses_nothing() {
    let policy = |shadow| {
        file(format!(
            "{{domain: a, store: local, rules: {{name: a, limit: 1, per: 1s, key: body.a, shadow: {shadow}}}}}"
        ))
    };
    for command in [
        format!("istio {COMMON} --for gateway --gateway g"),
        "envoy --fragments --wasm w".to_owned(),
    ] {
        let opens = |shadow, flags: &str| {
            stdout(weir(&format!("{command} {flags}")).arg(policy(shadow).path()))
                .matches("FAIL_OPEN")
                .count()
        };
        assert_eq!(
            [opens(true, ""), opens(false, ""), opens(true, "--fail-strategy close")],
            [2, 0, 0]
        );
    }
}

#[test]
fn check_reads_the_list_that_kubectl_get_prints() {
    let manifests = stdout(&mut weir(&format!(
        "istio envoy/policy.yaml {COMMON} --for gateway --gateway g --redis redis://a"
    )));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": resources(&manifests)});
    assert_eq!(
        stdout(weir("check").arg(file(list.to_string()).path())),
        "ok: domain shop, 1 rule\n"
    );
}

#[test]
fn a_policy_s_text_stays_text_in_yaml_1_1() {
    let values = [
        "no",
        "on",
        "y",
        "1e3",
        "0x10",
        "010",
        "1_000",
        "1:30",
        "2026-01-01",
        "null",
        "~",
        "a: b",
        "# c",
        " d ",
        "e\nf",
        "=",
        "<<",
    ];
    let policy = json!({"domain": "a", "store": "local", "rules": [{"name": "a", "limit": 1, "per": "1s", "match": {"query.q": values}}]});
    let manifest = stdout(
        weir(&format!("istio {COMMON} --for gateway --gateway g"))
            .arg(file(policy.to_string()).path()),
    );
    assert_eq!(resources(&manifest)[0]["spec"]["pluginConfig"], policy);
    // Kubernetes would read these as booleans or numbers.
    for plain in &values[..7] {
        assert!(!manifest.lines().any(|line| line.trim() == format!("- {plain}")), "{plain}");
    }
}

#[test]
fn a_cluster_that_names_a_secret_goes_only_to_pods_that_have_the_patch() {
    let printed = |flags: &str| {
        stdout(&mut weir(&format!(
            "istio envoy/policy.yaml {COMMON} --for gateway --gateway a --redis rediss://a {flags}"
        )))
    };
    let wanted = |text: &str| {
        resources(text)[0]["spec"]["configPatches"][0]["match"]["proxy"]["metadata"].clone()
    };
    assert_eq!(wanted(&printed("")), Value::Null);
    let marks = ["--redis-secret a/b", "--redis-secret c/d", "--redis-password-env A", "--redis-cert-secret a"].map(|flags| {
        let text = printed(flags);
        let config = &printed_patch(&text)["spec"]["template"]["metadata"]["annotations"]["proxy.istio.io/config"];
        let offered = yaml(config.as_str().unwrap())["proxyMetadata"].to_string().replace("ISTIO_META_", "");
        assert!(wanted(&text).is_object() && wanted(&text) == yaml(&offered), "{text}");
        offered
    });
    assert_eq!(std::collections::BTreeSet::from(marks).len(), 4);
}

#[test]
fn a_gateway_is_given_by_its_name_alone() {
    let text = error_of(&mut weir(&format!(
        "istio envoy/policy.yaml {COMMON} --for gateway --gateway infra/public"
    )));
    assert!(text.contains("--gateway") && text.contains("letters, digits"), "{text}");
}
