//! What only real proxies can show of each algorithm.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::client::{passed, receive};
use crate::support::*;

/// A user gets three requests that end in 200.
pub const ONE_OF_EACH: &str = "
- {name: bucket, key: header.x-user, limit: 1, per: 1h, burst: 3, countStatuses: 200}
- {name: fixed, key: header.x-user, algorithm: fixedWindow, limit: 5, per: 1h, countStatuses: 200}
- {name: sliding, key: header.x-user, algorithm: slidingWindow, limit: 5, per: 1h, countStatuses: 200}
- {name: leaky, key: header.x-user, algorithm: leakyBucket, limit: 100, per: 1s}
- {name: slots, key: header.x-user, algorithm: concurrency, limit: 5}
- {name: spring, key: header.x-user, algorithm: springCloudGateway, routeId: r, limit: 1, per: 1s, burst: 9}";

#[test]
fn any_mix_is_all_or_nothing_in_redis_in_an_outage_and_locally() {
    // A path that only the windows count shows what the bucket's refusals left of them.
    let rules = ONE_OF_EACH.replace("{name: bucket,", "{name: bucket, except: {path: /windows},");
    let mut stack = Stack::start(&patient(&rules));
    let local =
        Setup::new(&format!("domain: test\nstore: local\nrules:{rules}"), &stack.upstream).start();
    let check = |envoy: &Envoy, user: &str| {
        assert_eq!(get("/").user(user).header("x-do-status", "500").repeat(2, envoy), [500; 2]);
        assert_eq!(
            (get("/").user(user).passes(10, envoy), get("/windows").user(user).passes(4, envoy)),
            (3, 2)
        );
    };
    check(&stack.envoy, "ada");
    check(&local, "ada");
    stack.redis.process.kill();
    check(&stack.envoy, "bob");
}

#[test]
fn a_leaky_bucket_releases_evenly_across_proxies() {
    let (stack, second) = Stack::pair(&patient(
        "- {name: smooth, key: path, algorithm: leakyBucket, limit: 10, per: 1s, queue: 5}",
    ));
    let fleet = [&stack.envoy, &second];
    get("/warm").at_once(12, &fleet);
    // A crowded machine can hold up any one request, which is no fault of the spacing.
    let mut attempts = (0..5).map(|attempt| {
        let path = format!("/{attempt}");
        let admitted = passed(&statuses(&get(&path).at_once(12, &fleet)));
        let times: Vec<Instant> =
            stack.upstream.arrivals(&path).iter().map(|(time, _)| *time).collect();
        (admitted, times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect::<Vec<_>>())
    });
    let is_even = |(admitted, gaps): (usize, Vec<u128>)| {
        eprintln!("{admitted} passed, {gaps:?} ms apart");
        admitted == 6 && gaps.len() == 5 && gaps.iter().all(|gap| (70..=130).contains(gap))
    };
    assert!(attempts.any(is_even));
}

#[test]
fn a_disconnect_forfeits_its_turn() {
    let stack = Stack::start(&patient(
        "- {name: smooth, algorithm: leakyBucket, limit: 1, per: 1s, queue: 5}",
    ));
    let start = Instant::now();
    get("/first").send(&stack.envoy);
    let gone = get("/gone").begin(&stack.envoy);
    eventually(5, "it has its turn", || stack.envoy.metric("rule_smooth_allowed") == 2);
    drop(gone);
    assert_eq!(get("/third").send(&stack.envoy).status, 200);
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_eq!(stack.upstream.count("/gone"), 0);
}

const LOCK: &str = "- {name: lock, key: query.item, onMissingKey: skip, algorithm: concurrency, limit: 1, lease: 1s, onRedisError: deny}";

#[test]
fn a_lock_outlives_its_lease_while_its_request_does_and_lapses_with_its_proxy() {
    let (mut stack, second) = Stack::pair(&patient(LOCK));
    let _holder = get("/?item=1").header("x-do-wait", "60000").begin(&stack.envoy);
    eventually(5, "the lock is taken", || stack.upstream.count("/") == 1);
    for _ in 0..6 {
        let response = get("/?item=1").send(&second);
        assert_eq!((response.status, response.header("retry-after")), (429, Some("1")));
        pause(500);
    }
    stack.envoy.process.kill();
    eventually(3, "the lock lapses", || get("/?item=1").send(&second).status == 200);
}

