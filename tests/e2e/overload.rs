//! Fair shares, and waiting for a permit.

use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use crate::outages::await_recovery;
use crate::support::client::{Request, receive};
use crate::support::load::{Load, Results};
use crate::support::*;

fn backend(terms: &str) -> String {
    patient(&format!(
        "- {{name: backend, algorithm: concurrency, lease: 1h, showKey: true, {terms}}}"
    ))
}

fn lasting(user: &str, milliseconds: u32) -> Request {
    get(&format!("/{user}")).user(user).header("x-do-wait", milliseconds.to_string())
}

/// Sends requests that stay in flight until one is refused, and gives those before it.
fn take_all(user: &str, fleet: &[&Envoy], upstream: &Upstream) -> Vec<TcpStream> {
    let (path, mut held) = (format!("/{user}"), Vec::new());
    let before = upstream.count(&path);
    for envoy in fleet.iter().cycle().take(100) {
        let connection = lasting(user, 120_000).begin(envoy);
        connection.set_nonblocking(true).unwrap();
        let is_admitted = || upstream.count(&path) > before + held.len();
        eventually(10, "it is decided", || is_admitted() || connection.peek(&mut [0]).is_ok());
        if !is_admitted() {
            break;
        }
        held.push(connection);
    }
    held
}

/// What a modest tenant is told on two connections, while so many greedy ones flood every proxy.
fn beside_floods(greedy: usize, fleet: [&Envoy; 3], modest: &[Request]) -> Results {
    let floods: Vec<Load> = (0..3 * greedy)
        .map(|it| {
            let requests = usual(&format!("greedy{}", it / 3));
            Load::start(fleet[it % 3], 30 / greedy, &requests, Duration::from_secs(120))
        })
        .collect();
    pause(1500);
    let results = Load::count(fleet[0], 2, modest, 200);
    let is_held_back =
        |flood: Results| flood.count(429) > 0 || flood.percentile(50) > Duration::from_millis(300);
    assert!(floods.into_iter().map(Load::stop).map(is_held_back).filter(|it| *it).count() > greedy);
    results
}

/// Holds of several lengths keep the permits from being freed all together.
fn usual(user: &str) -> [Request; 3] {
    [170, 230, 290].map(|hold| lasting(user, hold))
}

/// Between its requests such a tenant holds nothing, and the greedy ones may take all but one of the permits.
#[test]
fn three_proxies_serve_a_tenant_with_brief_requests_if_they_may_wait() {
    let policy = backend("limit: 50, fairAmong: header.x-user, maxDelay: 2s");
    let stack = Stack::start(&policy);
    let others = [(); 2].map(|()| stack.another(&policy).start());
    let modest = beside_floods(5, [&stack.envoy, &others[0], &others[1]], &[lasting("modest", 5)]);
    assert_eq!(modest.count(200), 200, "{:?}", modest.statuses);
    assert!((41..=50).contains(&stack.upstream.most_in_flight()));
}

#[test]
fn three_proxies_share_a_back_end_fairly() {
    let policy = backend("limit: 50, fairAmong: header.x-user");
    let stack = Stack::start(&policy);
    let others = [(); 2].map(|()| stack.another(&policy).start());
    let fleet = [&stack.envoy, &others[0], &others[1]];
    let is_idle = || stack.report("inspect --rule backend")["used"] == 0;

    for greedy in [2, 5] {
        let modest = beside_floods(greedy, fleet, &usual("modest"));
        assert!(modest.count(200) >= 198, "beside {greedy}: {:?}", modest.statuses);
        eventually(5, "every permit is freed", is_idle);
    }
    assert!((41..=50).contains(&stack.upstream.most_in_flight()));

    let held = take_all("lone", &fleet, &stack.upstream);
    let refusal = get("/").user("lone").send(fleet[1]);
    assert_eq!((held.len(), refusal.status, refusal.remaining()), (40, 429, Some(0)));
    assert!(refusal.text().contains("fair share"), "{}", refusal.text());
    assert_eq!(get("/").user("other").send(fleet[2]).remaining(), Some(7));
    assert_eq!(
        stack.report("inspect --rule backend")["sharers"],
        json!([{"client": "lone", "used": 40}])
    );
    assert_eq!(stack.report("inspect --path / --header x-user:lone")["refused"], true);
    assert!(stack.operate("top").lines().any(|it| it.contains("sharer") && it.ends_with("lone")));
    let keys: Vec<String> = stack.redis.query("KEYS *");
    assert!(keys.iter().all(|key| stack.redis.query::<i64>(&format!("PTTL {key}")) != -1));
    stack.operate("reset --rule backend");
    assert_eq!(get("/").user("lone").send(fleet[0]).status, 200);
}

