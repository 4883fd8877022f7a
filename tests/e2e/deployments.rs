//! Redis as services and operators run it.

use crate::operator::{inspect, operate};
use crate::outages::{POLICY, await_recovery, await_redis, stranger};
use crate::support::certificates::Authority;
use crate::support::process::error_of;
use crate::support::relay::{Relay, Trouble};
use crate::support::*;
use crate::topologies::{tls_flags, words};

fn sharded() -> String {
    POLICY.replace("timeout:", "sharded: true, timeout:")
}

#[test]
fn a_database_comes_from_the_url_or_the_policy() {
    let (upstream, redis) = (Upstream::start(), Redis::start());
    let (url, in_two) =
        (format!("{}/2", redis.url()), POLICY.replace("timeout:", "database: 2, timeout:"));
    let [by_url, by_policy] = [(POLICY, url.clone()), (&in_two, redis.url())]
        .map(|(policy, url)| Setup::new(policy, &upstream).redis(url).start());
    assert_eq!([&by_url, &by_policy].map(|envoy| get("/").user("ada").passes(6, envoy)), [6, 4]);
    assert_eq!(
        (redis.query::<u32>("DBSIZE"), &inspect(&by_url, &[&url], "user", &["ada"])["used"]),
        (0, &10.into())
    );
    assert_eq!(operate("reset", &by_policy, &[&redis.url()], "user", &["ada"])["cleared"], true);
    let conflict = error_of(
        weir()
            .args(["envoy", "--fragments", "--redis", "redis://a/3"])
            .arg(by_policy.file("policy.yaml")),
    );
    assert!(
        conflict.contains("names database 3, but the policy's redis.database is 2"),
        "{conflict}"
    );
}

#[test]
fn a_client_certificate_gets_in() {
    let (upstream, authority) = (Upstream::start(), Authority::new());
    let (mut flags, port) = tls_flags(&authority, &["localhost"]);
    *flags.last_mut().unwrap() = "yes".to_owned();
    let (_redis, url, root, client) = (
        Redis::with(&words(&flags)),
        format!("rediss://localhost:{port}"),
        authority.root(),
        authority.issue(&["weir"]),
    );
    let flags =
        ["--redis-ca", &root, "--redis-cert", &client.certificate, "--redis-key", &client.key];
    let envoy = Setup::new(POLICY, &upstream).redis(url.clone()).flags(&flags).start();
    await_recovery(&envoy);
    assert_eq!(get("/").user("ada").passes(2, &envoy), 2);
    assert_eq!(inspect(&envoy, &[&url], "user", &[["ada"].as_slice(), &flags].concat())["used"], 2);
}

#[test]
fn shards_behind_one_address_need_the_flag_that_the_log_names() {
    let (upstream, redis) = (Upstream::start(), Cluster::node(&[]));
    redis.run(&format!(
        "CLUSTER ADDSLOTS {}",
        (0..16_384).map(|slot| slot.to_string()).collect::<Vec<_>>().join(" ")
    ));
    eventually(10, "it serves", || {
        redis.query::<String>("CLUSTER INFO").contains("cluster_state:ok")
    });
    redis.run("ACL SETUSER default -cluster");
    let by_two_keys =
        |policy: &str| policy.replace("rules: [", "rules: [{name: all, limit: 9999, per: 1s},");
    let envoy = Setup::new(&by_two_keys(POLICY), &upstream).redis(redis.url()).start();
    eventually(10, "the log names the flag", || {
        stranger().send(&envoy).status == 200
            && envoy.log().concat().contains("--redis-single-endpoint")
    });
    let envoy = Setup::new(&by_two_keys(&sharded()), &upstream)
        .redis(redis.url())
        .flags(&["--redis-single-endpoint"])
        .start();
    await_recovery(&envoy);
    assert_eq!(get("/").user("ada").passes(12, &envoy), 10);
    assert_eq!(
        inspect(&envoy, &[&redis.url()], "user", &["ada", "--redis-single-endpoint"])["used"],
        10
    );
}

/// The relay stands for a Service's address, which outlives the pods behind it.
#[test]
fn with_a_single_endpoint_a_cluster_whose_nodes_all_move_is_found_again() {
    let (upstream, before, after) = (Upstream::start(), Cluster::start(&[]), Cluster::start(&[]));
    let service = Relay::to(before.shards[0].port);
    let envoy = Setup::new(&sharded(), &upstream)
        .redis(service.url())
        .flags(&["--redis-single-endpoint"])
        .start();
    await_recovery(&envoy);
    service.set(Trouble::Moved(after.shards[0].port));
    drop(before);
    await_redis(&envoy, 10);
    (0..40).for_each(|_| assert_eq!(stranger().send(&envoy).remaining(), Some(9)));
    assert!(after.shards.iter().all(|shard| !shard.keys_of("user").is_empty()));
}
