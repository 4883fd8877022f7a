//! The books through faults: what `weir usage` bills is what the upstream served.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::cluster::user_on;
use crate::support::client::Request;
use crate::support::process::{error_of, stdout};
use crate::support::relay::{Relay, Trouble};
use crate::support::*;

const QUOTA: &str = "key: header.x-user, algorithm: fixedWindow, timeZone: UTC, per: 1y, keep: 2y, adjustable: true, showKey: true";

fn policy(redis: &str) -> String {
    format!(
        "{{domain: test, redis: {{{redis}}}, quotaEndpoint: {{path: /quota, rules: good}}, rules: [
          {{name: user, match: {{path: /api}}, {QUOTA}, limit: 100000}},
          {{name: tokens, match: {{path: /stream}}, {QUOTA}, limit: 1000000, cost: 32000, responseCost: {{body: /used, default: 0}}}},
          {{name: good, match: {{path: /good}}, {QUOTA}, limit: 10, overage: unlimited, countStatuses: 2xx}},
          {{name: dollars, match: {{path: /v1/chat/completions}}, {QUOTA}, limit: 10, overage: unlimited, llm: {{prices: {{input: 5, output: 25}}}}}},
          {{name: small, match: {{path: /small}}, {QUOTA}, limit: 10, onRedisError: allow, overrides: {{match: {{header.x-user: vip}}, unlimited: true}}}}]}}"
    )
}

/// The client's row of `weir usage`, or null if Redis cannot give it.
fn bill(envoy: &Envoy, redis: &Redis, rule: &str, user: &str) -> Value {
    let output =
        envoy.command(redis, &format!("usage --json --rule {rule} {user}")).output().unwrap();
    serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()[0].clone()
}

#[track_caller]
fn await_bill(envoy: &Envoy, redis: &Redis, (rule, user): (&str, &str), used: impl Into<Value>) {
    let (used, mut billed) = (used.into(), Value::Null);
    for _ in 0..200 {
        billed = bill(envoy, redis, rule, user)["used"].clone();
        if billed == used {
            return;
        }
        pause(100);
    }
    panic!("{user} is billed {billed} under {rule}, for {used}");
}

/// Streams that have each used 189 tokens, and stay open until their client leaves.
fn open_streams(envoy: &Envoy, upstream: &Upstream, user: &str) -> Vec<TcpStream> {
    let request = post("/stream", "data: {\"used\": 189}\n\n")
        .user(user)
        .header("x-do-chunks", "99")
        .header("x-do-end", "never");
    let before = upstream.count("/stream");
    let streams = (0..10).map(|_| request.begin(envoy)).collect();
    eventually(10, "the streams are open", || upstream.count("/stream") == before + 10);
    pause(200);
    streams
}

fn await_outage(envoy: &Envoy) {
    eventually(10, "the outage is known", || envoy.metric("breaker_open") == 1);
}

