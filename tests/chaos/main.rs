//! `make test-chaos`: the books of real Envoys and a real cluster with replicas, through random faults.
//!
//! `CHAOS_SECONDS` is how long it runs, and `CHAOS_SEED` chooses the faults.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod service;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use self::faults::Fleet;
use self::service::{Service, Use};
use self::support::process::stdout;
use self::support::*;

const USERS: usize = 24;
const RULES: [&str; 2] = ["requests", "tokens"];
/// A stream's use is settled every 5 s or so and then logged within 2.5, and a replica may lag a little.
const LAST_MOMENTS: Duration = Duration::from_secs(10);

fn policy() -> String {
    let quota = "key: header.x-user, algorithm: fixedWindow, timeZone: UTC, per: 1m, keep: 2h, showKey: true, overage: unlimited";
    format!(
        "{{domain: test, redis: {{sharded: true}}, rules: [
          {{name: requests, match: {{path: /requests}}, {quota}, limit: 100}},
          {{name: tokens, match: {{path: /tokens}}, {quota}, limit: 1000, cost: 32000, responseCost: {{body: /used, default: 0}}}}]}}"
    )
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

#[test]
fn billed_is_what_was_served_but_for_the_last_moments_of_stopped_proxies() {
    let (seconds, seed) =
        (setting("CHAOS_SECONDS").unwrap_or(600), setting("CHAOS_SEED").unwrap_or(1));
    let service = Service::start();
    let mut fleet = Fleet::start(&policy(), service.port, seed);
    let (ports, is_over) = (fleet.proxies.each_ref().map(|it| it.port), AtomicBool::new(false));
    let (began, end) = (jiff::Timestamp::now(), Instant::now() + Duration::from_secs(seconds));
    std::thread::scope(|scope| {
        for client in 0..24 {
            let (is_over, proxy, rule) = (&is_over, client % 2, RULES[usize::from(client >= 4)]);
            scope.spawn(move || {
                // The deadline ends it even if the test has failed.
                while !is_over.load(Relaxed) && Instant::now() < end + Duration::from_secs(60) {
                    let request =
                        get(&format!("/{rule}")).user(&fastrand::usize(..USERS).to_string());
                    request.header("x-proxy", proxy.to_string()).try_port(ports[proxy]);
                    pause(20);
                }
            });
        }
        while Instant::now() < end {
            fleet.cause_fault();
        }
        is_over.store(true, Relaxed);
    });
    pause(8_000);

    let command = |arguments: &str| fleet.proxies[0].command(&fleet.cluster.shards[0], arguments);
    let mut settle = command("settle");
    fleet.proxies.iter().for_each(|proxy| _ = settle.arg("--log").arg(proxy.file("envoy.log")));
    println!("{:?}\n{}", fleet.faults, stdout(&mut settle));
    let uses = service.uses();
    for rule in RULES {
        let mut billed = [0; USERS];
        for minute in began.as_second() / 60..=jiff::Timestamp::now().as_second() / 60 {
            let period = jiff::Timestamp::from_second(minute * 60).unwrap();
            for row in yaml(&stdout(&mut command(&format!(
                "usage --json --rule {rule} --period {period}"
            ))))
            .as_array()
            .unwrap()
            {
                // A client that a window knows only from a log has no label there.
                let user = (0..USERS)
                    .find(|user| fleet.is_client(rule, *user, row["client"].as_str().unwrap()));
                billed[user.unwrap()] += row["used"].as_i64().unwrap();
            }
        }
        let sum = |user, counts: &dyn Fn(&Use) -> bool| {
            uses.iter()
                .filter(|it| it.rule == rule && it.user == user && counts(it))
                .map(|it| it.units)
                .sum::<i64>()
        };
        let is_last = |it: &Use| {
            fleet.stops.iter().any(|&(proxy, time)| {
                proxy == it.proxy
                    && time - LAST_MOMENTS < it.time
                    && it.time < time + Duration::from_secs(1)
            })
        };
        let (served, last): (Vec<i64>, Vec<i64>) =
            (0..USERS).map(|user| (sum(user, &|_| true), sum(user, &is_last))).unzip();
        let total = |units: &[i64]| units.iter().sum::<i64>();
        println!(
            "{rule}: served {}, billed {}, served in the last moments of stopped proxies {}",
            total(&served),
            total(&billed),
            total(&last)
        );
        for user in 0..USERS {
            let range = served[user] - last[user]..=served[user];
            assert!(
                range.contains(&billed[user]),
                "{rule}: {user} is billed {}, not {range:?}",
                billed[user]
            );
        }
    }
}
