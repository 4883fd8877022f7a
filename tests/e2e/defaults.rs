//! What an ordinary policy gets right with no option set.

use std::io::Write;

use serde_json::json;

use crate::support::process::error_of;
use crate::support::*;

#[test]
fn a_daily_limit_holds_in_any_day_and_a_short_ban_gives_none_of_it_back() {
    let stack = Stack::start(&patient(
        "- {name: day, match: {path: /day}, key: header.x-user, limit: 3, per: 1d}\n\
         - {name: banned, match: {path: /banned}, key: header.x-user, limit: 3, per: 1d, banFor: 1s}",
    ));
    let (envoy, banned) = (&stack.envoy, get("/banned").user("ada"));
    assert_eq!(
        [get("/Day").user("ada").passes(2, envoy), get("/day").user("ada").passes(2, envoy)],
        [2, 1]
    );
    // A bucket alone would have one to give after eight hours.
    assert!(get("/day").user("ada").send(envoy).number("retry-after") >= Some(86_000));

    assert_eq!(banned.passes(3, envoy), 3);
    for _ in 0..4 {
        assert!(banned.send(envoy).number("retry-after") >= Some(86_000));
        pause(700);
    }
}

#[test]
fn a_request_that_reached_no_upstream_is_refunded_under_a_quota_or_a_response_cost() {
    let rules = "- {name: month, key: header.x-user, algorithm: fixedWindow, timeZone: UTC, limit: 9, per: 1mo, tolerance: 50%}\n\
        - {name: tokens, key: header.x-user, algorithm: fixedWindow, limit: 900, per: 59m, cost: 5, responseCost: {header: cost, default: 50}}\n\
        - {name: minute, key: header.x-user, algorithm: fixedWindow, limit: 900, per: 59m}";
    let stack = Stack::with(&patient(rules), |setup| {
        let to = |path: &str, cluster: &str| json!({"match": {"path": path}, "route": {"cluster": cluster, "timeout": "0.2s"}});
        let routes = [
            to("/dead", "dead"),
            to("/empty", "empty"),
            to("/full", "full"),
            to("/slow", "upstream"),
        ];
        routes.into_iter().fold(setup, Setup::route).patch(|bootstrap, _| {
            let clusters = bootstrap["static_resources"]["clusters"].as_array_mut().unwrap();
            let like_upstream = |name: &str| yaml(&clusters[0].to_string().replace("upstream", name));
            let [mut dead, mut empty, mut full] = ["dead", "empty", "full"].map(like_upstream);
            dead["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"]["socket_address"]["port_value"] = json!(free_port());
            empty["load_assignment"]["endpoints"] = json!([]);
            full["circuit_breakers"] = json!({"thresholds": [{"max_pending_requests": 0}]});
            clusters.extend([dead, empty, full]);
        })
    });
    for (user, request, status, expected) in [
        ("a", get("/dead"), 503, [0, 0, 1]),
        ("b", get("/empty"), 503, [0, 0, 1]),
        ("c", get("/full"), 503, [0, 0, 1]),
        ("d", get("/dead").header("content-type", "application/grpc"), 200, [0, 0, 1]),
        ("e", get("/").header("x-do-status", "503"), 503, [1, 50, 1]),
        ("f", get("/").header("x-do-reset", "1"), 503, [1, 50, 1]),
        ("g", get("/slow").header("x-do-wait", "2000"), 504, [1, 50, 1]),
    ] {
        assert_eq!(request.user(user).send(&stack.envoy).status, status, "{user}");
        eventually(5, user, || {
            let limits = stack.report(&format!("inspect --header x-user:{user}"))["limits"].clone();
            [0, 1, 2].map(|place| limits[place]["used"].as_i64().unwrap()) == expected
        });
    }
}