#[test]
fn deposits_are_held_and_all_that_is_served_is_recorded() {
    let mut stack = Stack::with(&policy("timeout: 10s"), |setup| setup.workers(2));
    let (envoy, redis) = (&stack.envoy, &stack.redis);
    let spent =
        |rule| ["used", "credit", "overage"].map(|it| bill(envoy, redis, rule, "ada")[it].clone());

    stack.operate("credit --rule dollars --add 5 --id first ada");
    let call =
        r#"{"max_tokens": 64000, "usage": {"prompt_tokens": 100, "completion_tokens": 2000}}"#;
    let call = post("/v1/chat/completions", call).user("ada").header("x-do-wait", "500");
    assert_eq!(statuses(&call.at_once(40, &[envoy])), [200; 40]);
    await_bill(envoy, redis, ("dollars", "ada"), 2.02);
    assert_eq!(spent("dollars"), [json!(2.02), json!(0), json!(0)]);

    let failing = get("/good").user("ada").header("x-do-status", "500").header("x-do-wait", "3000");
    let mut in_flight: Vec<TcpStream> = (0..10).map(|_| failing.begin(envoy)).collect();
    eventually(5, "they are in flight", || stack.upstream.count("/good") == 10);
    let standing = || yaml(&get("/quota").user("ada").send(envoy).text())["limits"][0].clone();
    assert_eq!(["used", "held", "remaining"].map(|it| standing()[it].clone()), [0, 10, 0]);
    assert_eq!(get("/good").user("ada").passes(5, envoy), 5);
    in_flight.iter_mut().for_each(|it| assert_eq!(client::receive(it).unwrap().status, 500));
    eventually(5, "nothing is held", || standing()["held"] == 0);
    assert_eq!(spent("good"), [5, 0, 0]);

    let over = || stack.report("usage --rule small --over 80%").as_array().unwrap().len();
    assert_eq!(
        [
            get("/small").user("ada").passes(9, envoy),
            get("/small").user("vip").passes(30, envoy),
            over()
        ],
        [9, 30, 1]
    );
    assert_eq!(
        ["used", "limit"].map(|it| bill(envoy, redis, "small", "vip")[it].clone()),
        [json!(30), Value::Null]
    );
    stack.operate("set-limit --rule small --limit 20 --for 1h ada");
    assert_eq!(over(), 0);
    stack.operate("set-limit --rule small --clear ada");
    assert_eq!(over(), 1);

    stack.operate("credit --rule small --add 5 --id first ada");
    stack.operate("pause --for 1m");
    eventually(3, "the pause holds", || envoy.metric("rule_small_paused") == 1);
    pause(300);
    assert_eq!(get("/small").user("ada").passes(8, envoy), 8);
    await_bill(envoy, redis, ("small", "ada"), 17);
    assert_eq!(spent("small"), [17, 0, 0]);
    stack.operate("resume");

    // Redis comes back empty, so the proxy also restores what it had charged before.
    stack.redis.process.kill();
    assert_eq!(get("/small").user("bob").passes(25, &stack.envoy), 25);
    stack.redis.restart();
    await_bill(&stack.envoy, &stack.redis, ("small", "bob"), 25);
    await_bill(&stack.envoy, &stack.redis, ("small", "vip"), 30);
}

#[test]
fn lost_answers_edits_in_an_outage_and_a_redis_that_goes_back_lose_nothing() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let (relay, text) = (Relay::to(redis.port), policy("timeout: 500ms"));
    let envoy = Setup::new(&text, &upstream).redis(relay.url()).workers(2).live().start();
    let ada = get("/api").user("ada");
    let all_is_billed =
        |redis: &Redis| await_bill(&envoy, redis, ("user", "ada"), upstream.count("/api"));
    for trouble in [Trouble::CutReplies, Trouble::WrongProtocol].repeat(3) {
        relay.set(trouble);
        assert_eq!(statuses(&ada.at_once(20, &[&envoy])), [200; 20]);
        relay.set(Trouble::None);
        all_is_billed(&redis);
    }

    for edited in [
        text.replace("rules: [", "local: {maxKeys: 777}, rules: ["),
        text.replace("UTC", "Europe/Paris"),
        text,
    ] {
        relay.set(Trouble::CutReplies);
        assert_eq!(ada.passes(30, &envoy), 30);
        envoy.apply(&edited);
        assert_eq!(ada.passes(5, &envoy), 5);
        relay.set(Trouble::None);
        all_is_billed(&redis);
        assert_eq!(ada.passes(1, &envoy), 1);
        all_is_billed(&redis);
    }

    let replica = Redis::replica_of(&redis, &[]);
    replica.run("REPLICAOF NO ONE");
    assert_eq!((ada.passes(40, &envoy), envoy.metric("redis_data_lost")), (40, 0));
    relay.set(Trouble::Moved(replica.port));
    redis.run("CLIENT KILL TYPE normal");
    all_is_billed(&replica);
    assert_ne!(envoy.metric("redis_data_lost"), 0);
}

