//! Weir among Envoy's own filters and features.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::costs::assert_used;
use crate::support::client::Request;
use crate::support::process::{Background, stdout};
use crate::support::*;

const HOURLY: &str = "algorithm: fixedWindow, per: 1h";

#[test]
fn a_request_is_charged_once_however_often_the_chain_runs() {
    let rules = format!(
        "- {{name: all, limit: 9, {HOURLY}}}\n- {{name: lock, algorithm: concurrency, limit: 1, responseHeaders: none}}\n\
         - {{name: failures, match: {{path: /moved}}, limit: 99, countStatuses: 401, {HOURLY}}}\n- {{name: target, match: {{path: /target}}, limit: 99, {HOURLY}}}"
    );
    let stack = Stack::with(&patient(&rules), |setup| {
        let moved = json!({"cluster": "upstream", "internal_redirect_policy": {}});
        let asks = [("x-do-status", "302"), ("x-do-header", "location: http://test/target")];
        let asks = asks.map(|(key, value)| json!({"header": {"key": key, "value": value}}));
        let retried =
            json!({"cluster": "upstream", "retry_policy": {"retry_on": "5xx", "num_retries": 2}});
        setup
            .route(json!({"match": {"path": "/moved"}, "route": moved, "request_headers_to_add": asks}))
            .route(json!({"match": {"path": "/target"}, "route": {"cluster": "upstream"}, "request_headers_to_remove": ["x-do-status", "x-do-header"]}))
            .route(json!({"match": {"path": "/retried"}, "route": retried}))
            .access_log()
    });
    let response = get("/moved").send(&stack.envoy);
    assert_eq!(
        (response.status, response.remaining(), stack.upstream.count("/target")),
        (200, Some(8), 1)
    );
    for (rule, used) in [("all", 1), ("target", 1), ("failures", 0), ("lock", 0)] {
        eventually(5, rule, || {
            crate::operator::inspect(&stack.envoy, &[&stack.redis.url()], rule, &[])["used"] == used
        });
    }
    let response = get("/retried").header("x-do-status", "503").send(&stack.envoy);
    assert_eq!((response.remaining(), stack.upstream.count("/retried")), (Some(7), 3));
}

#[test]
fn the_same_policy_twice_in_a_chain_charges_once() {
    let stack = Stack::with(&patient(&format!("- {{name: all, limit: 300, {HOURLY}}}")), |setup| {
        setup.patch(|bootstrap, _| {
            let filters = envoy::manager(bootstrap)["http_filters"].as_array_mut().unwrap();
            filters.insert(0, yaml(&filters[0].to_string().replace("\"weir\"", "\"twin\"")));
        })
    });
    assert_eq!(get("/").passes(306, &stack.envoy), 300);
}

#[test]
fn each_of_two_filters_with_one_rule_holds_and_what_they_share_is_charged_once() {
    let policy = |store, limit| {
        patient(&format!(
            "- {{name: all, key: header.x-user, limit: {limit}, {HOURLY}}}\nstore: {store}"
        ))
    };
    for first_store in ["redis", "local"] {
        let (upstream, redis) = (Upstream::start(), Redis::start());
        let mut first =
            Setup::new(&policy(first_store, 100), &upstream).redis(redis.url()).bootstrap();
        let first = envoy::manager(&mut first)["http_filters"][0].take();
        let setup = Setup::new(&policy("redis", 2), &upstream).redis(redis.url());
        let envoy = setup
            .patch(|it, _| {
                envoy::manager(it)["http_filters"].as_array_mut().unwrap().insert(0, first)
            })
            .start();
        let stack = Stack { envoy, upstream, redis };
        let at_once = statuses(&get("/").user("bob").at_once(20, &[&stack.envoy]));
        assert_eq!(
            [get("/").user("ada").passes(5, &stack.envoy), client::passed(&at_once)],
            [2, 2]
        );
        ["ada", "bob"].iter().for_each(|user| assert_used(&stack, "all", user, 2));
    }
}

