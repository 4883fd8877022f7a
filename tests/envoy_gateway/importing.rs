//! Generated BackendTrafficPolicies under Envoy Gateway and envoyproxy/ratelimit, and then their imports.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::control_plane::*;
use crate::support::client::Request;
use crate::support::process::{Process, stdout};
use crate::support::*;

const ROUNDS: u16 = 30;
const REQUESTS: usize = 400;
const ROUTES: usize = 4;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn selector(rng: &mut Rng) -> Value {
    let text = pick(
        rng,
        &[
            "headers: [{name: X-User, type: Distinct}]",
            "headers: [{name: x-user, type: Exact, value: ada, invert: FLAG}]",
            "headers: [{name: x-plan, type: RegularExpression, value: 'p.*', invert: FLAG}, {name: x-user, type: Distinct}]",
            "queryParams: [{name: key, type: Distinct}]",
            "queryParams: [{name: key, type: Exact, value: a, invert: FLAG}]",
            "path: {type: PathPrefix, value: /0/a, invert: FLAG}",
            "path: {type: Exact, value: /1/b, invert: FLAG}",
            "path: {type: RegularExpression, value: '/[0-2]/a.*', invert: FLAG}",
            "sourceCIDR: {type: Exact, value: 10.0.0.0/24, invert: FLAG}",
            "sourceCIDR: {type: Distinct, value: 10.0.0.0/8}",
        ],
    );
    yaml(&text.replace("FLAG", pick(rng, &["true", "false", "false"])))
}

/// It has no `cost`, on which the standalone server crashes.
fn global_rule(rng: &mut Rng) -> Value {
    let mut selectors: Vec<Value> = (0..rng.usize(..3)).map(|_| selector(rng)).collect();
    let methods = ["[{value: GET}, {value: PUT}]", "[{value: GET, invert: true}]"];
    selectors.extend((rng.u8(..4) == 0).then(|| json!({"methods": yaml(pick(rng, &methods))})));
    let requests = rng.u32(..if selectors.is_empty() { 150 } else { 25 });
    let mut rule = json!({"limit": {"requests": requests, "unit": "Day"}, "shared": rng.bool(), "shadowMode": rng.u8(..8) == 0});
    if !selectors.is_empty() {
        rule["clientSelectors"] = selectors.into();
    }
    rule
}

/// No request meets two, because what Envoy charges to one when another refuses cannot be taken back.
fn local_rules(rng: &mut Rng) -> Vec<Value> {
    let mut rules = Vec::new();
    for plan in ["pro", "free", ""] {
        let mut rule = json!({"limit": {"requests": rng.u32(1..8), "unit": "Day"}, "shadowMode": rng.u8(..6) == 0});
        if !plan.is_empty() {
            let header = json!({"name": "x-plan", "type": "Exact", "value": plan});
            rule["clientSelectors"] = json!([{"headers": [header]}, selector(rng)]);
        }
        rules.extend((plan == "pro" || rng.bool()).then_some(rule));
    }
    rules
}

/// The routes, and the policies. Each round has its own names, and so its own counters.
fn generate(rng: &mut Rng, round: u16) -> [Vec<Value>; 2] {
    let global = |rng: &mut Rng| json!({"global": {"rules": (0..rng.usize(1..4)).map(|_| global_rule(rng)).collect::<Value>()}});
    let policy = |name: String, spec| resource(API, "BackendTrafficPolicy", &name, spec);
    let mut policies = vec![policy(
        format!("all-{round}"),
        json!({"targetRefs": [target("Gateway", "public")], "rateLimit": global(rng)}),
    )];
    let (probe, nothing) =
        (format!("probe-{round}"), yaml("global: {rules: [{limit: {requests: 0, unit: Day}}]}"));
    let mut routes = vec![route(
        &probe,
        &["public"],
        yaml("[{matches: [{path: {type: Exact, value: /probe}}]}]"),
    )];
    policies.push(policy(
        probe.clone(),
        json!({"targetRefs": [target("HTTPRoute", &probe)], "rateLimit": nothing}),
    ));
    for number in 0..=ROUTES {
        let name = format!("route-{round}-{number}");
        let under = |rest: &str| json!({"path": {"type": "PathPrefix", "value": format!("/{number}{rest}")}});
        let redirect =
            json!([{"type": "RequestRedirect", "requestRedirect": {"hostname": "example.com"}}]);
        let rules = json!([
            {"name": "first", "matches": [under("/a"), under("/b")]},
            {"matches": [under("/moved")], "filters": redirect},
            {"matches": [under("")]},
        ]);
        routes.push(route(&name, &["public"], rules));
        // The last has only the Gateway's policy.
        for section in [false, true].into_iter().filter(|_| number < ROUTES) {
            let mut spec = json!({"targetRefs": [target("HTTPRoute", &name)]});
            if section {
                spec["targetRefs"][0]["sectionName"] = json!("first");
            }
            match rng.u8(..7) {
                0 => spec["rateLimit"] = json!({"local": {"rules": local_rules(rng)}}),
                1 => {}
                2..5 => spec["rateLimit"] = global(rng),
                _ => continue,
            }
            let merge = pick(rng, &[None, Some("StrategicMerge"), Some("JSONMerge")]);
            if merge.is_some() && spec["rateLimit"]["local"].is_null() {
                spec["mergeType"] = json!(merge);
            }
            let is_merged = merge == Some("StrategicMerge");
            // Or the original splits the Gateway's shared counters, as the import says.
            if let Some(rules) = spec.pointer_mut("/rateLimit/global/rules").filter(|_| is_merged) {
                rules.as_array_mut().unwrap().iter_mut().for_each(|it| it["shared"] = json!(false));
            }
            policies.push(policy(format!("{name}-{section}"), spec));
        }
    }
    [routes, policies]
}

