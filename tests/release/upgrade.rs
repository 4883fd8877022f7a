//! The latest release's module beside this one, and replaced by it.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::envoy::manager;
use crate::support::load::Load;
use crate::support::process::stdout;
use crate::support::*;

const RULES: &str = "- {name: user, match: {path: /user}, key: header.x-user, algorithm: slidingWindow, limit: 10, per: 1h}
- {name: lock, match: {path: /lock}, algorithm: concurrency, limit: 1}
- {name: all, match: {path: /all}, algorithm: fixedWindow, limit: 40, per: 1h}";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Latest,
    This,
}

impl Release {
    pub fn weir(self) -> Command {
        Command::new(match self {
            Self::Latest => PathBuf::from(std::env::var("RELEASED").unwrap()).join("weir"),
            Self::This => project("dist/weir"),
        })
    }

    /// Wired by that release's own command.
    pub fn setup(self, policy: &str, upstream: &Upstream, redis: &Redis) -> Setup {
        let mut command = self.weir();
        command.arg("envoy");
        Setup::by(command, policy, upstream.port).redis(redis.url())
    }

    pub fn stack(self, policy: &str, adjust: impl FnOnce(Setup) -> Setup) -> Stack {
        let (upstream, redis) = (Upstream::start(), Redis::start());
        let envoy = adjust(self.setup(policy, &upstream, &redis)).start();
        Stack { envoy, upstream, redis }
    }
}

const EITHER_WAY: [[Release; 2]; 2] =
    [[Release::Latest, Release::This], [Release::This, Release::Latest]];

#[test]
fn the_filter_of_either_release_works_with_the_bridge_of_the_other() {
    for [filter, bridge] in EITHER_WAY {
        let (upstream, redis, policy) = (Upstream::start(), Redis::start(), patient(RULES));
        let mut other: Value = filter.setup(&policy, &upstream, &redis).bootstrap();
        let envoy = bridge
            .setup(&policy, &upstream, &redis)
            .patch(move |bootstrap, _| {
                manager(bootstrap)["http_filters"] = manager(&mut other)["http_filters"].take()
            })
            .start();
        let results = Load::count(&envoy, 16, &[get("/all")], 200);
        assert_eq!((results.count(200), results.count(429)), (40, 160), "{filter:?}");
        assert_eq!(envoy.metric("rule_all_decided_locally"), 0);
    }
}

#[test]
fn old_and_new_proxies_share_counters_locks_and_the_count_of_replicas() {
    let mut stack = Release::Latest.stack(&patient(RULES), |setup| setup);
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
    for [first, second] in EITHER_WAY {
        let mut stack = first.stack(&patient(RULES), Setup::dynamic_listeners);
        let (ada, bob) = (get("/user").user("ada"), get("/user").user("bob"));
        stack.redis.process.kill();
        eventually(10, "the outage is known", || {
            get("/user").send(&stack.envoy).status > 0 && stack.envoy.metric("breaker_open") == 1
        });
        assert_eq!([ada.passes(6, &stack.envoy), bob.passes(7, &stack.envoy)], [6, 7]);

        let bootstrap = second.setup(&patient(RULES), &stack.upstream, &stack.redis).bootstrap();
        assert!(stack.envoy.update(bootstrap));
        eventually(30, "the old module is gone", || {
            stack.envoy.stat("total_(listeners|filter_chains)_draining") == 0
        });
        assert_eq!(ada.passes(6, &stack.envoy), 4);

        stack.redis.restart();
        eventually(20, "the debts are paid", || stack.redis.keys_of("user").len() == 3);
        let other = stack.another(&patient(RULES)).start();
        assert_eq!([ada.passes(6, &other), bob.passes(6, &other)], [0, 3], "to {second:?}");
    }
}