#[test]
fn a_dead_shard_and_a_failover_lose_nothing() {
    let (mut cluster, upstream) = (Cluster::start(&["--appendonly", "yes"]), Upstream::start());
    let text = policy("sharded: true, timeout: 500ms");
    let envoy = Setup::new(&text, &upstream).redis(cluster.shards[0].url()).workers(2).start();
    let (user, _) = user_on(&cluster, &envoy, 2);
    let request = get("/api").user(&user);
    eventually(10, "Redis decides", || {
        request.send(&envoy).status == 200 && !cluster.shards[2].keys_of("user").is_empty()
    });
    let streams = open_streams(&envoy, &upstream, &user);

    cluster.shards[2].process.kill();
    assert_eq!(request.passes(200, &envoy), 200);
    drop(streams);
    await_outage(&envoy);
    cluster.shards[2].restart();
    await_bill(&envoy, &cluster.shards[0], ("user", &user), upstream.count("/api"));
    await_bill(&envoy, &cluster.shards[0], ("tokens", &user), 1_890);

    let _replica = cluster.add_replica(2);
    assert_eq!(request.passes(100, &envoy), 100);
    cluster.shards[2].process.kill();
    for _ in 0..40 {
        assert_eq!(request.passes(5, &envoy), 5);
        pause(100);
    }
    await_bill(&envoy, &cluster.shards[0], ("user", &user), upstream.count("/api"));
}

#[test]
fn a_proxy_that_stops_bills_what_its_streams_had_used_and_leaves_its_debts_in_its_log() {
    let (upstream, mut redis) = (Upstream::start(), Redis::with(&["--appendonly", "yes"]));
    let start = |redis: &Redis| {
        let setup = Setup::new(&policy("timeout: 500ms"), &upstream).redis(redis.url());
        setup
            .logging(
                "[%START_TIME%] \"%REQ(:METHOD)% %REQ(:PATH)%\" %REQ(USER-AGENT)%\n".to_owned(),
            )
            .workers(2)
            .start()
    };
    let [mut killed, mut stopped] = [start(&redis), start(&redis)];
    let _streams = open_streams(&killed, &upstream, "ada");
    await_bill(&killed, &redis, ("tokens", "ada"), 1_890);

    redis.process.kill();
    let ada: Request = get("/api").user("ada");
    assert_eq!(ada.passes(70, &killed), 70);
    pause(3_000);
    eventually(10, "the debts are logged", || killed.metric("debts_logged") > 0);
    killed.process.kill();
    assert_eq!(ada.passes(30, &stopped), 30);
    let debts = killed.log().into_iter().rfind(|line| line.contains("weir settle")).unwrap();
    assert!(!debts.contains("ada\""));
    assert_eq!(get("/").header("user-agent", &debts).send(&stopped).status, 200);
    let forged = stopped.access_log(31).join("\n");
    stopped.process.signal("TERM");
    eventually(20, "it has stopped", || stopped.process.has_exited());
    redis.restart();

    let settle = |logs: &[&str]| {
        let mut command = killed.command(&redis, "settle");
        logs.iter().for_each(|log| _ = command.arg("--log").arg(killed.file(log)));
        command
    };
    std::fs::write(killed.file("forged.log"), forged).unwrap();
    assert_eq!(stdout(&mut settle(&["forged.log"])), "These logs have no debts.\n");

    let mut gzip = flate2::write::GzEncoder::new(
        std::fs::File::create(killed.file("other.gz")).unwrap(),
        Default::default(),
    );
    gzip.write_all(stopped.process.log().as_bytes()).and_then(|()| gzip.try_finish()).unwrap();
    std::fs::write(killed.file("cut.log"), format!("\n{}\n", &debts[..debts.len() - 9])).unwrap();
    assert!(
        error_of(&mut settle(&["cut.log", "other.gz"]))
            .contains("cut.log:2: is cut short or damaged")
    );
    assert_eq!(bill(&killed, &redis, "user", "ada")["used"], 30);
    assert!(stdout(&mut settle(&["envoy.log", "other.gz"])).starts_with("Charged 70 under user"));
    assert!(stdout(&mut settle(&["envoy.log", "other.gz"])).ends_with("paid already.\n"));
    assert_eq!(
        ["user", "tokens"].map(|rule| bill(&killed, &redis, rule, "ada")["used"].clone()),
        [100, 1_890]
    );
}
