//! `weir top` on many keys, and on a cluster.

use serde_json::json;

use crate::support::process::stdout;
use crate::support::*;

const RULE: &str = "- {name: user, key: header.x-user, showKey: true, adjustable: true, algorithm: fixedWindow, limit: 100, per: 1h}";

#[test]
fn a_million_keys_are_walked_in_bounded_memory_and_in_short_steps() {
    let stack = Stack::start(&patient(RULE));
    assert_eq!(get("/").user("ada").passes(60, &stack.envoy), 60);
    let own = stack.redis.keys_of("user").into_iter().find(|key| key.ends_with('}')).unwrap();
    let fill = "local value = struct.pack('<dd', 7, (redis.call('TIME')[1] + 3600) * 1e6)
        for n = ARGV[2], ARGV[2] + 99999 do redis.call('SET', string.format('%s{%021dA}', ARGV[1], n), value) end";
    for first in (0..1_000_000).step_by(100_000) {
        ::redis::cmd("EVAL")
            .arg(fill)
            .arg(0)
            .arg(own.split('{').next())
            .arg(first)
            .exec(&mut stack.redis.connect().unwrap())
            .unwrap();
    }
    stack.redis.run("CONFIG RESETSTAT");

    let top = stack.envoy.command(&stack.redis, "top --json --count 3");
    let mut capped = std::process::Command::new("sh");
    capped
        .args(["-c", "ulimit -d 30000; exec \"$@\"", "sh"])
        .arg(top.get_program())
        .args(top.get_args());
    let report = yaml(&stdout(&mut capped));
    assert!(report["keys"].as_u64() > Some(1_000_000), "{report}");
    assert_eq!(
        [
            &report["clients"][0]["client"],
            &report["clients"][0]["used"],
            &report["clients"][2]["used"]
        ],
        [&json!("ada"), &json!(60), &json!(7)]
    );
    let stats: String = stack.redis.query("INFO commandstats");
    let steps = stats
        .split("cmdstat_scan:calls=")
        .nth(1)
        .and_then(|rest| rest.split(',').next()?.parse::<u32>().ok());
    assert!(steps > Some(900) && !stats.contains("cmdstat_keys"), "{stats}");
}

#[test]
fn top_bans_and_limits_reach_every_shard_of_a_cluster() {
    ["~", "3"].into_iter().for_each(operate_on_a_cluster);
}

fn operate_on_a_cluster(slots: &str) {
    let (cluster, upstream) = (Cluster::start(&[]), Upstream::start());
    let policy = patient(RULE)
        .replace("timeout: 10s", &format!("timeout: 10s, sharded: true, slots: {slots}"));
    let envoy = Setup::new(&policy, &upstream).redis(cluster.shards[0].url()).start();
    let operate = |arguments: &str| stdout(&mut envoy.command(&cluster.shards[0], arguments));
    let send = |user: usize, count| get("/").user(&format!("u{user}")).passes(count, &envoy);
    assert!(
        (1..=12).all(|user| send(user, user) == user)
            && cluster.shards.iter().all(|shard| !shard.keys_of("user").is_empty())
    );
    let top = yaml(&operate("top --json"));
    assert!(
        top["clients"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["client"].clone())
            .eq((1..=12).rev().map(|user| format!("u{user}"))),
        "{top}"
    );

    let entries: Vec<_> =
        (1..=12).map(|user| json!({"values": format!("u{user}"), "limit": user + 2})).collect();
    std::fs::write(envoy.file("limits.json"), json!(entries).to_string()).unwrap();
    operate(&format!(
        "set-limit --rule user --for 1d --from {}",
        envoy.file("limits.json").display()
    ));
    operate("ban --rule user --for 1d u12");
    assert_eq!(operate("set-limit --list").lines().count(), 13);
    assert!((1..=12).all(|user| send(user, 4) == if user == 12 { 0 } else { 2 }));
}
