//! Whole jobs, each played on its policy in `envoy/policies`: with Redis, in an outage, with
//! `store: local`, and on a cluster.

use serde_json::{Value, json};

use crate::support::client::Request;
use crate::support::*;

pub const POLICIES: [&str; 6] =
    ["api-plans", "login-protection", "llm-budget", "rpc", "scrapers", "back-end"];

/// Stands in for `jwt_authn`.
const CLAIMS: &str = "function envoy_on_request(request)
    local headers = request:headers()
    request:streamInfo():dynamicMetadata():set('envoy.filters.http.jwt_authn', 'payload', {
        sub = headers:get('x-user'), tenant = headers:get('x-user'), team = headers:get('x-user'), plan = headers:get('x-plan'), quota = headers:get('x-quota')})
end";

fn with_claims(setup: Setup) -> Setup {
    setup.filter(0, "lua.v3.Lua", json!({"default_source_code": {"inline_string": CLAIMS}}))
}

fn policy(name: &str) -> Value {
    let mut policy =
        yaml(&std::fs::read_to_string(project(&format!("envoy/policies/{name}.yaml"))).unwrap());
    policy["domain"] = json!("test");
    policy["redis"] = json!({"timeout": "10s"});
    // The test stands where the load balancer would.
    policy["clientIp"]["trustedProxies"] = json!("127.0.0.1");
    policy
}

/// The job is given a number that it has not had before.
fn play(name: &str, adjust: impl Fn(Setup) -> Setup, job: impl Fn(&Envoy, &Upstream, u8)) {
    let mut stack = Stack::with(&policy(name).to_string(), &adjust);
    job(&stack.envoy, &stack.upstream, 1);
    assert_eq!(stack.envoy.metric("(rule_.*_decided_locally|redis_errors_.*|host_errors)"), 0);
    let keys: Vec<String> = stack.redis.query("KEYS *");
    assert!(
        keys.iter().all(|key| stack.redis.query::<i64>(&format!("PTTL {key}")) != -1),
        "every key expires"
    );
    stack.redis.process.kill();
    eventually(10, "the outage is known", || stack.envoy.metric("breaker_open") == 1);
    job(&stack.envoy, &stack.upstream, 2);

    let (mut local, mut sharded, cluster) = (policy(name), policy(name), Cluster::start(&[]));
    local["store"] = json!("local");
    for rule in local["rules"].as_array_mut().unwrap() {
        rule.as_object_mut().unwrap().retain(|name, _| name != "keep" && name != "adjustable");
    }
    job(&adjust(Setup::new(&local.to_string(), &stack.upstream)).start(), &stack.upstream, 3);
    sharded["redis"]["sharded"] = json!(true);
    let envoy =
        adjust(Setup::new(&sharded.to_string(), &stack.upstream).redis(cluster.shards[0].url()))
            .start();
    job(&envoy, &stack.upstream, 4);
    assert_eq!(envoy.metric("rule_.*_decided_locally"), 0);
}

/// Until what a response has settled has reached Redis.
fn let_settle() {
    pause(100);
}

#[test]
fn api_plans() {
    play("api-plans", with_claims, |envoy, _, n| {
        let call = |tenant: &str| get("/").user(&format!("{tenant}{n}"));
        let passed = client::passed(&statuses(&call("free").at_once(40, &[envoy])));
        assert!((10..=30).contains(&passed));
        assert_eq!(call("pro").header("x-plan", "pro").passes(40, envoy), 40);
        let deal =
            |request: Request, quota| request.user(&format!("deal{n}")).header("x-quota", quota);
        assert_eq!(["0", "2"].map(|quota| deal(get("/"), quota).passes(4, envoy)), [0, 2]);
        let limit = &yaml(&deal(get("/quota"), "2").send(envoy).text())["limits"][0];
        assert_eq!(
            [&limit["per"], &limit["used"], &limit["remaining"]],
            [&json!("1mo"), &json!(2), &json!(0)]
        );
        assert_eq!(get("/").send(envoy).status, 403);
    });
}

fn login(user: &str, network: u8, status: u16) -> Request {
    let request = post("/login", json!({"username": user}).to_string());
    request
        .header("x-forwarded-for", format!("203.0.{network}.{}", fastrand::u8(..)))
        .header("x-do-status", status.to_string())
}

#[test]
fn login_protection() {
    play(
        "login-protection",
        |setup| setup,
        |envoy, _, n| {
            assert_eq!(login(&format!("ada{n}"), n, 401).repeat(4, envoy), [401; 4]);
            let success = login(&format!("ada{n}"), n, 200).send(envoy);
            assert_eq!((success.status, success.remaining()), (200, None));
            let_settle();
            assert_eq!(
                login(&format!(" ADA{n}"), n, 401).repeat(5, envoy),
                [401; 5],
                "a success forgives"
            );
            let_settle();
            let locked = login(&format!("ada{n}"), 99, 200).send(envoy);
            assert!(
                locked.status == 429
                    && (880..=900).contains(&locked.number("retry-after").unwrap()),
                "{locked:?}"
            );

            let crowd =
                login(&format!("bob{n}"), n, 200).header("x-do-wait", "300").at_once(8, &[envoy]);
            assert!(statuses(&crowd).contains(&429));
            let_settle();
            assert_eq!(
                login(&format!("bob{n}"), n, 200).send(envoy).status,
                200,
                "requests in flight lock nobody out"
            );

            (0..11).for_each(|user| {
                assert_eq!(login(&format!("u{user}-{n}"), n, 401).send(envoy).status, 401)
            });
            let_settle();
            assert!(login("anyone", n, 200).send(envoy).number("retry-after").unwrap() > 3500);
        },
    );
}

