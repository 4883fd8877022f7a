//! Each kind of proxy, and each way of choosing it.

use serde_json::json;

use crate::control_plane::CONTROL_PLANE;
use crate::mesh::{Mesh, has_traffic_extensions, per_user};
use crate::proxy::Pod;
use crate::support::*;

fn two_gateways_share_a_limit(namespace: &'static str, flags: &str) {
    let mesh = Mesh::new(namespace);
    let first = mesh.limited_gateway(&per_user(10), &format!("--name selected {flags}"));
    let manifests =
        mesh.manifests(&per_user(10), &format!("--for gateway --gateway public {flags}"));
    mesh.apply(&manifests);
    let second = mesh.named_gateway("public").patched(&manifests).start();
    second.await_limit(Some(10));
    first.await_limit(Some(10));

    let request = get("/").user("ada");
    assert_eq!((request.passes(6, &first), request.passes(6, &second)), (6, 4));
    let stats = second.admin("GET", "/stats/prometheus");
    let to_redis = format!(
        "envoy_cluster_upstream_cx_connect_fail{{cluster_name=\"weir-test_{namespace}_redis\"}} 0"
    );
    for line in
        ["weir_test_rule_user_refused{} 2", "weir_test_rule_user_decided_locally{} 0", &to_redis]
    {
        assert!(stats.contains(line), "{line}");
    }
}

#[test]
fn two_gateways_share_a_limit_as_wasm_plugins() {
    two_gateways_share_a_limit("plugins", "");
}

#[test]
fn two_gateways_share_a_limit_as_traffic_extensions_where_istio_has_them() {
    if has_traffic_extensions() {
        return two_gateways_share_a_limit("extensions", "--traffic-extension");
    }
    let manifests = Mesh::new("extensions")
        .manifests(&per_user(1), "--for gateway --gateway a --traffic-extension");
    let refusal = String::from_utf8(CONTROL_PLANE.pipe("apply", &manifests).stderr).unwrap();
    assert!(refusal.contains("no matches for kind \"TrafficExtension\""), "{refusal}");
}

#[test]
fn a_sidecar_counts_only_incoming_requests_whose_route_is_default() {
    let mesh = Mesh::new("sidecars");
    let (pod, outgoing) =
        (Pod::new(mesh.namespace, "orders", "sidecar").label("app", "orders"), 8000);
    let port = |number| json!({"number": number, "name": "http", "protocol": "HTTP"});
    mesh.create("networking.istio.io/v1", "Sidecar", "orders", json!({
        "workloadSelector": {"labels": {"app": "orders"}},
        "ingress": [{"port": port(pod.port), "bind": "127.0.0.1", "captureMode": "NONE", "defaultEndpoint": format!("127.0.0.1:{}", mesh.app.port)}],
        "egress": [{"port": port(outgoing), "bind": "127.0.0.1", "captureMode": "NONE", "hosts": ["./*"]}],
    }));
    let policy = per_user(3).replace("key:", "match: {header.x-route: default}, key:")
        + "\n- {name: all, limit: 100, per: 1m}";
    // The command refuses a rule on `route` here, for the reason that this shows.
    let manifests = mesh
        .manifests(&policy, "--for sidecar --selector app=orders")
        .replace("header.x-route", "route");
    mesh.apply(&manifests);
    let sidecar = pod.patched(&manifests).start();

    let call = get("/out").header("host", format!("{}:8000", mesh.app_host())).user("ada");
    let counted = sidecar.metric("rule_all_allowed");
    assert_eq!([(); 5].map(|()| call.try_port(outgoing).unwrap().status), [200; 5]);
    assert_eq!(sidecar.metric("rule_all_allowed"), counted);
    assert_eq!(get("/").user("ada").passes(5, &sidecar), 3);
    assert_eq!((sidecar.metric("rule_user_decided_locally"), mesh.app.count("/out")), (0, 5));
}

#[test]
fn routes_have_the_names_that_the_warning_gives() {
    let mesh = Mesh::new("routes");
    let policy = per_user(3).replace("key:", "match: {route: routes.app.0}, key:");
    mesh.apply(&mesh.manifests(&policy, "--for gateway --gateway public"));
    mesh.named_gateway("public").start().await_limit(Some(3));
    mesh.limited_gateway(&policy.replace("routes.app.0", "all"), "--name selected")
        .await_limit(Some(3));
}

/// A waypoint needs filters that only Istio's own build of Envoy has, so it cannot take requests.
#[test]
fn istiod_serves_a_waypoint_the_plugin_the_bridge_and_the_clusters() {
    let mesh = Mesh::new("waypoints");
    let pod = mesh.behind_gateway("waypoint", "waypoint", "istio-waypoint", "HBONE", 15008);
    let pod = pod.label("gateway.istio.io/managed", "istio.io-mesh-controller");
    let service = json!({"apiVersion": "v1", "kind": "Service",
        "metadata": {"name": "orders", "labels": {"istio.io/use-waypoint": "waypoint"}},
        "spec": {"ports": [{"name": "http", "port": 80}]}});
    mesh.kubectl("apply", &service.to_string());
    mesh.apply(&mesh.manifests(&per_user(3), "--for waypoint --gateway waypoint"));
    let waypoint = pod.launch();

    let name = "weir-test_waypoints";
    let wanted = [
        format!("\"alt_stat_name\":\"{name};\""),
        format!("\"alt_stat_name\":\"{name}_redis;\""),
        format!("\"name\":\"{name}_bridge\""),
        "envoy.extensions.filters.http.wasm.v3.Wasm".to_owned(),
    ];
    for piece in wanted {
        eventually(60, &piece, || {
            let served = CONTROL_PLANE.served_to(&waypoint.id).replace([' ', '\n'], "");
            served.replace("altStatName", "alt_stat_name").contains(&piece)
        });
    }
}
