//! Several files as one policy.

use crate::support::istio::resources;
use crate::support::process::{error_of, stdout};
use crate::{file, weir};

const ORDERS: &str = "domain: shop\nredis: {timeout: 1s}\nrules:\n- {name: orders, match: {path: /orders}, limit: 1, per: 1s}\n";
const SEARCH: &str = "domain: shop\nredis: {timeout: 1000ms, database: 2}\nrules:\n- {name: search, match: {path: /search}, limit: 1, per: 1s}\n";

#[test]
fn files_and_folders_of_one_domain_become_one_policy() {
    let folder = tempfile::TempDir::new().unwrap();
    for (name, text) in [
        ("orders.yaml", ORDERS),
        ("search.yml", SEARCH),
        ("platform.json", r#"{"domain": "shop", "responseHeaders": "ietf"}"#),
        ("cases.yaml", "[]"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(stdout(weir("check --strict").arg(folder.path())), "ok: domain shop, 2 rules\n");
    let manifests = stdout(weir("istio --image oci://example.com/weir:1 --namespace a --for gateway --gateway b --redis redis://redis").arg(folder.path()));
    assert!(
        ["name: orders", "name: search", "database: 2", "responseHeaders: ietf"]
            .iter()
            .all(|it| manifests.contains(it)),
        "{manifests}"
    );
}

#[test]
fn a_clash_names_both_files_and_check_only_warns_of_it() {
    for (second, expected) in [
        (
            SEARCH.replace("name: search", "name: orders"),
            ":4: rules[0].name: `orders` also names a rule at FIRST:4",
        ),
        (SEARCH.replace("1000ms", "2s"), ":2: redis.timeout: disagrees with FIRST:2"),
    ] {
        let files = [file(ORDERS), file(second)];
        let paths = files.each_ref().map(|it| it.path().display().to_string());
        let expected = paths[1].clone() + &expected.replace("FIRST", &paths[0]);
        for command in ["envoy --fragments --redis redis://redis", "check --strict"] {
            let text = error_of(weir(command).args(&paths));
            assert!(text.contains(&expected), "{text}");
        }
        assert_eq!(stdout(weir("check").args(&paths)), "ok: domain shop, 1 rule\n".repeat(2));
    }
    let files = [file(ORDERS), file(SEARCH.replace("shop", "other"))];
    let paths = files.each_ref().map(|it| it.path());
    assert!(error_of(weir("envoy --fragments").args(paths)).contains(":1: domain: disagrees with"));
    assert!(stdout(weir("check --strict").args(paths)).contains("ok: domain other"));
}

#[test]
fn a_fault_is_traced_to_its_own_file() {
    let files = [
        file(ORDERS),
        file(SEARCH.replace("limit: 1", "limit: x").replace("database: 2", "database: y")),
    ];
    let text = error_of(weir("check").args(files.each_ref().map(|it| it.path())));
    let second = files[1].path().display();
    assert!(
        text.contains(&format!("{second}:4: rules[0].limit"))
            && text.contains(&format!("{second}:2: redis.database")),
        "{text}"
    );
}

/// As the proxy gets it.
fn merged(texts: &[&str]) -> serde_json::Value {
    let files: Vec<_> = texts.iter().map(|it| file(format!("{{domain: shop, {it}}}"))).collect();
    let command = "istio --image a:1 --namespace a --for gateway --gateway b --redis redis://redis";
    let manifests = stdout(weir(command).args(files.iter().map(|it| it.path())));
    resources(&manifests).pop().unwrap()["spec"]["pluginConfig"].take()
}

#[test]
fn a_file_s_store_and_groups_are_its_own() {
    let rule = |name: &str| {
        format!("{{name: {name}, group: cap, match: {{path: /{name}}}, limit: 1, per: 1s}}")
    };
    let (team, platform) = (
        format!("store: local, rules: [{}, {}]", rule("a"), rule("b")),
        format!("rules: {}", rule("c")),
    );
    let policy = merged(&[&team, &platform]);
    let each = |field: &str| [0, 1, 2].map(|place| policy["rules"][place][field].as_str());
    assert_eq!(
        (policy["store"].as_str(), each("store")),
        (None, [Some("local"), Some("local"), None])
    );
    assert_eq!(each("group"), ["cap", "cap", "cap (2)"].map(Some));
    assert_eq!(merged(&["store: local", &platform])["store"], "local");

    let files = [file(ORDERS), file(format!("{SEARCH}clientIp: {{trustedProxies: 10.0.0.0/8}}"))];
    let text = error_of(weir("check --strict").args(files.each_ref().map(|it| it.path())));
    assert!(text.contains(":5: clientIp: holds for the other files' rules too"), "{text}");
}

#[test]
fn subfolders_are_read_once_and_hidden_ones_are_not() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    for (name, text) in [("..data/orders.yaml", ORDERS), ("teams/search/policy.yaml", SEARCH)] {
        std::fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        std::fs::write(path(name), text).unwrap();
    }
    std::os::unix::fs::symlink(path("..data/orders.yaml"), path("orders.yaml")).unwrap();
    std::os::unix::fs::symlink(&folder, path("teams/loop")).unwrap();
    assert_eq!(stdout(weir("check --strict").arg(folder.path())), "ok: domain shop, 2 rules\n");
}
