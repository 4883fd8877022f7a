//! The manual's recipes for operators, from start to end.

use serde_json::{Value, json};

use crate::support::process::{error_of, stdout};
use crate::support::*;

fn with_log(setup: Setup) -> Setup {
    setup.flags(&["--access-log", "access.log"])
}

fn logged(envoy: &Envoy, count: usize) -> Vec<Value> {
    envoy.access_log(count).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn everything_in(redis: &Redis) -> Vec<u8> {
    let value =
        |key: &String| redis.try_query::<Vec<u8>>(&format!("GET {key}")).unwrap_or_default();
    redis
        .query::<Vec<String>>("KEYS *")
        .iter()
        .flat_map(|key| [key.as_bytes(), &value(key)].concat())
        .collect()
}

#[test]
fn from_an_alert_to_the_client_behind_it_and_a_ban() {
    let mut stack = Stack::with(
        &patient(
            "- {name: hidden, match: {path: /hidden}, key: header.x-user, adjustable: true, algorithm: fixedWindow, limits: [{limit: 4, per: 1h}, {limit: 5, per: 1d}]}\n\
             - {name: shown, match: {path: /shown}, key: [query.user, {firstOf: [bearer, ip]}], showKey: true, banFor: 1h, algorithm: slidingWindow, limit: 2, per: 1h}",
        ),
        with_log,
    );
    let envoy = &stack.envoy;
    let (mallory, ada, rogue) = (
        get("/hidden").user("mallory"),
        get("/hidden").user("ada"),
        get("/shown?user=%1b[2J%0a%22gr%C3%B6%C3%9Fe%ff"),
    );
    assert_eq!([mallory.passes(6, envoy), ada.passes(1, envoy), rogue.passes(3, envoy)], [4, 1, 2]);
    assert_eq!([envoy.metric("rule_hidden_allowed"), envoy.metric("rule_hidden_refused")], [5, 2]);

    let (log, top) = (logged(envoy, 10), yaml(&stack.operate("top --json")));
    let (digest, label) =
        (log[4]["weir_client"].as_str().unwrap(), "%1B%5B2J%0A%22größe%FF,ip=127.0.0.1");
    assert_eq!((&log[3]["weir_client"], &log[9]["weir_client"]), (&Value::Null, &json!(label)));
    let column = |name: &str| {
        top["clients"].as_array().unwrap().iter().map(|it| it[name].clone()).collect::<Value>()
    };
    assert_eq!(
        [column("banned"), column("refused"), column("share")],
        [json!([true, false, false]), json!([true, true, false]), json!([null, 1.0, 0.25])]
    );
    assert_eq!(column("client").as_array().unwrap()[..2], [label, digest]);
    assert!(stack.operate("top --count 1").lines().nth(1).unwrap().ends_with(label));
    assert!(
        stack
            .operate("inspect --path /hidden --header x-user:mallory")
            .contains(&format!("client:     {digest}"))
    );
    assert!(
        ![everything_in(&stack.redis), std::fs::read(envoy.file("access.log")).unwrap()]
            .iter()
            .any(|it| String::from_utf8_lossy(it).contains("mallory"))
    );

    stack.operate(&format!("reset --rule shown --client {label}"));
    stack.operate(&format!("reset --rule hidden --client {digest}"));
    stack.operate("ban --rule hidden --for 2h ada");
    pause(1000);
    assert_eq!([&rogue, &mallory].map(|it| it.send(envoy).status), [200, 200]);
    assert!(matches!(ada.send(envoy).number("retry-after"), Some(7100..=7200)));
    let keys: Vec<String> = stack.redis.query("KEYS *");
    assert!(keys.iter().all(|key| stack.redis.query::<i64>(&format!("PTTL {key}")) > 0));

    stack.redis.process.kill();
    pause(1000);
    assert_eq!([ada, mallory].map(|it| it.send(&stack.envoy).status), [429, 200]);
}

#[test]
fn a_customer_s_limit_is_raised_for_a_week_under_every_algorithm() {
    let rules = [
        ("tokenBucket", "limit: 2, per: 1d"),
        ("fixedWindow", "limit: 2, per: 1mo, timeZone: UTC"),
        ("slidingWindow", "limit: 2, per: 1d"),
        ("concurrency", "limit: 2"),
        ("springCloudGateway", "limit: 1, per: 1s, burst: 2000, cost: 1000, routeId: r"),
    ];
    let lines = rules.map(|(name, own)| format!("- {{name: {name}, match: {{path: /{name}}}, key: header.x-user, algorithm: {name}, adjustable: true, showKey: true, {own}}}"));
    let plans = "- {name: plans, match: {path: /plans}, key: header.x-user, adjustable: true, showKey: true, algorithm: fixedWindow, limits: [{limit: 5, per: 1h}, {limit: 6, per: 1d}],
   overrides: [{match: {header.x-user: [vip, idle]}, unlimited: true}, {match: {header.x-user: barred}, limits: {limit: 0, per: 1h}}]}";
    let mut stack = Stack::start(&patient(&format!("{}\n{plans}", lines.join("\n"))));
    let (envoy, mut held) = (&stack.envoy, Vec::new());
    for (name, _) in rules {
        let (path, terms) =
            (format!("/{name}"), if name.starts_with("spring") { "1 --burst 4000" } else { "4" });
        let mut admit_two = |total| {
            held.extend(
                [(); 2].map(|()| get(&path).user("ada").header("x-do-wait", "60000").begin(envoy)),
            );
            eventually(10, name, || stack.upstream.count(&path) == total);
            assert_eq!(get(&path).user("ada").send(envoy).status, 429, "{name}");
        };
        // Spring stores the tokens that are left, so a limit that comes later adds none.
        if !name.starts_with("spring") {
            admit_two(2);
        }
        stack.operate(&format!("set-limit --rule {name} --limit {terms} --for 1w ada"));
        pause(1000);
        if name.starts_with("spring") {
            assert_eq!(get(&path).user("ada").passes(2, envoy), 2);
        }
        admit_two(4);
    }
    let top = yaml(&stack.operate("top --json"));
    assert!(
        top["clients"].as_array().unwrap().iter().map(|it| (&it["client"], &it["refused"])).eq([(
            &json!("ada"),
            &json!(true)
        );
            5]),
        "{top}"
    );

    let plans = |user, count| get("/plans").user(user).passes(count, &stack.envoy);
    assert_eq!([plans("vip", 9), plans("barred", 1)], [9, 0]);
    assert_eq!(get("/plans").user("vip").send(envoy).remaining(), None);
    let entries = "\u{feff}- {values: vip, limit: 3}\r\n- {values: [barred], limit: '4'}\r\n- {client: '007', limit: 0}\r\n";
    let from = |text: String| {
        std::fs::write(envoy.file("limits.yaml"), text).unwrap();
        stack.command(&format!(
            "set-limit --rule plans --per 1h --for 1w --from {}",
            envoy.file("limits.yaml").display()
        ))
    };
    let text = error_of(&mut from(format!(
        "{entries}- {{values: bob, limit: 1.5}}\n- {{values: vip, limit: 1}}\n- {{values: eve, limit: 1, for: 2y}}\n"
    )));
    assert!(
        [":4: `limit`: must be a whole", ":5: is for the same client", ":6: `for`: must be"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
    assert!(stack.operate("set-limit --list --rule plans").starts_with("No client"));
    stdout(&mut from(entries.to_owned()));
    stack.operate("ban --rule plans --for 1h idle");
    let listed = yaml(&stack.operate("set-limit --list --json --rule plans"));
    assert!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["client"].clone())
            .eq(["007", "barred", "vip"]),
        "{listed}"
    );
    pause(1000);
    assert_eq!(
        [plans("vip", 1), plans("barred", 1), plans("007", 1), plans("idle", 1)],
        [1, 1, 0, 0]
    );
    assert_eq!(yaml(&stack.operate("inspect --json --rule plans vip"))["remaining"], 2);

    stack.operate("set-limit --rule tokenBucket --clear ada");
    pause(1000);
    assert_eq!(get("/tokenBucket").user("ada").send(envoy).number("x-ratelimit-limit"), Some(2));
    stack.redis.process.kill();
    assert_eq!(
        ["vip", "barred", "007", "idle", "bob"]
            .map(|user| get("/plans").user(user).passes(9, &stack.envoy)),
        [2, 3, 0, 0, 5]
    );
}