#[test]
fn a_slot_is_freed_however_its_request_ends() {
    let abort = json!({"abort": {"header_abort": {}, "percentage": {"numerator": 100}}});
    let stack = Stack::with(&patient(&LOCK.replace("1s", "1h")), |setup| {
        setup.filter(1, "fault.v3.HTTPFault", abort).patch(|bootstrap, _| {
            let manager = envoy::manager(bootstrap);
            manager["route_config"]["virtual_hosts"][0]["routes"][0]["route"]["timeout"] =
                json!("2s");
            manager["use_remote_address"] = json!(false);
        })
    });
    let (envoy, request) = (&stack.envoy, get("/?item=1"));
    let is_freed = |how: &str| eventually(2, how, || stack.redis.keys_of("lock").is_empty());
    for (header, value, status) in [
        ("x-do-status", "200", 200),
        ("x-do-reset", "yes", 503),
        ("x-do-wait", "60000", 504),
        ("x-envoy-fault-abort-request", "418", 418),
    ] {
        assert_eq!(request.clone().header(header, value).send(envoy).status, status);
        is_freed(header);
    }

    let connection = request.clone().header("x-do-wait", "60000").begin(envoy);
    eventually(2, "the slot is taken", || stack.redis.keys_of("lock").len() == 1);
    drop(connection);
    is_freed("a disconnect");

    // The client leaves before Redis has granted the slot.
    let calls = envoy.metric("redis_calls");
    stack.redis.process.signal("STOP");
    let connection = request.begin(envoy);
    eventually(2, "the call is sent", || envoy.metric("redis_calls") > calls);
    drop(connection);
    pause(200);
    stack.redis.process.signal("CONT");
    eventually(2, "a disconnect while waiting", || request.send(envoy).status == 200);
}

#[test]
fn a_slot_that_was_granted_in_an_outage_reaches_redis_afterwards() {
    let policy = patient("- {name: slots, key: path, algorithm: concurrency, limit: 2, lease: 1h}");
    let (mut stack, second) = Stack::pair(&policy);
    let slow = get("/job").header("x-do-wait", "60000");
    let first = slow.begin(&stack.envoy);
    eventually(5, "Redis grants a slot", || stack.upstream.count("/job") == 1);
    stack.redis.process.kill();
    eventually(5, "the breaker opens", || {
        get("/other").send(&stack.envoy).status == 200 && stack.envoy.metric("breaker_open") == 1
    });
    let _second = slow.begin(&stack.envoy);
    eventually(5, "the cache grants the other", || stack.upstream.count("/job") == 2);
    assert_eq!(get("/job").send(&stack.envoy).status, 429);

    stack.redis.restart();
    eventually(5, "Redis learns of both", || {
        crate::operator::inspect(&second, &[&stack.redis.url()], "slots", &["/job"])["used"] == 2
    });
    assert_eq!(get("/job").send(&second).status, 429);
    drop(first);
    eventually(2, "a slot is freed", || get("/job").send(&second).status == 200);
}

#[test]
fn buyers_behind_the_lock_never_oversell() {
    let (stack, second) = Stack::pair(&patient(&LOCK.replace("1s", "30s")));
    let sell_out = |path: &str| {
        stack.upstream.restock(100);
        let (sold, deadline) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(120));
        let buy = |envoy: &Envoy| {
            let (mut connection, request) =
                (client::connect(envoy.port).unwrap(), get(path).header("x-do-sell", "1"));
            while Instant::now() < deadline {
                std::io::Write::write_all(&mut connection, &request.bytes()).unwrap();
                match receive(&mut connection).unwrap().status {
                    410 => return,
                    status => sold.fetch_add(passed(&[status]), SeqCst),
                };
            }
        };
        std::thread::scope(|scope| {
            for envoy in [&stack.envoy, &second].into_iter().cycle().take(50) {
                scope.spawn(move || buy(envoy));
            }
        });
        sold.into_inner()
    };
    assert!(sell_out("/") > 100, "without the lock, the upstream oversells");
    assert_eq!(sell_out("/?item=1"), 100);
}

#[test]
fn spring_s_keys_and_headers_are_shared_with_it() {
    let stack = Stack::start(&format!(
        "responseHeaders: springCloudGateway\n{}",
        patient(
            "- {name: new, match: {path: /new}, key: header.x-user, algorithm: springCloudGateway, routeId: orders, limit: 1, per: 1s, burst: 600, cost: 100}\n\
             - {name: old, match: {path: /old}, key: header.x-user, algorithm: springCloudGateway, legacyKeys: true, limit: 3, per: 1s, burst: 1}"
        )
    ));
    let (envoy, redis) = (&stack.envoy, &stack.redis);
    // As Spring would leave it, but a little in the future so that no refill blurs the figures.
    let second = redis.query::<Vec<u64>>("TIME")[0] + 30;
    redis.run("SET request_rate_limiter.{orders.ada}.tokens 250");
    redis.run(&format!("SET request_rate_limiter.{{orders.ada}}.timestamp {second}"));

    let response = get("/new").user("ada").send(envoy);
    let headers = ["remaining", "replenish-rate", "burst-capacity", "requested-tokens", "limit"];
    assert_eq!(
        headers.map(|name| response.number(&format!("x-ratelimit-{name}"))),
        [Some(150), Some(1), Some(600), Some(100), None]
    );
    assert_eq!(get("/new").user("ada").repeat(2, envoy), [200, 429]);
    assert_eq!(redis.query::<String>("GET request_rate_limiter.{orders.ada}.tokens"), "50");
    assert!(
        (1190..=1200)
            .contains(&redis.query::<i64>("TTL request_rate_limiter.{orders.ada}.timestamp"))
    );

    assert_eq!(get("/old").user("bob").send(envoy).status, 200);
    assert!(
        redis.query::<i64>("PTTL request_rate_limiter.{bob}.tokens") > 0,
        "an expiry never rounds to zero"
    );
    assert_eq!(
        [get("/old"), get("/old").user("}x")].map(|request| request.send(envoy).status),
        [400; 2]
    );
}
