//! Redis Cluster.

use crate::operator::{inspect, operate};
use crate::outages::{POLICY, TIMEOUT, await_recovery, stranger};
use crate::sharing::{USER_WITHIN_TEAM, assert_user_within_team};
use crate::support::certificates::Authority;
use crate::support::*;
use crate::topologies::{tls_flags, words};

fn start(policy: &str) -> (Cluster, Upstream, Envoy) {
    let (cluster, upstream) = (Cluster::start(&[]), Upstream::start());
    let policy = policy.replace("timeout:", "sharded: true, timeout:");
    let setup = Setup::new(&policy, &upstream)
        .redis(cluster.shards[0].url())
        .redis(cluster.shards[1].url());
    let envoy = setup.workers(2).start();
    await_recovery(&envoy);
    (cluster, upstream, envoy)
}

/// A user whose counter is on that shard, and the counter's slot.
pub fn user_on(cluster: &Cluster, envoy: &Envoy, shard: usize) -> (String, u16) {
    let located = (0..).map(|_| fastrand::u64(..).to_string()).map(|user| {
        let key =
            inspect(envoy, &[&cluster.shards[0].url()], "user", &[&user])["redisKeys"][0].clone();
        (
            user,
            cluster.shards[0].query::<u16>(&format!("CLUSTER KEYSLOT {}", key.as_str().unwrap())),
        )
    });
    located
        .take(200)
        .find(|(_, slot)| (shard * 5462..shard * 5462 + 5460).contains(&usize::from(*slot)))
        .unwrap()
}

#[test]
fn rules_in_different_slots_both_hold() {
    let (cluster, _upstream, envoy) = start(&patient(USER_WITHIN_TEAM));
    assert_user_within_team(&envoy);
    (0..50).for_each(|_| {
        drop(stranger().header("x-team", fastrand::u64(..).to_string()).send(&envoy))
    });
    assert!(
        cluster
            .shards
            .iter()
            .all(|shard| !shard.keys_of("user").is_empty() && !shard.keys_of("team").is_empty())
    );
    assert_eq!(envoy.metric("(redis_errors_.*|rule_.*_decided_locally)"), 0);
}

#[test]
fn every_algorithm_works_on_a_secured_cluster() {
    let (upstream, authority) = (Upstream::start(), Authority::new());
    let nodes = [(); 3].map(|()| tls_flags(&authority, &["127.0.0.1"]));
    let secured = |flags| {
        Cluster::node(
            &[words(flags), vec!["--tls-cluster", "yes", "--requirepass", "admin"]].concat(),
        )
    };
    let cluster = Cluster::of(nodes.iter().map(|(flags, _)| secured(flags)).collect());
    cluster
        .shards
        .iter()
        .for_each(|shard| shard.run(&(documented_acl() + " +cluster|slots +asking +ping")));

    let policy =
        patient(crate::algorithms::ONE_OF_EACH).replace("timeout:", "sharded: true, timeout:");
    let (url, root) =
        (format!("rediss://weir:s3cr%22t@127.0.0.1:{}", nodes[0].1), authority.root());
    let envoy = Setup::new(&policy, &upstream)
        .redis(url.clone())
        .flags(&["--redis-ca", &root, "--inline-secrets"])
        .start();
    assert_eq!(get("/").user("ada").passes(5, &envoy), 3);
    assert_eq!(envoy.metric("(redis_errors_.*|rule_.*_decided_locally)"), 0);
    for rule in ["bucket", "fixed", "sliding"] {
        assert_eq!(
            inspect(&envoy, &[&url], rule, &["ada", "--redis-ca", &root])["used"],
            3,
            "{rule}"
        );
    }
    assert_eq!(
        operate("reset", &envoy, &[&url], "bucket", &["ada", "--redis-ca", &root])["cleared"],
        true
    );
}

