//! The latest release's module beside this one, and replaced by it.

use serde_json::Value;

use crate::support::*;

const RULES: &str = "- {name: user, match: {path: /user}, key: header.x-user, algorithm: slidingWindow, limit: 10, per: 1h}
- {name: lock, match: {path: /lock}, algorithm: concurrency, limit: 1}
- {name: all, match: {path: /all}, algorithm: fixedWindow, limit: 40, per: 1h}";

fn on_released_module(bootstrap: &Value) -> Value {
    yaml(&bootstrap.to_string().replace("dist/weir.wasm", "dist/released/weir.wasm"))
}

fn released(setup: Setup) -> Setup {
    setup.patch(|bootstrap, _| *bootstrap = on_released_module(bootstrap))
}

#[test]
fn old_and_new_proxies_share_counters_locks_and_the_count_of_replicas() {
    let mut stack = Stack::with(&patient(RULES), released);
    let (old, new) = (&stack.envoy, &stack.another(&patient(RULES)).start());
    let ada = get("/user").user("ada");
    assert_eq!(
        [ada.passes(4, old), ada.passes(4, new), ada.passes(4, old), ada.passes(4, new)],
        [4, 4, 2, 0]
    );

    for (round, (holder, other)) in [(old, new), (new, old)].into_iter().enumerate() {
        let held = get("/lock?held").header("x-do-wait", "60000").begin(holder);
        eventually(10, "the lock is taken", || stack.upstream.count("/lock?held") > round);
        assert_eq!(get("/lock").send(other).status, 429);
        drop(held);
        eventually(5, "the lock is freed", || stack.redis.keys_of("lock").is_empty());
    }

    pause(2500);
    stack.redis.process.kill();
    assert_eq!([old, new].map(|envoy| get("/all").passes(30, envoy)), [20, 20]);
}

#[test]
fn replacing_the_module_either_way_keeps_the_burst_cache_and_its_debts() {
    for upgrades in [true, false] {
        let mut stack = Stack::with(&patient(RULES), |setup| {
            if upgrades { released(setup) } else { setup }.dynamic_listeners()
        });
        let (ada, bob) = (get("/user").user("ada"), get("/user").user("bob"));
        stack.redis.process.kill();
        eventually(10, "the outage is known", || {
            get("/user").send(&stack.envoy).status > 0 && stack.envoy.metric("breaker_open") == 1
        });
        assert_eq!([ada.passes(6, &stack.envoy), bob.passes(7, &stack.envoy)], [6, 7]);

        let bootstrap = stack.another(&patient(RULES)).bootstrap();
        assert!(stack.envoy.update(if upgrades {
            bootstrap
        } else {
            on_released_module(&bootstrap)
        }));
        eventually(30, "the old module is gone", || {
            stack.envoy.stat("total_(listeners|filter_chains)_draining") == 0
        });
        assert_eq!(ada.passes(6, &stack.envoy), 4);

        stack.redis.restart();
        eventually(20, "the debts are paid", || stack.redis.keys_of("user").len() == 3);
        let other = stack.another(&patient(RULES)).start();
        assert_eq!([ada.passes(6, &other), bob.passes(6, &other)], [0, 3], "upgrades: {upgrades}");
    }
}
