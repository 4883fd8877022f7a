//! `make bench-instructions`: what Weir adds to plain Envoy, in figures that repeat.
//!
//! `BASELINE` is the path of an earlier `weir` command, and `ONLY` keeps the rows that it names, with
//! semicolons between them. Each release is wired by its own `weir envoy`. `PROFILE` is where to
//! keep the last case's profile.

#[path = "../../support/mod.rs"]
mod support;

mod callgrind;
mod script;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use support::client::Request;
use support::load::Load;
use support::*;

const KEYS: usize = 1_000;
const CONNECTIONS: usize = 32;
const STARTS: usize = 5;
const NO_MATCH: &str = "no rule matches";

/// A `weir` command, or none for plain Envoy.
type Release<'a> = Option<&'a Path>;

fn main() {
    let only = std::env::var("ONLY").ok().filter(|only| !only.is_empty());
    let is_wanted = |row: &str| only.as_ref().is_none_or(|it| it.split(';').any(|it| it == row));
    let baseline = std::env::var_os("BASELINE").filter(|path| !path.is_empty());
    let releases: Vec<PathBuf> =
        [project("dist/weir")].into_iter().chain(baseline.map(PathBuf::from)).collect();
    let upstream = Upstream::start();

    let cases: Vec<_> = cases().into_iter().filter(|(name, _)| is_wanted(name)).collect();
    let runs =
        cases.iter().flat_map(|case| releases.iter().map(move |it| (Some(it.as_path()), case)));
    let plain = (NO_MATCH, Value::Null);
    let counts = in_parallel(
        [(None, &plain)].into_iter().chain(runs).collect(),
        |(release, (name, policy))| {
            callgrind::per_request(*release, policy, *name == NO_MATCH, &upstream) / 1e3
        },
    );
    println!("Plain Envoy runs {:.1} thousand instructions for a request.\n", counts[0]);
    println!(
        "| Added to plain Envoy | This release | Baseline | Ratio |\n| --- | --: | --: | --: |"
    );
    for ((name, _), own) in cases.iter().zip(counts[1..].chunks(releases.len())) {
        print_row(&format!("Thousand instructions: {name}"), own.iter().map(|it| it - counts[0]));
    }
    if is_wanted("start") {
        let all = [None].into_iter().chain(releases.iter().map(|it| Some(it.as_path())));
        // In turns, since the machine's speed drifts.
        let rounds: [Vec<_>; STARTS] =
            std::array::from_fn(|_| all.clone().map(|it| start(it, &upstream)).collect());
        for (figure, name) in ["CPU to start, ms", "Memory, MB"].into_iter().enumerate() {
            let added =
                |place: usize| rounds.iter().map(move |it| it[place][figure] - it[0][figure]);
            print_row(name, (1..=releases.len()).map(|place| median(added(place).collect())));
        }
    }
    if is_wanted("redis") {
        for (name, policy) in
            self::cases().iter().filter(|(name, _)| *name == "exact" || name.starts_with("quota"))
        {
            let costs = script::per_request(&releases, policy, &upstream);
            print_row(&format!("Redis's CPU for a request, µs: {name}"), costs.into_iter());
        }
    }
}

/// A count depends little on what else is running: a slower run has a few more ticks in it.
fn in_parallel<T: Sync>(runs: Vec<T>, count: impl Fn(&T) -> f64 + Sync) -> Vec<f64> {
    let (next, counts) = (AtomicUsize::new(0), Mutex::new(vec![0.0; runs.len()]));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(runs.len()) {
            scope.spawn(|| {
                while let place = next.fetch_add(1, Relaxed)
                    && let Some(run) = runs.get(place)
                {
                    let count = count(run);
                    counts.lock().unwrap()[place] = count;
                }
            });
        }
    });
    counts.into_inner().unwrap()
}

fn print_row(name: &str, figures: impl Iterator<Item = f64>) {
    match figures.collect::<Vec<_>>()[..] {
        [new, old] => println!("| {name} | {new:.1} | {old:.1} | {:.2} |", new / old),
        ref figures => println!("| {name} | {:.1} | | |", figures[0]),
    }
}

/// It never refuses, and refills so slowly that every key stays alive.
fn rule(fields: Value) -> Value {
    let mut rule = json!({
        "name": "user",
        "match": {"path": {"prefix": "/api/"}},
        "key": "query.user",
        "limit": 10,
        "per": "10m",
        "burst": 1_000_000,
    });
    rule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    rule
}

/// Under callgrind, a round trip is slow.
fn policy(rules: Value) -> Value {
    json!({"domain": "test", "redis": {"timeout": "30s"}, "local": {"replicas": 1}, "rules": rules})
}

fn cases() -> Vec<(&'static str, Value)> {
    let three = ["user", "second", "third"].map(|name| rule(json!({"name": name})));
    let quota = |fields: &str| {
        let quota = "name: user, key: query.user, algorithm: fixedWindow, timeZone: UTC, limit: 1000000, per: 1mo, keep: 13mo";
        policy(yaml(&format!("{{{quota}, adjustable: true, showKey: true, {fields}}}")))
    };
    vec![
        ("exact", policy(rule(json!({})))),
        ("exact, three rules", policy(three.to_vec().into())),
        ("tolerance", policy(rule(json!({"tolerance": "2%"})))),
        ("quota", quota("")),
        ("quota with deposits", quota("cost: 9, responseCost: {header: x-cost, default: 2}")),
        ("local", json!({"domain": "test", "store": "local", "rules": rule(json!({}))})),
        (NO_MATCH, policy(rule(json!({"match": {"path": "/other"}})))),
    ]
}

fn requests(keys: usize) -> Vec<Request> {
    (0..keys).map(|key| get(&format!("/api/orders?user=user-{key}"))).collect()
}

fn setup(release: Release, policy: &Value, redis: String, upstream: &Upstream) -> Setup {
    let Some(release) = release else {
        return Setup::new("{domain: test, store: local, rules: []}", upstream).without_weir();
    };
    let mut command = Command::new(release);
    command.arg("envoy");
    Setup::by(command, &policy.to_string(), upstream.port).redis(redis)
}

/// The CPU time until Envoy is ready, and its memory once it has served every key.
fn start(release: Release, upstream: &Upstream) -> [f64; 2] {
    let redis = Redis::start();
    let envoy = setup(release, &policy(rule(json!({}))), redis.url(), upstream).start();
    let cpu = envoy.process.cpu_time().as_secs_f64() * 1e3;
    let results = Load::count(&envoy, CONNECTIONS, &requests(KEYS), 20 * KEYS);
    assert_eq!(results.count(200), 20 * KEYS);
    [cpu, envoy.process.megabytes()]
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
