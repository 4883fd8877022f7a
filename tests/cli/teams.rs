//! Several files as one policy.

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