#[test]
fn a_ban_crosses_an_outage_in_both_directions_until_it_is_lifted_or_ends() {
    let policy = patient(
        "- {name: a, key: header.x-user, limit: 2, per: 1h, burst: 2, banFor: 1h}\n- {name: brief, match: {path: /brief}, key: ip, algorithm: fixedWindow, limit: 1, per: 1s, banFor: 2s}",
    );
    let (mut stack, second) = Stack::pair(&policy);
    let brief = || get("/brief").user(&fastrand::u64(..).to_string()).send(&second).status;
    assert_eq!([brief(), brief()], [200, 429]);
    eventually(5, "requests do not extend a ban", || brief() == 200);

    assert_eq!(get("/").user("ada").passes(3, &stack.envoy), 2);
    stack.redis.process.kill();
    eventually(10, "the outage is known", || stack.envoy.metric("breaker_open") == 1);
    pause(1000);
    assert_eq!(["ada", "bob"].map(|user| get("/").user(user).passes(3, &stack.envoy)), [0, 2]);
    stack.redis.restart();
    let operate =
        |verb| crate::operator::operate(verb, &second, &[&stack.redis.url()], "a", &["bob"]);
    eventually(10, "Redis is told of the ban", || operate("inspect")["banned"] == true);
    crate::outages::await_recovery(&second);
    assert!(get("/").user("bob").send(&second).number("retry-after").unwrap() < 3601);
    assert_eq!(operate("reset")["cleared"], true);
    eventually(2, "the ban is lifted", || get("/").user("bob").send(&stack.envoy).status == 200);
}

#[test]
fn llm_budget() {
    play("llm-budget", with_claims, |envoy, _, n| {
        // The upstream echoes, so the request holds its own usage.
        let usage = json!({"input_tokens": 1000, "cache_creation_input_tokens": 200, "cache_read_input_tokens": 3001, "output_tokens": 100});
        let left = |model: &str| {
            let_settle();
            let request = post(
                "/v1/messages",
                json!({"model": model, "max_tokens": 2000, "usage": usage}).to_string(),
            );
            request
                .user(&n.to_string())
                .send(envoy)
                .header("x-ratelimit-remaining")
                .unwrap()
                .to_owned()
        };
        // They cost 0.002051 and 0.010251, and the deposits are 0.01 and 0.05.
        assert_eq!(
            [left("claude-haiku"), left("other"), left("other")],
            ["12.49", "12.447949", "12.437698"]
        );
    });
}

#[test]
fn rpc() {
    play("rpc", with_claims, |envoy, _, n| {
        let batch = |path, field: &str, values: &[&str]| {
            let calls: Value =
                values.iter().zip(0..).map(|(value, id)| json!({"id": id, field: value})).collect();
            let response = post(path, calls.to_string()).user(&n.to_string()).send(envoy);
            (response.status, response.remaining().unwrap())
        };
        assert_eq!(batch("/rpc", "method", &["eth_call", "eth_getLogs", "eth_call"]), (200, 73));
        assert_eq!(batch("/rpc", "method", &["debug_trace"; 3]), (429, 73));
        assert_eq!(batch("/graphql", "operationName", &["A", "B", "A", "A"]), (200, 2));
        assert_eq!(batch("/graphql", "operationName", &["A"; 3]), (429, 2));
        assert_eq!(batch("/graphql", "operationName", &["B"; 4]), (200, 0));
    });
}

#[test]
fn scrapers() {
    play(
        "scrapers",
        |setup| setup,
        |envoy, _, n| {
            let from = |client: u8, path| {
                get(path).header("cf-connecting-ip", format!("203.0.{n}.{client}"))
            };
            let browser = |client, path| from(client, path).header("user-agent", "Mozilla/5.0");
            assert_eq!(
                [browser(1, "/").passes(20, envoy), from(2, "/").passes(20, envoy)],
                [20, 10]
            );
            assert_eq!(
                [browser(2, "/").passes(1, envoy), from(2, "/assets/a").passes(1, envoy)],
                [0, 1]
            );
            assert_eq!(browser(1, "/trap").send(envoy).status, 429);
            let_settle();
            assert!(browser(1, "/").send(envoy).number("retry-after").unwrap() > 3500);
        },
    );
}

#[test]
fn one_back_end() {
    let with_routes = |setup: Setup| {
        let routes = ["/a", "/b"].into_iter().fold(setup, |setup, path| {
            setup.route(json!({"match": {"prefix": path}, "route": {"cluster": "reports"}}))
        });
        routes.patch(|bootstrap, _| {
            let clusters = bootstrap["static_resources"]["clusters"].as_array_mut().unwrap();
            clusters.push(yaml(&clusters[0].to_string().replace("\"upstream\"", "\"reports\"")));
        })
    };
    play("back-end", with_routes, |envoy, _, n| {
        // The rule has no key, so the outage finds its allowance spent.
        assert_eq!(
            ["/a", "/b", "/c"].map(|path| get(path).passes(30, envoy)),
            if n == 2 { [0, 0, 30] } else { [30, 20, 30] }
        );
    });
}