#[test]
fn shares_hold_on_a_cluster_in_an_outage_and_locally() {
    let (mut cluster, upstream) = (Cluster::start(&[]), Upstream::start());
    let policy = backend("limit: 10, fairAmong: header.x-user, key: method");
    let sharded = policy.replace("timeout:", "sharded: true, timeout:");
    let envoy = Setup::new(&sharded, &upstream).redis(cluster.shards[0].url()).workers(2).start();
    let local = Setup::new(&format!("store: local\n{policy}"), &upstream).workers(2).start();
    let shares = |envoy: &Envoy| ["ada", "bob"].map(|user| take_all(user, &[envoy], &upstream));
    assert_eq!(shares(&local).map(|it| it.len()), [8, 2]);

    await_recovery(&envoy);
    let [mut ada, bob] = shares(&envoy);
    assert_eq!((ada.len(), bob.len(), envoy.metric("rule_backend_decided_locally")), (8, 2, 0));
    cluster.shards.iter_mut().for_each(|shard| shard.process.kill());
    drop(bob);
    ada.truncate(5);
    eventually(5, "the permits are freed", || {
        get("/").user("eve").send(&envoy).remaining() == Some(3)
    });
    assert_eq!(shares(&envoy).map(|it| it.len()), [3, 2]);
}

#[test]
fn a_team_that_sends_little_is_served_beside_two_that_flood_a_provider() {
    let stack = Stack::start(&patient(
        "- {name: provider, algorithm: slidingWindow, limit: 100000, per: 1m, llm: {}, fairAmong: header.x-user}",
    ));
    // The upstream echoes it.
    let body =
        json!({"max_tokens": 400, "usage": {"prompt_tokens": 500, "completion_tokens": 500}});
    let call = |team: &str| {
        post("/v1/chat/completions", body.to_string())
            .header("x-do-header", "content-type: application/json")
            .user(team)
    };
    let floods = Load::count(&stack.envoy, 2, &[call("search"), call("ads")], 300);
    assert!((84..=92).contains(&floods.count(200)), "{:?}", floods.statuses);
    assert_eq!(call("support").repeat(5, &stack.envoy), [200; 5]);
    assert_eq!(call("search").send(&stack.envoy).status, 429);
    let total = 1_000 * (floods.count(200) + 5);
    eventually(5, "the tokens are counted", || {
        stack.report("inspect --rule provider")["used"] == total
    });
}

#[test]
fn requests_wait_in_order_cheaply_and_hold_nothing() {
    let policy =
        backend("limit: 1, maxDelay: 60s, queue: 100") + "\n- {name: all, limit: 1000, per: 1d}";
    let stack = Stack::start(&policy);
    let (envoy, used) =
        (&stack.envoy, |rule| stack.report(&format!("inspect --rule {rule}"))["used"].clone());
    let holder = lasting("holder", 60_000).begin(envoy);
    eventually(5, "the permit is taken", || stack.upstream.count("/holder") == 1);
    let mut waiting: Vec<TcpStream> = (0..100)
        .map(|number| {
            let connection = get(&format!("/waiter/{number:02}")).begin(envoy);
            eventually(5, "it has come", || envoy.stat("downstream_rq_total") >= number + 2);
            connection
        })
        .collect();
    pause(1000);
    assert_eq!(get("/").send(envoy).status, 429, "the queue is full");
    let calls = envoy.metric("redis_calls");
    pause(1000);
    assert!(envoy.metric("redis_calls") - calls < 50);
    assert_eq!(used("all"), 1);

    waiting.drain(..10).for_each(drop);
    pause(300);
    drop(holder);
    assert!(waiting.iter_mut().all(|it| receive(it).unwrap().status == 200));
    let order: Vec<String> =
        stack.upstream.arrivals("/waiter").into_iter().map(|(_, it)| it.path).collect();
    assert!(order.len() == 90 && order.is_sorted(), "{order:?}");
    eventually(5, "no permit is left", || used("backend") == 0);
    assert_eq!([used("all"), json!(envoy.metric("rule_backend_refused"))], [91, 1]);
}

#[test]
fn waiting_goes_on_through_a_new_policy_and_an_outage_and_ends_at_max_delay() {
    let mut stack = Stack::with(&backend("limit: 1, maxDelay: 60s"), Setup::dynamic_listeners);
    let holder = lasting("holder", 60_000).begin(&stack.envoy);
    eventually(5, "the permit is taken", || stack.upstream.count("/holder") == 1);
    let mut waiter = get("/waiter").begin(&stack.envoy);
    pause(300);
    assert!(
        stack
            .envoy
            .update(stack.another(&backend("limit: 1, maxDelay: 300ms, queue: 9")).bootstrap())
    );
    let (response, wait) = get("/").timed(&stack.envoy);
    assert!(response.status == 429 && wait >= Duration::from_millis(300));

    stack.redis.process.kill();
    pause(500);
    assert_eq!(stack.upstream.count("/waiter"), 0);
    drop(holder);
    assert_eq!(receive(&mut waiter).unwrap().status, 200);
}
