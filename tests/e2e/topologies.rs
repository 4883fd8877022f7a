//! Redis behind passwords and TLS, and with replicas.

use std::time::Duration;

use crate::faults::{assert_outage, assert_recovery};
use crate::operator::inspect;
use crate::outages::{POLICY, assert_limits_alone, await_recovery, await_redis, stranger};
use crate::support::certificates::Authority;
use crate::support::*;

/// Flags that add a TLS port, and that port.
pub fn tls_flags(authority: &Authority, names: &[&str]) -> (Vec<String>, u16) {
    let (identity, port) = (authority.issue(names), free_port());
    let flags = format!(
        "--tls-port {port} --tls-cert-file {} --tls-key-file {} --tls-ca-cert-file {} --tls-auth-clients no",
        identity.certificate,
        identity.key,
        authority.root()
    );
    (flags.split(' ').map(str::to_owned).collect(), port)
}

pub fn words(flags: &[String]) -> Vec<&str> {
    flags.iter().map(String::as_str).collect()
}

#[test]
fn the_documented_acl_is_enough_for_every_algorithm() {
    let (upstream, redis) = (Upstream::start(), Redis::with(&["--requirepass", "admin"]));
    redis.run(&documented_acl());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "s3cr\"t").unwrap();
    let url = format!("redis://weir@127.0.0.1:{}", redis.port);
    let flags = ["--redis-password-file", file.path().to_str().unwrap()];
    let envoy = Setup::new(&patient(crate::algorithms::ONE_OF_EACH), &upstream)
        .redis(url.clone())
        .flags(&flags)
        .start();

    assert_eq!(get("/").user("ada").header("x-do-status", "500").repeat(2, &envoy), [500; 2]);
    assert_eq!(get("/").user("ada").passes(4, &envoy), 3);
    assert_eq!(envoy.metric("(redis_errors_.*|rule_.*_decided_locally)"), 0);
    assert_eq!(inspect(&envoy, &[&url], "bucket", &["ada", flags[0], flags[1]])["used"], 3);
    assert_eq!(redis.query::<Vec<::redis::Value>>("ACL LOG"), []);
}

#[test]
fn tls_verifies_the_host_name() {
    let (upstream, authority) = (Upstream::start(), Authority::new());
    let (flags, port) = tls_flags(&authority, &["other.example"]);
    let mut redis = Redis::with(&words(&flags));
    let (url, root) = (format!("rediss://localhost:{port}"), authority.root());
    let envoy = Setup::new(POLICY, &upstream)
        .redis(url.clone())
        .flags(&["--redis-ca", &root])
        .workers(2)
        .start();
    assert_outage(&envoy, "connection");
    assert!(envoy.stat("weir_redis.ssl.fail_verify_san") > 0);

    let right = authority.issue(&["localhost"]);
    std::fs::copy(right.certificate, &flags[3]).unwrap();
    std::fs::copy(right.key, &flags[5]).unwrap();
    redis.restart();
    assert_recovery(&envoy);
    assert_eq!(get("/").user("ada").passes(2, &envoy), 2);
    assert_eq!(inspect(&envoy, &[&url], "user", &["ada", "--redis-ca", &root])["used"], 2);

    let by_system_roots = Setup::new(POLICY, &upstream).redis(url).start();
    assert_outage(&by_system_roots, "connection");
    assert!(by_system_roots.stat("weir_redis.ssl.fail_verify_error") > 0);
}

#[test]
fn a_demoted_primary_is_left_for_the_new_one() {
    let (upstream, authority) = (Upstream::start(), Authority::new());
    let secured = |name| {
        let (mut flags, port) = tls_flags(&authority, &[name]);
        flags.extend(["--requirepass", "admin", "--masterauth", "admin"].map(String::from));
        (flags, format!("rediss://weir:s3cr%22t@{name}:{port}"))
    };
    let ((first_flags, first_url), (second_flags, second_url)) =
        (secured("localhost"), secured("127.0.0.1"));
    let first = Redis::with(&words(&first_flags));
    let second = Redis::replica_of(&first, &words(&second_flags));
    [&first, &second].iter().for_each(|node| node.run(&(documented_acl() + " +role")));
    let root = authority.root();
    let setup = Setup::new(POLICY, &upstream).redis(second_url.clone()).redis(first_url.clone());
    let envoy = setup.flags(&["--redis-ca", &root, "--inline-secrets"]).workers(2).start();
    await_recovery(&envoy);
    assert_eq!(get("/").user("ada").passes(4, &envoy), 4);
    eventually(5, "the count is replicated", || {
        second.keys_of("user").len() == first.keys_of("user").len()
    });

    first.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert_limits_alone(&envoy);
    eventually(5, "the log says why", || {
        envoy.log().iter().any(|line| line.contains("Redis is unavailable"))
    });
    second.run("REPLICAOF NO ONE");
    assert_recovery(&envoy);
    assert_eq!(get("/").user("ada").passes(8, &envoy), 6);
    assert_eq!(
        inspect(&envoy, &[&first_url, &second_url], "user", &["ada", "--redis-ca", &root])["used"],
        10
    );
}

#[test]
fn a_failover_by_sentinel_is_followed() {
    let (upstream, mut primary) = (Upstream::start(), Redis::start());
    let (replica, sentinel) = (Redis::replica_of(&primary, &[]), Redis::with(&["--sentinel"]));
    sentinel.run(&format!("SENTINEL MONITOR main 127.0.0.1 {} 1", primary.port));
    sentinel.run("SENTINEL SET main down-after-milliseconds 1500");
    let envoy =
        Setup::new(POLICY, &upstream).redis(replica.url()).redis(primary.url()).workers(2).start();
    assert_eq!((get("/").user("ada").passes(4, &envoy), envoy.log().len()), (4, 0));
    eventually(20, "Sentinel knows the replica", || {
        let replicas: Vec<std::collections::HashMap<String, String>> =
            sentinel.query("SENTINEL REPLICAS main");
        replicas.iter().any(|known| known["master-link-status"] == "ok")
    });

    primary.process.kill();
    let (response, wait) = stranger().timed(&envoy);
    assert!(response.status == 200 && wait < Duration::from_secs(1));
    assert_limits_alone(&envoy);
    // The promotion disconnects every client of the replica, this one too.
    eventually(30, "Sentinel promotes the replica", || {
        replica.try_query::<String>("INFO replication").is_ok_and(|it| it.contains("role:master"))
    });
    await_redis(&envoy, 5);
    assert_eq!(get("/").user("ada").passes(8, &envoy), 6);
}
