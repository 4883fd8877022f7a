//! `make demo` gives a tour. `make run` passes a policy, and the same servers stay up for `curl`.

#[path = "../support/mod.rs"]
mod support;

use support::process::runtime;
use support::*;
use tokio::signal::unix::{SignalKind, signal};

fn main() {
    let chosen = std::env::args().nth(1);
    let path = chosen.clone().map_or(project("envoy/policy.yaml"), Into::into);
    if !weir()
        .arg("check")
        .arg(&path)
        .stdout(std::process::Stdio::null())
        .status()
        .unwrap()
        .success()
    {
        std::process::exit(1);
    }
    let policy = std::fs::read_to_string(path).unwrap();
    println!("Starting Redis, an upstream, and two unmodified Envoys that load dist/weir.wasm.\n");
    let (stack, second) = Stack::pair(&policy);
    match chosen {
        Some(_) => stay_up(&stack, &second),
        None => tour(&policy, stack, &second),
    }
}

fn tour(policy: &str, mut stack: Stack, second: &Envoy) {
    policy.lines().for_each(|line| println!("    {line}"));
    let (a, b) = (("A", &stack.envoy), ("B", second));

    println!(
        "\n1. One limit for both proxies. Ada takes turns between them, and gets five in all.\n"
    );
    show("ada", &[a, b, a, b, a, b, a], 5);

    println!(
        "\n2. Redis is killed. Proxy A remembers that Ada has nothing left, and limits Bob by itself.\n"
    );
    stack.redis.process.kill();
    show("ada", &[a], 0);
    show("bob", &[a; 6], 5);
    tell(a, "Redis is unavailable");

    println!(
        "\n3. Redis is back, and empty. A tells it what Bob had, so B refuses him too. Eve starts afresh."
    );
    stack.redis.restart();
    tell(a, "Redis is back");
    pause(2500);
    println!();
    show("bob", &[b], 0);
    show("eve", &[a, b, a, b, a, b], 5);

    println!("\nThat is all; stopping everything. `make run` leaves these servers up for curl.");
}

fn show(user: &str, proxies: &[(&str, &Envoy)], expected: usize) {
    let mut passed = 0;
    for (name, envoy) in proxies {
        let response = get("/api/orders").user(user).send(envoy);
        let detail = match response.number("retry-after") {
            Some(seconds) => format!("retry after {seconds} s"),
            None => format!("{} left", response.remaining().unwrap()),
        };
        println!("    {user} -> proxy {name}  {}  {detail}", response.status);
        passed += usize::from(response.status == 200);
    }
    assert_eq!(passed, expected);
}

fn tell((name, envoy): (&str, &Envoy), news: &str) {
    let find = || envoy.log().iter().find_map(|line| Some(line[line.find(news)?..].to_owned()));
    eventually(10, news, || find().is_some());
    println!("\n    {name} logs: {}", find().unwrap().split(": ").next().unwrap());
}

fn stay_up(stack: &Stack, second: &Envoy) {
    runtime().block_on(async {
        let [mut interrupt, mut terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(|it| signal(it).unwrap());
        for (name, envoy) in [("A", &stack.envoy), ("B", second)] {
            println!("Proxy {name}  http://127.0.0.1:{}", envoy.port);
            println!("         metrics at http://127.0.0.1:{}/stats?filter=weir_", envoy.admin_port);
            println!("         log in {}", envoy.file("envoy.log").display());
        }
        println!("Redis    {}\n", stack.redis.url());
        println!("Try  curl -i -H 'x-user: ada' http://127.0.0.1:{}/api/orders\n\nCtrl-C stops everything.", stack.envoy.port);
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    });
}