#[test]
fn a_limit_is_chosen_from_the_log_shadowed_enforced_and_rolled_back() {
    let policy = |limit: &Value, shadow| {
        patient(&format!(
            "- {{name: user, key: header.x-user, showKey: true, algorithm: slidingWindow, limit: {limit}, per: 1h, shadow: {shadow}}}"
        ))
    };
    let stack = Stack::with(&policy(&json!(5), false), |setup| with_log(setup).dynamic_listeners());
    let envoy = &stack.envoy;
    let sent: usize = (0..200)
        .map(|user| get("/").user(&user.to_string()).repeat([9, 7, 3, 1][user.min(3)], envoy).len())
        .sum();
    let refused = logged(envoy, sent).iter().filter(|line| line["response_code"] == 429).count();
    let report = yaml(&stdout(
        weir()
            .arg("replay")
            .arg(envoy.file("policy.yaml"))
            .arg(envoy.file("access.log"))
            .arg("--json"),
    ));
    assert_eq!(
        (refused, &report["refusals"], &report["rules"][0]["mostRefused"][1]),
        (6, &json!(6), &json!({"client": "1", "requests": 7, "refusals": 2}))
    );

    let chosen = &report["rules"][0]["limits"][0]["smallestLimits"][0];
    std::fs::write(envoy.file("new.yaml"), policy(chosen, false)).unwrap();
    std::fs::write(
        envoy.file("cases.yaml"),
        "{name: three, steps: [{times: 3, expect: allowed}, {expect: refused}]}",
    )
    .unwrap();
    stdout(weir().arg("test").arg(envoy.file("new.yaml")).arg(envoy.file("cases.yaml")));
    for (policy, passes) in
        [(policy(chosen, true), 6), (policy(chosen, false), 3), (policy(&json!(5), false), 2)]
    {
        assert!(envoy.update(stack.another(&policy).bootstrap()));
        assert_eq!(get("/").user("ada").passes(6, envoy), passes, "{policy}");
    }
    assert_eq!(envoy.metric("rule_user_would_refuse"), 3);
}