fn request(rng: &mut Rng) -> Request {
    let mut path =
        format!("/{}{}", rng.usize(..=ROUTES), pick(rng, &["/a", "/a/x", "/ab", "/b", "/moved"]));
    // There the original compares an exact path with the query too.
    if path != "/1/b" {
        path += pick(rng, &["", "?key=a", "?key=b"]);
    }
    let request = Request::new(pick(rng, &["GET", "POST", "PUT"]), &path)
        .header("x-forwarded-for", pick(rng, &["10.0.0.1", "10.0.0.2", "10.0.1.1", "192.0.2.1"]));
    let headers =
        [("x-user", pick(rng, &["ada", "bob", ""])), ("x-plan", pick(rng, &["pro", "free", ""]))];
    headers
        .into_iter()
        .filter(|it| !it.1.is_empty())
        .fold(request, |request, (name, value)| request.header(name, value))
}

/// With the settings that Envoy Gateway gives it in Kubernetes.
fn start_service(plane: &ControlPlane, redis: &Redis) -> Process {
    let mut command = program("RATELIMIT");
    command.envs([
        ("USE_STATSD", "false"),
        ("GRPC_PORT", &SERVICE_PORT.to_string()),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", &format!("127.0.0.1:{}", redis.port)),
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", "envoy-gateway:18001"),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
    ]);
    let files = [
        ("GRPC_SERVER_TLS_CERT CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "tls.crt"),
        ("GRPC_SERVER_TLS_KEY CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "tls.key"),
        ("GRPC_SERVER_TLS_CA_CERT CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "ca.crt"),
    ];
    for (variables, name) in files {
        command
            .envs(variables.split(' ').map(|it| (it, plane.certificate("envoy-rate-limit", name))));
    }
    plane.await_port(18001);
    Process::spawn(&mut command, &plane.folder.path().join("ratelimit.log"))
}

/// What the service charges for a refusal is taken back.
fn original_verdict(request: &Request, port: u16, redis: &Redis) -> u16 {
    let mut connection = redis.connect().unwrap();
    let mut run =
        |script: &str| ::redis::cmd("EVAL").arg(script).arg(0).exec(&mut connection).unwrap();
    run(
        "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1, 'REPLACE') end",
    );
    let status = request.try_port(port).unwrap().status;
    if status == 429 {
        ["FLUSHDB", "SWAPDB 0 1"].into_iter().for_each(|it| redis.run(it));
    }
    status
}

#[test]
fn imported_policies_give_the_verdicts_of_the_originals() {
    let (plane, theirs, ours) = (ControlPlane::start(), Redis::start(), Redis::start());
    let _service = start_service(&plane, &theirs);
    let detection = json!({"targetRefs": [target("Gateway", "public")], "clientIPDetection": {"xForwardedFor": {"numTrustedHops": 1}}});
    let detection = resource(API, "ClientTrafficPolicy", "addresses", detection);
    let mut refused = 0;
    for round in 0..ROUNDS {
        let rng = &mut Rng::with_seed(round.into());
        let [routes, policies] = generate(rng, round);
        let requests: Vec<Request> = (0..REQUESTS).map(|_| request(rng)).collect();
        let (port, path) = (9000 + 3 * round, plane.folder.path().join("original.yaml"));
        std::fs::write(&path, stream(&[routes.as_slice(), &policies].concat())).unwrap();
        let imported = stdout(weir().args(["import", "envoy-gateway"]).arg(path));
        let flags = format!("--image {IMAGE} --redis {}", ours.url());
        let printed =
            plane.printed(&format!("redis: {{timeout: 5s}}\n{imported}"), "public", &flags);

        // A new port shows that Envoy has the new configuration.
        let deploy = |port, own: &[Value], cluster| {
            plane.apply(
                &[&routes, own, &printed[..2], &[gateway("public", port), detection.clone()]]
                    .concat(),
                cluster,
            );
            eventually(40, "the Gateway serves", || get("/none").try_port(port).is_some());
        };
        deploy(port + 2, &[], "wasm_cluster");
        for path in (0..=ROUTES).flat_map(|it| [format!("/{it}"), format!("/{it}/a")]) {
            eventually(40, "each route serves", || {
                get(&path).try_port(port + 2).unwrap().status == 200
            });
        }
        // A new listener can serve the old routes for a moment, and it is the routes that turn a limiter on.
        let deploy_limits = |port, own: &[Value], cluster| {
            deploy(port, own, cluster);
            eventually(40, "the limits hold", || {
                get("/probe").try_port(port).unwrap().status == 429
            });
        };
        theirs.run("FLUSHALL");
        deploy_limits(port, &policies, "ratelimit_cluster");
        let expected: Vec<u16> =
            requests.iter().map(|it| original_verdict(it, port, &theirs)).collect();

        deploy_limits(port + 1, &printed[2..], "wasm_cluster");
        for (number, (request, expected)) in requests.iter().zip(&expected).enumerate() {
            let status = request.try_port(port + 1).unwrap().status;
            let request = String::from_utf8(request.bytes()).unwrap();
            assert_eq!(
                status,
                *expected,
                "round {round}, request {number}: {request}{}\n{imported}",
                json!(policies)
            );
        }
        refused += expected.iter().filter(|status| **status == 429).count();
    }
    let all = usize::from(ROUNDS) * REQUESTS;
    println!("{all} requests had the same verdicts, of which {refused} were refusals");
    assert!((all / 10..all * 9 / 10).contains(&refused));
}