#[test]
fn a_live_reshard_loses_no_count() {
    let (cluster, _upstream, envoy) = start(POLICY);
    let (user, slot) = user_on(&cluster, &envoy, 0);
    let (request, mut left) = (get("/").user(&user), Vec::new());
    left.extend(request.send(&envoy).remaining());
    cluster.move_slot(slot, 0, 2, || {
        left.extend([(); 2].map(|()| request.send(&envoy).remaining().unwrap()))
    });
    assert_eq!(left, [9, 8, 7, 6, 5, 4, 3]);
    assert_eq!(request.passes(5, &envoy), 3);
    assert_eq!(
        (envoy.metric("(redis_errors_.*|rule_.*_decided_locally)"), envoy.log().len()),
        (0, 0)
    );
}

#[test]
fn a_dead_shard_affects_only_its_own_keys_until_its_replica_takes_over() {
    let (mut cluster, _upstream, envoy) = start(POLICY);
    let replica = cluster.add_replica(2);
    replica.run("CONFIG SET cluster-replica-no-failover yes");
    let [(healthy, _), (stricken, _)] = [0, 2].map(|shard| user_on(&cluster, &envoy, shard));
    assert_eq!(get("/").user(&stricken).passes(3, &envoy), 3);
    eventually(5, "the count is replicated", || {
        replica.keys_of("user").len() == cluster.shards[2].keys_of("user").len()
    });
    pause(100);

    cluster.shards[2].process.kill();
    assert_eq!(get("/").user(&stricken).passes(4, &envoy), 4);
    pause(1500);
    assert_eq!(get("/").user(&healthy).passes(12, &envoy), 10);
    assert_eq!(envoy.metric("rule_user_decided_locally"), 4);
    assert_only_the_last_shard_is_down(&cluster, &envoy, "connection");

    replica.run("CLUSTER FAILOVER TAKEOVER");
    await_recovery(&envoy);
    eventually(5, "the new primary is charged", || {
        inspect(&envoy, &[&cluster.shards[0].url()], "user", &[&stricken])["used"] == 7
    });
    assert_eq!(get("/").user(&stricken).passes(5, &envoy), 3);
}

#[track_caller]
fn assert_only_the_last_shard_is_down(cluster: &Cluster, envoy: &Envoy, cause: &str) {
    assert_eq!(
        ["breaker_open", "redis_shard_10922_down", "redis_shard_.*"].map(|it| envoy.metric(it)),
        [1; 3]
    );
    let (log, shard) =
        (envoy.log(), format!("127.0.0.1:{} (slots 10922-16383)", cluster.shards[2].port));
    let line = format!(
        "Redis's shard {shard} is unavailable, so onRedisError applies to its keys ({cause})"
    );
    assert!(log.len() == 1 && log[0].contains(&line), "{log:#?}");
    let status =
        process::error_of(&mut envoy.command(&cluster.shards[0], "status --timeout 500ms"));
    assert!(status.contains(&shard), "{status}");
}

#[test]
fn a_shard_that_hangs_holds_up_no_other_s_keys() {
    let (cluster, _upstream, envoy) = start(POLICY);
    let [first, second, stricken] =
        [0, 1, 2].map(|shard| get("/").user(&user_on(&cluster, &envoy, shard).0));
    cluster.shards[2].process.signal("STOP");
    let waiting: Vec<_> = (0..4).map(|_| stricken.begin(&envoy)).collect();
    assert_eq!(first.passes(12, &envoy), 10);
    waiting
        .into_iter()
        .for_each(|mut it| assert_eq!(client::receive(&mut it).unwrap().status, 200));
    eventually(5, "the breaker opens", || envoy.metric("breaker_open") == 1);
    pause(1000);
    assert_eq!(second.passes(12, &envoy), 10);
    assert!(stricken.timed(&envoy).1 < TIMEOUT);
    assert_eq!(envoy.metric("rule_user_decided_locally"), 5);
    assert_only_the_last_shard_is_down(&cluster, &envoy, "timeout");

    cluster.shards[2].process.signal("CONT");
    await_recovery(&envoy);
    eventually(5, "the gauge falls", || envoy.metric("redis_shard_10922_down") == 0);
    assert!(envoy.log().iter().any(|line| line.contains("(slots 10922-16383) is back")));
}
