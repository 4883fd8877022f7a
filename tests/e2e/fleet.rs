//! `weir status` and `weir pause`, on one Redis and on a cluster.

use serde_json::{Value, json};

use crate::support::process::{error_of, stdout};
use crate::support::*;

const RULES: &str = "- {name: user, match: {path: /user}, key: header.x-user, limit: 2, per: 1h, banFor: 1h}
- {name: strict, match: {path: /strict}, key: header.x-user, onMissingKey: deny, onRedisError: deny, limit: 1, per: 1h}
- {name: closed, match: {path: /closed}, limit: 0, per: 1h}";

/// Runs a test with the nodes of each kind of Redis, and a policy for it.
pub fn on_each_topology(rules: &str, test: impl Fn(Vec<Redis>, &str)) {
    test(vec![Redis::start()], &patient(rules));
    test(
        Cluster::start(&[]).shards,
        &patient(rules).replace("timeout:", "sharded: true, timeout:"),
    );
}

#[test]
fn status_tells_which_proxy_runs_another_policy() {
    on_each_topology(RULES, |redis, policy| {
        let (upstream, other) = (Upstream::start(), policy.replace("limit: 2", "limit: 3"));
        let setup = |policy: &str| Setup::new(policy, &upstream).redis(redis[0].url()).live();
        let fleet = [
            setup(policy).named("a").workers(2).start(),
            setup(policy).flags(&["--name", "edge"]).variable("HOSTNAME", "b").start(),
            setup(&other).named("c\u{1b}[2J\"größe").start(),
        ];
        fleet.iter().for_each(|envoy| assert_eq!(get("/").send(envoy).status, 200));
        let status =
            |flags: &str| fleet[0].command(&redis[0], &format!("status{flags}")).output().unwrap();
        let proxies =
            || yaml(&String::from_utf8(status(" --json").stdout).unwrap())["proxies"].clone();
        let column = |name| {
            proxies().as_array().unwrap().iter().map(|it| it[name].clone()).collect::<Value>()
        };
        eventually(5, "all are listed", || column("matches") == json!([false, true, true]));
        assert_eq!(column("name"), json!(["c\u{1b}[2J\"größe", "a", "b"]));
        assert_eq!(
            (&column("version")[0], &column("differingRules")[0]),
            (&json!(env!("CARGO_PKG_VERSION")), &json!(["user"]))
        );
        let output = status("");
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.code() == Some(1)
                && text.contains("does not persist")
                && !text.contains('\u{1b}'),
            "{text}"
        );

        fleet[2].apply(policy);
        eventually(2, "all agree", || {
            status("").status.success() && column("matches") == json!([true, true, true])
        });
        let dump = fleet[2].file("dump.json");
        std::fs::write(&dump, fleet[2].admin("GET", "/config_dump")).unwrap();
        for holder in [dump, fleet[1].file("envoy.yaml"), fleet[1].file("live")] {
            stdout(weir().arg("status").arg(holder).args(["--redis", &redis[0].url()]));
        }
    });
}

#[test]
fn a_pause_takes_hold_everywhere_lasts_through_an_outage_and_ends_by_itself() {
    on_each_topology(RULES, |mut redis, policy| {
        let upstream = Upstream::start();
        let [busy, idle] = [2, 1].map(|workers| {
            Setup::new(policy, &upstream).redis(redis[0].url()).workers(workers).start()
        });
        let operate = |redis: &Redis, arguments: &str| stdout(&mut busy.command(redis, arguments));
        let (ada, bob) = (get("/user").user("ada"), get("/user").user("bob"));
        let each_kind = |envoy| {
            [&ada, &get("/strict"), &get("/closed"), &get("/strict").user("ada")]
                .map(|it| it.send(envoy).status)
        };
        assert_eq!((ada.passes(3, &busy), bob.passes(2, &busy)), (2, 2));
        assert_eq!(each_kind(&busy), [429, 403, 429, 200]);

        operate(&redis[0], "pause --rule user --for 1h");
        assert_eq!(bob.passes(3, &idle), 3, "a proxy's first request already knows");
        pause(2000);
        assert_eq!(each_kind(&busy), [200, 403, 429, 429]);
        assert_eq!(["rule_user_paused", "rule_closed_paused"].map(|it| busy.metric(it)), [1, 0]);
        assert_eq!(yaml(&operate(&redis[0], "status --json"))["paused"][0]["rule"], "user");
        assert_eq!(get("/user").user("eve").passes(4, &busy), 4);
        operate(&redis[0], "resume");
        pause(2000);
        let bans = yaml(&operate(&redis[0], "ban --list --json"));
        assert_eq!(bans.as_array().unwrap().len(), 1, "a pause starts no ban");
        assert_eq!(get("/user").user("eve").passes(1, &idle), 0, "and counts up to the limit");

        operate(&redis[0], "pause --for 9s");
        pause(2000);
        redis.iter_mut().for_each(|node| node.process.kill());
        assert_eq!([each_kind(&busy), each_kind(&idle)], [[200; 4]; 2]);
        eventually(12, "the pause ends", || each_kind(&busy) == [429, 403, 429, 503]);
        eventually(3, "the gauge falls", || idle.metric("rule_.*_paused") == 0);
    });
}

#[test]
fn a_pause_is_put_back_in_a_redis_that_restarts_empty() {
    let mut stack = Stack::start(&patient(RULES));
    stack.operate("pause --for 1h");
    assert_eq!(get("/closed").send(&stack.envoy).status, 200);
    stack.redis.restart();
    eventually(10, "the pause is back", || {
        stack.report("status")["paused"][0]["until"].is_string()
    });
    assert_eq!(get("/closed").send(&stack.envoy).status, 200);

    std::fs::write(
        stack.envoy.file("policy.yaml"),
        patient(&RULES.replace("name: closed", "name: other")),
    )
    .unwrap();
    eventually(5, "Redis knows the proxy's rules again", || {
        let output = stack.command("pause --rule other --for 1h").output().unwrap();
        String::from_utf8_lossy(&output.stderr).contains("no running proxy would follow")
    });
    std::fs::write(stack.envoy.file("policy.yaml"), format!("store: local\n{}", patient(RULES)))
        .unwrap();
    assert!(error_of(&mut stack.command("pause --for 1h")).contains("weir apply"));
}
