//! `tolerance`, on three proxies.

use crate::operator::inspect;
use crate::support::load::Load;
use crate::support::*;

const RULES: &str = "- {name: flood, match: {path: /flood}, key: query.round, algorithm: fixedWindow, limit: 3000, per: 1h, tolerance: 2%, onRedisError: deny}
- {name: login, match: {path: /login}, algorithm: slidingWindow, limit: 100, per: 1h, tolerance: 50%, countStatuses: 401}";

fn flood(envoys: &[&Envoy; 3], path: &str, count: usize) -> usize {
    std::thread::scope(|scope| {
        let loads = envoys.map(|envoy| {
            scope.spawn(move || Load::count(envoy, 32, &[get(path)], count).count(200))
        });
        loads.into_iter().map(|load| load.join().unwrap()).sum()
    })
}

/// Proxies go ahead only once they have had time to count each other.
fn await_count(envoys: &[&Envoy]) {
    let is_ahead = |envoy: &&Envoy| {
        let lines = envoy.access_log(0).len();
        get("/login").send(envoy);
        envoy.access_log(lines + 1).last().unwrap().ends_with("ahead")
    };
    eventually(30, "every proxy goes ahead", || {
        envoys.iter().filter(|envoy| is_ahead(envoy)).count() == envoys.len()
    });
}

#[test]
fn three_proxies_stay_within_the_bound_under_a_flood_and_across_an_outage() {
    let stack = Stack::with(&patient(RULES), |setup| setup.workers(2).access_log());
    let others = [(); 2].map(|()| stack.another(&patient(RULES)).access_log().start());
    let (envoys, url) = ([&stack.envoy, &others[0], &others[1]], stack.redis.url());
    let used = |rule, values: &[&str]| {
        inspect(&stack.envoy, &[&url], rule, values)["used"].as_u64().unwrap() as usize
    };
    await_count(&envoys);

    let admitted = flood(&envoys, "/flood?round=1", 2000);
    assert!((3000..=3060).contains(&admitted), "{admitted}");
    eventually(10, "Redis is charged the excess too", || used("flood", &["1"]) == admitted);
    assert!(
        stack
            .envoy
            .access_log(2000)
            .iter()
            .any(|line| line == "/flood?round=1 200 flood allowed ahead")
    );

    // Redis takes no writes from the middle of a flood, so what was on its way becomes a debt.
    let admitted = std::thread::scope(|scope| {
        let first = scope.spawn(|| flood(&envoys, "/flood?round=2", 2000));
        eventually(20, "the flood begins", || used("flood", &["2"]) > 300);
        stack.redis.run("CONFIG SET min-replicas-to-write 1");
        first.join().unwrap()
    });
    stack.redis.run("CONFIG SET min-replicas-to-write 0");
    await_count(&envoys);
    let admitted = admitted + flood(&envoys, "/flood?round=2", 2000);
    assert!((3000..=3060).contains(&admitted), "{admitted}");

    let failures = get("/login").header("x-do-status", "401");
    assert_eq!(failures.repeat(3, envoys[1]), [401; 3]);
    eventually(10, "only the failed logins stay charged", || used("login", &[]) == 3);

    // A frozen Redis holds up nobody who fits the tolerance.
    stack.redis.process.signal("STOP");
    assert_eq!(get("/flood?round=3").repeat(20, envoys[2]), [200; 20]);
    assert_eq!(
        envoys[2]
            .access_log(0)
            .iter()
            .filter(|line| line.contains("round=3") && !line.ends_with("ahead"))
            .count(),
        0
    );
    stack.redis.process.signal("CONT");
    eventually(10, "they are charged", || used("flood", &["3"]) == 20);
}

#[test]
fn a_request_that_a_second_tolerant_rule_refuses_is_never_charged_under_the_first() {
    let rule = |name, limit| {
        format!(
            "- {{name: {name}, algorithm: fixedWindow, limit: {limit}, per: 1h, tolerance: 10%}}\n"
        )
    };
    let stack = Stack::start(
        &(patient(&(rule("wide", 1_000) + &rule("narrow", 1))) + "local: {replicas: 1}"),
    );
    assert_eq!(get("/").passes(1, &stack.envoy), 1);
    eventually(5, "Redis is told", || stack.redis.keys_of("wide").len() == 1);
    let writes = || {
        stack
            .redis
            .query::<String>("INFO commandstats")
            .lines()
            .find(|it| it.starts_with("cmdstat_set:"))
            .map(str::to_owned)
    };
    let before = writes();
    assert_eq!(get("/").passes(5, &stack.envoy), 0);
    pause(100);
    assert_eq!(writes(), before);
}