#[test]
fn what_an_operator_stored_outlasts_edits_of_the_rule() {
    let policy = |fields: &str| {
        patient(&format!(
            "- {{name: user, key: header.x-user, adjustable: true, showKey: true, limit: 2, {fields}}}"
        ))
    };
    let stack = Stack::with(&policy("per: 1d, algorithm: fixedWindow, timeZone: UTC"), Setup::live);
    stack.operate("ban --rule user --for 1h --reason scraping mallory");
    stack.operate("set-limit --rule user --limit 5 --for 1h ada");
    for (fields, expected) in [
        ("per: 1d, algorithm: fixedWindow, timeZone: Asia/Tokyo", [0, 5]),
        ("per: 1d, algorithm: slidingWindow", [0, 5]),
        ("per: 1d", [0, 5]),
        ("per: 2d", [0, 2]),
    ] {
        stack.envoy.apply(&policy(fields));
        assert_eq!(
            ["mallory", "ada"].map(|user| get("/").user(user).passes(7, &stack.envoy)),
            expected,
            "{fields}"
        );
    }
    let bans = stack.report("ban --list");
    assert_eq!((&bans[0]["client"], &bans[0]["reason"]), (&json!("mallory"), &json!("scraping")));
    stack.operate("reset --rule user mallory");
    eventually(3, "the ban is lifted", || {
        get("/").user("mallory").send(&stack.envoy).status == 200
    });
}

#[test]
fn a_credential_is_masked_in_redis_the_log_and_the_commands() {
    let rule = "- {name: user, key: [header.x-user, bearer, {from: query.api_key, showKey: true}, header.x-api-key], showKey: true, limit: 1, per: 1h}";
    let stack = Stack::with(&patient(rule), |setup| setup.flags(&["--access-log", "access.log"]));
    let request = get("/?api_key=shown")
        .user("ada")
        .header("authorization", "Bearer hunter2")
        .header("x-api-key", "hunter3");
    assert_eq!(request.passes(2, &stack.envoy), 1);
    let client = stack.report("top")["clients"][0]["client"].as_str().unwrap().to_owned();
    assert!(client.starts_with("ada,(masked),shown,(masked)~"), "{client}");
    let label =
        stack.redis.keys_of("user").into_iter().find(|key| key.ends_with(":client")).unwrap();
    let stored = String::from_utf8_lossy(&stack.redis.query::<Vec<u8>>(&format!("GET {label}")))
        .into_owned();
    let log = stack.envoy.access_log(2).concat();
    assert!(
        log.contains(&client) && stored.contains(&client) && !(log + &stored).contains("hunter")
    );

    // As a proxy of an earlier release stores it.
    stack.redis.run(&format!("SET {label} 12345678ada,hunter2,shown,hunter3"));
    assert_eq!(stack.report("top")["clients"][0]["client"], client);
    assert_eq!(stack.report(&format!("reset --rule user --client {client}"))["cleared"], true);
}

#[test]
fn a_key_or_an_address_that_cannot_be_read_is_counted_and_logged_once() {
    let rules = "- {name: typo, match: {path: /typo}, key: header.x-usr, limit: 99, per: 1m}\n\
        - {name: claim, match: {path: /claim}, key: jwt.id, limit: 1, per: 1h}\n\
        - {name: address, match: {path: /address}, key: ip, limit: 1, per: 1h}";
    let policy =
        format!("clientIp: {{trustedProxies: 127.0.0.0/8, header: forwarded}}\n{}", patient(rules));
    let stack = Stack::with(&policy, |setup| setup.live().verifying_tokens().workers(2));
    let envoy = &stack.envoy;
    assert_eq!(get("/typo").user("ada").at_once(8, &[envoy]).len(), 8);
    let ids =
        |ids: [u64; 2]| ids.map(|id| get("/claim").claiming(json!({"id": id})).send(envoy).status);
    assert_eq!(
        [ids([1, 2]), ids([1234567890123456789, 1234567890123456790])],
        [[200, 200], [200, 429]]
    );
    let clients = [
        "for=192.0.2.1;proto=https",
        "For=\"[2001:db8::1]:4711\"",
        "for=\"192.0.2.1:80\"",
        "for=_hidden",
    ];
    assert_eq!(
        clients.map(|it| get("/address").header("forwarded", it).send(envoy).status),
        [200, 200, 429, 200]
    );

    assert_eq!(
        ["rule_typo_key_missing", "rule_claim_key_rounded", "client_ip_unreadable"]
            .map(|it| envoy.metric(it)),
        [8, 2, 1]
    );
    let log = envoy.log();
    assert!(
        log.len() == 3
            && ["header.x-usr", "jwt.id", "forwarded"]
                .iter()
                .zip(&log)
                .all(|(it, line)| line.contains(it)),
        "{log:?}"
    );

    envoy.apply(&format!("jwt: {{payloadHeader: x-jwt-payload}}\n{policy}"));
    assert_eq!(ids([2234567890123456789, 2234567890123456790]), [200, 200]);
    assert_eq!(envoy.metric("rule_claim_key_rounded"), 2);
}

