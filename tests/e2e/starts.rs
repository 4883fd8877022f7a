//! A proxy that starts while Redis is down, or slow to be found.

use std::net::UdpSocket;
use std::time::Duration;

use serde_json::{Value, json};

use crate::operator::inspect;
use crate::support::relay::{Relay, Trouble};
use crate::support::*;

const RULE: &str =
    "rules: {name: user, key: header.x-user, algorithm: fixedWindow, limit: 5, per: 1h}";

#[test]
fn proxies_start_while_a_cluster_is_frozen_or_down_and_settle_up() {
    let (cluster, upstream) = (Cluster::start(&[]), Upstream::start());
    let (closed_port, url) = (free_port(), cluster.shards[0].url());
    let policy = format!("domain: test\nredis: {{sharded: true, timeout: 1s}}\n{RULE}");
    cluster.shards.iter().for_each(|shard| shard.process.signal("STOP"));
    let seeds = [url.clone(), format!("redis://127.0.0.1:{closed_port}")];
    let proxies = seeds.map(|seed| Setup::new(&policy, &upstream).redis(seed).start());
    for (proxy, user) in proxies.iter().zip(["ada", "bob"]) {
        assert_eq!(get("/").user(user).passes(7, proxy), 5);
    }

    cluster.shards.iter().for_each(|shard| shard.process.signal("CONT"));
    let _seed = Relay::on(closed_port, cluster.shards[0].port);
    for user in ["ada", "bob"] {
        eventually(30, "the debt is paid", || {
            cluster.is_up() && inspect(&proxies[0], &[&url], "user", &[user])["used"] == 5
        });
    }
    assert_eq!(
        [get("/").user("bob").passes(1, &proxies[0]), get("/").user("ada").passes(1, &proxies[1])],
        [0, 0]
    );
}

#[test]
fn a_proxy_starts_while_the_resolver_is_silent() {
    let (resolver, upstream) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Upstream::start());
    let address =
        json!({"address": "127.0.0.1", "port_value": resolver.local_addr().unwrap().port()});
    let setup =
        Setup::new(&format!("domain: test\n{RULE}"), &upstream).redis("redis://redis.test".into());
    let setup = setup.patch(move |bootstrap: &mut Value, _| {
        bootstrap["typed_dns_resolver_config"] = json!({"name": "envoy.network.dns_resolver.cares", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.network.dns_resolver.cares.v3.CaresDnsResolverConfig",
            "resolvers": [{"socket_address": address}],
            "query_timeout_seconds": 600,
        }});
    });
    assert_eq!(get("/").user("ada").passes(7, &setup.start()), 5);
}

#[test]
fn a_first_request_waits_for_a_redis_that_envoy_has_yet_to_find() {
    let (redis, upstream, port) = (Redis::start(), Upstream::start(), free_port());
    let policy = format!("domain: test\nredis: {{timeout: 10s}}\n{RULE}");
    let envoy = Setup::new(&policy, &upstream).redis(format!("redis://localhost:{port}")).start();
    let mut connection = get("/").user("ada").begin(&envoy);
    let relay = Relay::on(port, redis.port);
    relay.set(Trouble::Slow(Duration::from_millis(50)));
    assert_eq!(client::receive(&mut connection).unwrap().status, 200);
    assert_eq!((envoy.metric("rule_user_decided_locally"), redis.keys_of("user").len()), (0, 1));
}