#[test]
fn a_permit_and_a_cost_follow_a_redirect_past_a_slow_filter() {
    let rules = format!(
        "- {{name: lock, algorithm: concurrency, limit: 1, key: header.x-user}}\n\
         - {{name: cost, key: header.x-user, limit: 99, responseCost: {{header: x-cost, default: 50}}, {HOURLY}}}"
    );
    let stack = Stack::with(&patient(&rules), |setup| {
        let adding = |headers: &[(&str, &str)]| -> Value {
            headers.iter().map(|(key, value)| json!({"header": {"key": key, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"})).collect()
        };
        let slowly = json!({"delay": {"fixed_delay": "2.5s", "percentage": {"numerator": 100}}, "headers": [{"name": ":path", "string_match": {"exact": "/target"}}]});
        setup
            .route(json!({"match": {"path": "/moved"}, "route": {"cluster": "upstream", "internal_redirect_policy": {}},
                "request_headers_to_add": adding(&[("x-do-status", "302"), ("x-do-header", "location: http://test/target")])}))
            .route(json!({"match": {"path": "/target"}, "route": {"cluster": "upstream"},
                "request_headers_to_add": adding(&[("x-do-status", "200"), ("x-do-header", "x-cost: 7")])}))
            .filter(0, "fault.v3.HTTPFault", slowly)
    });
    // Past the first requests, whose charges are all noted.
    (0..120).for_each(|user| drop(get("/").user(&user.to_string()).send(&stack.envoy)));
    let mut redirected = get("/moved").user("ada").begin(&stack.envoy);
    eventually(10, "it is redirected", || stack.upstream.count("/moved") == 1);
    pause(1_300);
    assert_eq!(get("/").user("ada").send(&stack.envoy).status, 429);
    assert_eq!(client::receive(&mut redirected).unwrap().status, 200);
    assert_used(&stack, "cost", "ada", 7);
    assert_used(&stack, "lock", "ada", 0);
}

#[test]
fn two_named_sets_of_fragments_fit_one_bootstrap_and_the_tighter_headers_stay() {
    for limits in [[100, 2], [2, 100]] {
        let policy = |domain: &str, limit| {
            patient(&format!("- {{name: all, limit: {limit}, {HOURLY}}}")).replace("test", domain)
        };
        let (upstream, redis) = (Upstream::start(), Redis::start());
        let mut second = Setup::new(&policy("b", limits[1]), &upstream)
            .redis(redis.url())
            .flags(&["--name", "second"])
            .bootstrap();
        let layer = second["layered_runtime"]["layers"][0].take();
        let setup =
            Setup::new(&policy("a", limits[0]), &upstream).redis(redis.url()).with_weir_of(second);
        let envoy = setup
            .patch(|bootstrap, _| {
                bootstrap["layered_runtime"]["layers"].as_array_mut().unwrap().push(layer)
            })
            .start();
        let responses = [(); 3].map(|()| get("/").send(&envoy));
        assert_eq!(
            responses.map(|it| (
                it.status,
                it.remaining().unwrap(),
                it.number("x-ratelimit-limit").unwrap()
            )),
            [(200, 1, 2), (200, 0, 2), (429, 0, 2)]
        );
        assert_eq!(envoy.stat("weir_._rule_all_decided_locally"), 0);
    }
}

#[test]
fn preflights_spend_nothing_and_a_browser_can_read_the_refusal_with_either_kind_of_cors() {
    let rules = format!(
        "- {{name: own, match: {{path: /own}}, key: ip, limit: 1, {HOURLY}, refusal: {{cors: {{allowOrigins: '*'}}}}}}\n\
         - {{name: named, match: {{path: /named, method: OPTIONS}}, limit: 1, {HOURLY}, refusal: {{cors: {{allowOrigins: '*'}}}}}}\n\
         - {{name: envoy, match: {{path: /envoy}}, key: ip, limit: 1, {HOURLY}}}"
    );
    let cors = json!({"@type": "type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy", "allow_origin_string_match": [{"prefix": "https://"}]});
    let route = json!({"match": {"path": "/envoy"}, "route": {"cluster": "upstream"}, "typed_per_filter_config": {"cors.v3.Cors": cors}});
    let stack = Stack::with(&patient(&rules), |setup| {
        setup.filter(0, "cors.v3.Cors", json!({})).route(route)
    });
    let from_page = |request: Request| request.header("origin", "https://app.example");
    let preflight = |path| {
        from_page(Request::new("OPTIONS", path)).header("access-control-request-method", "GET")
    };
    for (path, status) in [("/own", 200), ("/own", 429), ("/envoy", 200), ("/envoy", 429)] {
        assert_eq!(preflight(path).repeat(2, &stack.envoy), [200; 2]);
        let response = from_page(get(path)).send(&stack.envoy);
        assert!(
            response.status == status
                && (status == 200 || response.header("access-control-allow-origin").is_some()),
            "{response:?}"
        );
    }
    assert_eq!(preflight("/named").repeat(2, &stack.envoy), [200, 429]);
}

#[test]
fn a_refusal_has_its_status_s_title_and_names_its_rule_in_the_log() {
    let policy = patient("- {name: pay up, limit: 0, per: 1s, refusal: {status: 402}}");
    let stack = Stack::with(&policy, |setup| setup.logging("%RESPONSE_CODE_DETAILS%\n".to_owned()));
    assert_eq!(yaml(&get("/").send(&stack.envoy).text())["title"], "Payment Required");
    assert_eq!(stack.envoy.access_log(1), ["weir_refused{pay%20up}"]);
}

#[test]
fn usage_is_read_on_either_side_of_a_compressor_and_only_an_enforced_rule_edits_the_offer() {
    let rule = |name: &str| {
        format!(
            "- {{name: {name}, match: {{path: /{name}}}, key: header.x-user, limit: 999, {HOURLY}, responseCost: {{body: /n, default: 500}}"
        )
    };
    let policy = patient(&format!("{}}}\n{}, shadow: true}}", rule("body"), rule("trial")));
    let gzip = json!({"compressor_library": {"name": "gzip", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.compression.gzip.compressor.v3.Gzip"}}});
    for place in [0, 1] {
        let stack = Stack::with(&policy, |setup| {
            setup.filter(place, "compressor.v3.Compressor", gzip.clone())
        });
        for (rule, offered) in [("body", "gzip"), ("trial", "br, gzip")] {
            let request =
                post(&format!("/{rule}"), json!({"text": "x".repeat(9_000), "n": 42}).to_string());
            let response = request
                .user("ada")
                .header("accept-encoding", "br, gzip")
                .header("x-do-header", "content-type: application/json")
                .send(&stack.envoy);
            assert_eq!(response.header("content-encoding"), Some("gzip"));
            assert_eq!(
                stack.upstream.arrivals("/").pop().unwrap().1.header("accept-encoding"),
                Some(offered)
            );
            assert_used(&stack, rule, "ada", 42);
        }
    }
}

#[test]
fn what_ext_authz_denies_spends_nothing_before_weir_and_is_refunded_after_it() {
    let policy = patient(&format!(
        "- {{name: user, key: header.x-user, limit: 9, countStatuses: 2xx, {HOURLY}}}"
    ));
    let authorization = json!({"http_service": {"server_uri": {"uri": "http://test", "cluster": "upstream", "timeout": "10s"}, "path_prefix": "/check"}, "allowed_headers": {"patterns": [{"exact": "x-do-status"}]}});
    for place in [0, 1] {
        let stack = Stack::with(&policy, |setup| {
            setup.filter(place, "ext_authz.v3.ExtAuthz", authorization.clone())
        });
        assert_eq!(
            ["403", "200"].map(|status| get("/")
                .user("ada")
                .header("x-do-status", status)
                .send(&stack.envoy)
                .status),
            [403, 200]
        );
        assert_used(&stack, "user", "ada", 1);
    }
}

#[test]
fn a_websocket_is_limited_like_any_request_and_then_works() {
    let (_echo, port) = Background::serve(|mut connection| async move {
        http::read(&mut connection, &mut Vec::new()).await?;
        let accepted = b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
        tokio::io::AsyncWriteExt::write_all(&mut connection, accepted).await.ok()?;
        let (mut reader, mut writer) = connection.split();
        tokio::io::copy(&mut reader, &mut writer).await.ok()
    });
    let mut command = weir();
    command.args(["envoy", "--wasm"]).arg(project("dist/weir.wasm"));
    let envoy = Setup::by(
        command,
        &format!(
            "{{domain: test, store: local, rules: {{name: a, key: body.user, limit: 1, {HOURLY}}}}}"
        ),
        port,
    )
    .start();
    let upgrade = get("/").header("connection", "upgrade").header("upgrade", "websocket");
    let (mut socket, mut echo) = (upgrade.begin(&envoy), [0; 5]);
    assert_eq!(client::receive(&mut socket).unwrap().status, 101);
    socket.write_all(b"hello").and_then(|()| socket.read_exact(&mut echo)).unwrap();
    assert_eq!((&echo, upgrade.send(&envoy).status), (b"hello", 429));
}

#[test]
fn clients_behind_nat64_each_have_an_allowance_and_fragments_say_what_ip_needs() {
    let stack = Stack::start(&format!(
        "clientIp: {{trustedProxies: 127.0.0.1}}\n{}",
        patient(&format!("- {{name: a, key: ip, limit: 1, {HOURLY}}}"))
    ));
    let statuses = ["64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2", "192.0.2.1"]
        .map(|it| get("/").header("x-forwarded-for", it).send(&stack.envoy).status);
    assert_eq!(statuses, [200, 200, 429]);
    let fragments = stdout(
        weir()
            .args(["envoy", "--fragments", "--wasm", "a", "--redis", "redis://a"])
            .arg(stack.envoy.file("policy.yaml")),
    );
    assert!(yaml(&fragments)["use_remote_address"] == true);
}