#[test]
fn one_account_has_one_counter_however_its_field_is_sent() {
    let policy = format!(
        "body: {{maxBytes: 1MiB}}\n{}",
        patient("- {name: account, key: body./user/email, limit: 6, per: 1h}")
    );
    let stack = Stack::start(&policy);
    let json = br#"{"user": {"email": "a"}}"#;
    let gzip = |body: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).and_then(|()| encoder.finish()).unwrap()
    };
    let zstd =
        ruzstd::encoding::compress_to_vec(&json[..], ruzstd::encoding::CompressionLevel::Fastest);
    let form = |body| post("/", body).header("content-type", "application/x-www-form-urlencoded");
    let requests = [
        post("/", json),
        form("user%5Bemail%5D=a"),
        form("user.email=a"),
        get("/?user[email]=a"),
        post("/", gzip(json)).header("content-encoding", "gzip"),
        post("/", zstd.clone()).header("content-encoding", "zstd"),
    ];
    let responses = requests.map(|request| request.send(&stack.envoy));
    assert_eq!(responses.each_ref().map(Response::remaining), [5, 4, 3, 2, 1, 0].map(Some));
    assert_eq!(responses[5].body, zstd);

    let bomb = gzip(&[b"{\"a\": \"", &vec![b'a'; 100 << 20][..]].concat());
    assert_eq!(post("/", bomb).header("content-encoding", "gzip").send(&stack.envoy).status, 413);
}

#[test]
fn an_upgrade_and_a_stream_that_fails_cost_at_least_the_default() {
    let rule = "- {name: tokens, key: header.x-user, algorithm: fixedWindow, limit: 9000, per: 1h, countStatuses: 2xx, responseCost: {default: 500, body: [/usage/input, {pointer: /usage/cached, times: -1.5}]}}";
    let stack = Stack::start(&patient(rule));
    let upgrade = get("/")
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("x-do-status", "101");
    let _open =
        upgrade.header("x-do-header", "upgrade: websocket").user("socket").begin(&stack.envoy);
    for (user, body) in [
        (
            "failed",
            "data: {\"usage\": {\"input\": 310}}\n\nevent: error\ndata: {\"type\": \"error\"}\n\n",
        ),
        ("cached", r#"{"usage": {"input": 100, "cached": 20}}"#),
        ("floored", r#"{"usage": {"input": 100, "cached": 90}}"#),
    ] {
        assert_eq!(post("/", body).user(user).send(&stack.envoy).status, 200);
    }
    for (user, cost) in [("socket", 500), ("failed", 500), ("cached", 70), ("floored", 0)] {
        eventually(5, user, || {
            stack.report(&format!("inspect --rule tokens {user}"))["used"] == cost
        });
    }
}

#[test]
fn lost_data_is_reported_and_a_redis_that_evicts_is_given_no_limit_to_lose() {
    let mut stack = Stack::start(&patient(
        "- {name: user, key: header.x-user, adjustable: true, limit: 9, per: 1h}",
    ));
    assert_eq!(get("/").user("ada").send(&stack.envoy).status, 200);
    stack.redis.restart();
    eventually(10, "the loss is counted", || stack.envoy.metric("redis_data_lost") == 1);
    assert_eq!(stack.envoy.log().iter().filter(|line| line.contains("has lost data")).count(), 1);

    stack.redis.run("CONFIG SET maxmemory-policy allkeys-lru");
    stack.redis.run("CONFIG SET maxmemory 4mb");
    (0..60).for_each(|key| stack.redis.run(&format!("SETRANGE {key} 100000 x")));
    let limit = "set-limit --rule user --limit 5 --for 1h ada";
    assert!(error_of(&mut stack.command(limit)).contains("has evicted"));
    assert_eq!(stack.report("set-limit --list"), json!([]));
    let ban = stack.command("ban --rule user --for 1h mallory").output().unwrap();
    assert!(ban.status.success() && String::from_utf8_lossy(&ban.stderr).contains("has evicted"));
    stack.operate(&format!("{limit} --force"));
    stack.redis.run("ACL SETUSER default -info -config");
    stack.operate(limit);
}
