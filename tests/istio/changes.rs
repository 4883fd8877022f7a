//! Installing, changing and removing policies under a running proxy.

use std::time::Duration;

use serde_json::json;

use crate::control_plane::CONTROL_PLANE;
use crate::mesh::{Mesh, has_traffic_extensions, per_user};
use crate::support::istio::resources;
use crate::support::load::Load;
use crate::support::process::stdout;
use crate::support::*;

const EDGE: &str = "--for gateway --selector app=edge";

#[test]
fn the_resources_may_come_in_either_order_and_deleting_them_leaves_nothing() {
    let mesh = Mesh::new("order");
    let gateway = mesh.gateway("edge").start();
    let manifests = mesh.manifests(&per_user(3), EDGE);
    let (filter, plugin) = manifests.split_once("\n---\n").unwrap();
    for (round, [first, second]) in [[filter, plugin], [plugin, filter]].into_iter().enumerate() {
        mesh.apply(first);
        gateway.await_limit((first == plugin).then_some(3));
        pause(1000);
        mesh.apply(second);
        gateway.await_limit(Some(3));
        eventually(30, "Redis decides", || {
            let alone = gateway.metric("rule_user_decided_locally");
            (0..8).for_each(|_| drop(get("/").user(&fastrand::u64(..).to_string()).send(&gateway)));
            gateway.metric("rule_user_decided_locally") == alone
        });
        assert_eq!(get("/").user(&round.to_string()).passes(5, &gateway), 3);

        mesh.kubectl("delete", &manifests);
        gateway.await_limit(None);
        eventually(30, "nothing of Weir's is left", || {
            !gateway.admin("GET", "/config_dump").contains("weir")
        });
        eventually(30, "Redis is let go", || mesh.redis.info("connected_clients") == "1");
    }
}

#[test]
fn two_policies_share_a_workload() {
    let (mesh, other) = (Mesh::new("teams"), Redis::start());
    let team = |name: &str, limit| {
        per_user(limit)
            .replace("test", name)
            .replace("key:", &format!("match: {{path: /{name}}}, key:"))
    };
    mesh.apply(&mesh.manifests(&team("b", 3), &format!("{EDGE} --redis {}", other.url())));
    let gateway = mesh.limited_gateway(&team("a", 2), "");
    assert_eq!(["/a", "/b"].map(|path| get(path).user("ada").passes(5, &gateway)), [2, 3]);
    for (redis, domain) in [(&mesh.redis, "a"), (&other, "b")] {
        let keys: Vec<String> = redis.query("KEYS *:user:*");
        assert!(keys.len() == 1 && keys[0].starts_with(&format!("weir:1:{domain}:")), "{keys:?}");
    }
    let listed = stdout(&mut CONTROL_PLANE.kubectl("get wasmplugin --namespace teams -o yaml"));
    std::fs::write(gateway.file("listed.yaml"), listed).unwrap();
    let checked = stdout(weir().arg("check").arg(gateway.file("listed.yaml")));
    assert_eq!(checked, "ok: domain a, 1 rule\nok: domain b, 1 rule\n");
}

#[test]
fn a_change_under_load_loses_no_request_and_no_count_and_a_bad_one_leaves_the_old_policy() {
    const LIMIT: u32 = 10_000_000;
    let mesh = Mesh::new("changes");
    let gateway = mesh.limited_gateway(&per_user(LIMIT), "");
    let load = Load::start(
        &gateway,
        4,
        &[get("/").user("ada").header("x-do-wait", "2")],
        Duration::from_secs(120),
    );
    for limit in LIMIT + 1..=LIMIT + 3 {
        mesh.apply(&mesh.manifests(&per_user(limit), EDGE));
        gateway.await_limit(Some(limit.into()));
    }
    let mut plugin = resources(&mesh.manifests(&per_user(1), EDGE)).pop().unwrap();
    plugin["spec"]["pluginConfig"]["rules"][0]["brust"] = json!(1);
    mesh.apply(&plugin.to_string());
    eventually(30, "the log says why", || gateway.process.log().contains("did you mean `burst`?"));
    pause(500);

    let results = load.stop();
    assert_eq!(results.count(200), results.total(), "{:?}", results.statuses);
    let left = get("/").user("ada").send(&gateway).remaining().unwrap();
    assert_eq!(left, u64::from(LIMIT) + 3 - results.total() as u64 - 1);
    assert_eq!(gateway.metric("rule_user_decided_locally"), 0);
}

#[test]
fn a_policy_too_large_for_a_plain_apply_goes_server_side() {
    let mesh = Mesh::new("large");
    let overrides = (0..6000).map(|n| format!("{{match: {{header.x-user: u{n}}}, limit: 2}}"));
    let policy = per_user(3).replace(
        "key:",
        &format!("overrides: [{}], key:", overrides.collect::<Vec<_>>().join(",")),
    );
    let manifests = mesh.manifests(&policy, EDGE);
    assert!(!CONTROL_PLANE.pipe("apply", &manifests).status.success());
    mesh.kubectl("apply --server-side", &manifests);
    assert_eq!(get("/").user("u5999").passes(5, &mesh.gateway("edge").start()), 2);
}

#[test]
fn the_printed_command_removes_a_wasm_plugin_that_is_being_replaced() {
    let mesh = Mesh::new("kinds");
    let gateway = mesh.limited_gateway(&per_user(3), "");
    let manifests = mesh.manifests(&per_user(9), &format!("{EDGE} --traffic-extension"));
    if has_traffic_extensions() {
        mesh.apply(&manifests);
    }
    let command = manifests.lines().find_map(|line| line.strip_prefix("#   kubectl ")).unwrap();
    stdout(&mut CONTROL_PLANE.kubectl(command));
    gateway.await_limit(has_traffic_extensions().then_some(9));
}