#[test]
fn two_teams_share_a_gateway_and_one_route_is_left_out() {
    let search = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&search, "{domain: test, rules: {name: search, match: {path: /search}, algorithm: fixedWindow, limit: 2, per: 1h}}").unwrap();
    let off = json!({"weir": {"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "disabled": true}});
    let stack = Stack::with(
        &patient("- {name: all, algorithm: fixedWindow, limit: 5, per: 1h}"),
        |setup| {
            setup.flags(&[search.path().to_str().unwrap()]).route(json!({"match": {"path": "/healthz"}, "route": {"cluster": "upstream"}, "typed_per_filter_config": off}))
        },
    );
    assert_eq!(
        ["/search", "/orders", "/healthz"].map(|path| get(path).passes(9, &stack.envoy)),
        [2, 3, 9]
    );
}

#[test]
fn replaying_envoy_s_default_log_gives_the_run_s_refusals() {
    let rules = "- {name: agent, key: header.user-agent, algorithm: fixedWindow, limit: 4, per: 1h, countStatuses: 401}\n\
                 - {name: address, key: ip, limit: 30, per: 366d, burst: 30}";
    let stack = Stack::with(&patient(rules), |setup| {
        setup.patch(|bootstrap, folder| {
            let file = json!({"@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog", "path": folder.join("access.log")});
            envoy::manager(bootstrap)["access_log"] = json!([{"name": "file", "typed_config": file}]);
        })
    });
    let (envoy, mut random) = (&stack.envoy, fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        get("/")
            .header("user-agent", format!("a \"{}\"", random.u8(..4)))
            .header("x-do-status", ["200", "401"][random.usize(..2)])
            .send(envoy);
        pause(30);
    }
    envoy.access_log(60);
    let report = yaml(&stdout(
        weir()
            .arg("replay")
            .arg(envoy.file("policy.yaml"))
            .arg(envoy.file("access.log"))
            .arg("--json"),
    ));
    let real = ["agent", "address"].map(|rule| envoy.metric(&format!("rule_{rule}_refused")));
    assert!(real.iter().all(|count| *count > 0), "{real:?}");
    assert_eq!([0, 1].map(|place| report["rules"][place]["refusals"].as_u64().unwrap()), real);
}