#[test]
fn what_the_latest_release_stored_is_in_force_with_the_smallest_acl_and_it_follows_this_command() {
    let (upstream, redis) = (Upstream::start(), Redis::with(&["--requirepass", "admin"]));
    redis.run(&documented_acl());
    let policy = |zone: &str| {
        patient(&format!(
            "- {{name: day, match: {{path: /day}}, key: header.x-user, limit: 10, per: 1d, adjustable: true}}\n\
         - {{name: month, match: {{path: /month}}, key: header.x-user, algorithm: fixedWindow, timeZone: {zone}, limit: 10, per: 1mo, adjustable: true, showKey: true}}"
        ))
    };
    let url = redis.url().replace("//", "//weir:s3cr%22t@");
    let start = |release: Release, zone| {
        let mut command = release.weir();
        command.args(["envoy", "--inline-secrets"]);
        Setup::by(command, &policy(zone), upstream.port).redis(url.clone()).start()
    };
    let [old, new] = [Release::Latest, Release::This].map(|release| start(release, "UTC"));
    let operate = |release: Release, arguments: &str| {
        stdout(
            release
                .weir()
                .args(arguments.split(' '))
                .arg("--redis")
                .arg(&url)
                .current_dir(old.folder()),
        )
    };
    for rule in ["day", "month"] {
        let passes = |user, envoy| get(&format!("/{rule}")).user(user).passes(14, envoy);
        assert_eq!(get(&format!("/{rule}")).user("ada").passes(6, &old), 6);
        operate(Release::Latest, &format!("ban policy.yaml --rule {rule} --for 1h mallory"));
        operate(
            Release::Latest,
            &format!("set-limit policy.yaml --rule {rule} --for 1h --limit 12 bob"),
        );
        assert_eq!(["ada", "mallory", "bob"].map(|user| passes(user, &new)), [4, 0, 12], "{rule}");

        operate(Release::This, &format!("ban policy.yaml --rule {rule} --for 1h --reason why eve"));
        operate(
            Release::This,
            &format!("set-limit policy.yaml --rule {rule} --for 1h --unlimited vip"),
        );
        assert_eq!(["ada", "eve", "vip"].map(|user| passes(user, &old)), [0, 0, 14], "{rule}");
    }
    operate(Release::Latest, "reset policy.yaml --rule day mallory");
    eventually(3, "the earlier command still lifts a ban", || {
        get("/day").user("mallory").send(&new).status == 200
    });
    let edited = start(Release::This, "Asia/Tokyo");
    assert_eq!(
        ["mallory", "bob"].map(|user| get("/month").user(user).passes(14, &edited)),
        [0, 12]
    );
    assert!(
        [&old, &new, &edited]
            .iter()
            .all(|envoy| envoy.metric("(redis_errors_.*|rule_.*_locally)") == 0)
    );

    let status = Release::This
        .weir()
        .args(["status", "policy.yaml", "--json", "--redis", &url])
        .current_dir(old.folder())
        .output()
        .unwrap();
    let proxies = yaml(&String::from_utf8(status.stdout).unwrap())["proxies"].clone();
    assert_eq!(
        (status.status.code(), [0, 1, 2].map(|it| proxies[it]["matches"].as_bool())),
        (Some(1), [Some(false), Some(true), Some(true)])
    );
}

