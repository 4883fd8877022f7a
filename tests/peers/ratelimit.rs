//! The same requests through envoyproxy/ratelimit and through the imported policy.
//!
//! `SEED=N` runs one configuration again, and `SEEDS=N` runs that many.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::generator::Generator;
use crate::support::envoy::manager;
use crate::support::{ratelimit, *};

/// Each is a listener of one Envoy.
const SEEDS_AT_ONCE: usize = 50;
const REQUESTS: usize = 120;
/// A refused request costs nothing under Weir, so the service's counts are put back after one.
const UNDO_REFUSAL: &str = "for _, key in ipairs(redis.call('KEYS', 'seed*')) do
  if ARGV[1] == '429' then redis.call('SET', key, redis.call('HGET', 'before', key) or 0)
  else redis.call('HSET', 'before', key, redis.call('GET', key)) end
end";

struct Case {
    seed: u64,
    generator: Generator,
    manager: Value,
    config: Value,
    policy: String,
    ports: [u16; 2],
}

fn listener(port: u16, manager: &Value) -> Value {
    json!({"name": port.to_string(), "address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}, "filter_chains": [{"filters": [{"name": "manager", "typed_config": manager}]}]})
}

fn import(seed: u64) -> Case {
    let (mut generator, folder) = (Generator::new(seed), TempDir::new().unwrap());
    let (manager, config) = generator.configuration(&format!("seed{seed}"));
    let bootstrap = json!({"node": {"cluster": "edge"}, "static_resources": {"listeners": [listener(80, &manager)]}});
    std::fs::write(folder.path().join("envoy.json"), format!("{bootstrap:#}")).unwrap();
    std::fs::write(folder.path().join("config.json"), format!("{config:#}")).unwrap();
    let output = weir()
        .current_dir(&folder)
        .args(["import", "ratelimit", "config.json", "--envoy", "envoy.json"])
        .output()
        .unwrap();
    let policy = match String::from_utf8(output.stderr).unwrap() {
        // Then the service must refuse nothing.
        error if error.contains("no request meets any limit") => {
            "{domain: none, rules: []}".to_owned()
        }
        _ if output.status.success() => String::from_utf8(output.stdout).unwrap(),
        error => panic!("SEED={seed}: {error}"),
    };
    // Only so that a crowded machine is not taken for an outage.
    let mut patient = yaml(&policy);
    patient["redis"] = json!({"timeout": "10s"});
    Case {
        seed,
        generator,
        manager,
        config,
        policy: patient.to_string(),
        ports: [free_port(), free_port()],
    }
}

fn start(upstream: &Upstream, redis: &Redis, listeners: Vec<Value>, service_port: u16) -> Envoy {
    let setup = Setup::new("{domain: none, rules: []}", upstream).redis(redis.url());
    setup
        .patch(move |bootstrap, _| {
            bootstrap["node"] = json!({"id": "test", "cluster": "edge"});
            bootstrap["static_resources"]["listeners"].as_array_mut().unwrap().extend(listeners);
            let clusters = bootstrap["static_resources"]["clusters"].as_array_mut().unwrap();
            let mut other = clusters[0].clone();
            other["name"] = json!("other");
            clusters.extend([other, ratelimit::cluster(service_port)]);
        })
        .start()
}

/// Gives the numbers of requests that passed and that were refused.
fn compare(cases: &mut [Case]) -> [usize; 2] {
    let (upstream, theirs, ours) = (Upstream::start(), Redis::start(), Redis::start());
    let configs: Vec<Value> = cases.iter().map(|case| case.config.clone()).collect();
    let (_service, _folder, port) =
        ratelimit::start(&crate::path_of("RATELIMIT"), &theirs, &configs, &[]);
    let listeners = cases.iter().flat_map(|case| {
        let mut with_weir = case.manager.clone();
        // In the service's place, and under another name, since routes have settings for that one.
        with_weir["http_filters"][1] = manager(
            &mut Setup::new(&case.policy, &upstream).redis(ours.url()).bootstrap(),
        )["http_filters"][0]
            .take();
        [listener(case.ports[0], &case.manager), listener(case.ports[1], &with_weir)]
    });
    let _envoy = start(&upstream, &ours, listeners.collect(), port);

    let (mut connection, mut counts) = (theirs.connect().unwrap(), [0, 0]);
    for case in cases {
        // No window may end between the two answers.
        eventually(60, "the hour begins", || (jiff::Timestamp::now().as_second() + 20) % 3600 > 22);
        theirs.run("FLUSHALL");
        for number in 0..REQUESTS {
            let request = case.generator.request();
            let [expected, found] = case.ports.map(|port| request.try_port(port).unwrap().status);
            let text = String::from_utf8(request.bytes()).unwrap();
            assert_eq!(
                found, expected,
                "SEED={}, request {number}:\n{text}{}\n\n{}\n\n{}",
                case.seed, case.manager, case.config, case.policy
            );
            ::redis::cmd("EVAL")
                .arg(UNDO_REFUSAL)
                .arg(0)
                .arg(expected)
                .exec(&mut connection)
                .unwrap();
            counts[[200, 429].iter().position(|status| *status == expected).unwrap()] += 1;
        }
    }
    counts
}

#[test]
fn the_service_and_the_imported_policy_give_the_same_verdicts() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = setting("SEED");
    let count = setting("SEEDS").unwrap_or(if first.is_some() { 1 } else { 300 });
    let mut cases: Vec<Case> = (first.unwrap_or(0)..).take(count as usize).map(import).collect();
    let [passed, refused] = cases
        .chunks_mut(SEEDS_AT_ONCE)
        .map(compare)
        .fold([0, 0], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
    println!(
        "{count} configurations: {passed} requests passed both, and {refused} were refused by both"
    );
    assert!(first.is_some() || passed.min(refused) * 10 > passed + refused);
}