#[test]
fn old_and_new_proxies_keep_one_client_s_books_together_and_then_the_old_ones_alone() {
    let policy = patient(
        "- {name: yearly, key: header.x-user, algorithm: fixedWindow, timeZone: UTC, per: 1y, limit: 100, overage: 50, keep: 2y,
            adjustable: true, showKey: true, cost: 5, responseCost: {header: x-cost, default: 1}}",
    );
    let stack = Release::Latest.stack(&policy, |setup| setup.workers(2));
    let (old, mut new) = (
        &stack.envoy,
        Release::This.setup(&policy, &stack.upstream, &stack.redis).workers(2).start(),
    );
    let operate = |release: Release, arguments: &str| {
        stdout(
            release
                .weir()
                .args(arguments.split(' '))
                .args(["--redis", &stack.redis.url()])
                .current_dir(old.folder()),
        )
    };
    let await_books = |expected: [i64; 3]| {
        for release in [Release::Latest, Release::This] {
            let row =
                || yaml(&operate(release, "usage policy.yaml --json --rule yearly ada"))[0].clone();
            eventually(10, "the books are whole", || {
                ["used", "credit", "overage"].map(|it| row()[it].clone()) == expected
            });
        }
    };
    operate(Release::Latest, "credit policy.yaml --rule yearly --add 30 --id first ada");
    operate(Release::This, "credit policy.yaml --rule yearly --add 20 --id second ada");
    operate(Release::Latest, "ban policy.yaml --rule yearly --for 1h mallory");
    operate(Release::This, "ban policy.yaml --rule yearly --for 1h eve");
    let ada = get("/").user("ada").header("x-do-header", "x-cost: 2");
    assert_eq!(
        statuses(&ada.clone().header("x-do-wait", "200").at_once(20, &[old, &new])),
        [200; 20]
    );
    await_books([40, 0, 0]);
    (0..20).for_each(|_| assert_eq!([ada.passes(1, old), ada.passes(1, &new)], [1, 1]));
    await_books([120, 20, 0]);
    let are_banned = |envoy: &Envoy| {
        ["mallory", "eve"].map(|user| get("/").user(user).send(envoy).status) == [429; 2]
    };
    assert!(are_banned(&new));

    new.process.kill();
    assert_eq!(ada.passes(20, old), 20);
    await_books([160, 50, 10]);
    assert!(are_banned(old) && old.metric("(redis_errors_.*|rule_.*_locally)") == 0);
}

/// By the changelog's steps: the new command prints the configuration again, and each proxy gets all of it in turn.
#[test]
fn a_fleet_is_upgraded_under_load_and_loses_no_count_ban_or_request() {
    let policy = patient(
        "- {name: day, key: header.x-user, algorithm: fixedWindow, limit: 1000000, per: 1d, adjustable: true}",
    );
    let stack = Release::Latest.stack(&policy, Setup::dynamic_listeners);
    let setup = |release: Release| release.setup(&policy, &stack.upstream, &stack.redis);
    let fleet = [&stack.envoy, &setup(Release::Latest).dynamic_listeners().start()];
    let operate = |release: Release, arguments: &str| {
        let mut command = release.weir();
        stdout(
            command
                .args(arguments.split(' '))
                .args(["--redis", &stack.redis.url()])
                .current_dir(fleet[0].folder()),
        )
    };
    operate(Release::Latest, "ban policy.yaml --rule day --for 1h mallory");
    let requests = ["ada", "mallory"]
        .map(|user| get(&format!("/{user}")).user(user).header("x-do-wait", "10"));
    let loads = fleet.map(|envoy| Load::start(envoy, 4, &requests, Duration::from_secs(180)));
    for envoy in fleet {
        pause(1000);
        assert!(envoy.update(setup(Release::This).bootstrap()));
        eventually(30, "the old module is gone", || {
            envoy.stat("total_(listeners|filter_chains)_draining") == 0
        });
    }
    pause(1000);
    let results = loads.map(Load::stop);
    for it in &results {
        assert_eq!(it.count(200) + it.count(429), it.total(), "{:?}", it.statuses);
    }
    let passed: usize = results.iter().map(|it| it.count(200)).sum();
    assert_eq!([stack.upstream.count("/ada"), stack.upstream.count("/mallory")], [passed, 0]);
    let used = || {
        yaml(&operate(Release::This, "inspect policy.yaml --json --rule day ada"))["used"].clone()
    };
    eventually(10, "every request is counted", || used() == passed);
    assert!(operate(Release::This, "status policy.yaml").contains(env!("CARGO_PKG_VERSION")));
}
