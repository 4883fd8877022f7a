//! A real Spring Cloud Gateway and its imported policy, on one Redis.

use std::process::Command;

use tempfile::TempDir;

use crate::support::client::Request;
use crate::support::process::{Process, stdout};
use crate::support::*;

/// A request costs 1,000 tokens of a bucket that gains one a second, so nothing refills in the test.
const APPLICATION: &str = r##"
server: {address: 127.0.0.1, port: PORT}
spring:
  data.redis: {host: 127.0.0.1, port: REDIS}
  cloud.gateway.server.webflux:
    default-filters:
      - name: RequestRateLimiter
        args:
          key-resolver: "#{@userKeyResolver}"
          redis-rate-limiter.replenishRate: 1
          redis-rate-limiter.burstCapacity: 6000
          redis-rate-limiter.requestedTokens: 1000
    routes:
      - {id: rest, order: 9, uri: &to "http://127.0.0.1:UPSTREAM", predicates: ["Path=/**"]}
      - {id: writes, uri: *to, predicates: ["Path=/orders/**,/carts/{id}", "Method=POST,PUT"]}
      - {id: files, uri: *to, predicates: ["Path=/files/*.png,/v{n:[0-9]+}/*/x"]}
      - {id: partners, uri: *to, predicates: ["Host=**.partner.test,{shop}.shop.test", 'Header=X-Plan, \d+']}
      - {id: orders, uri: *to, predicates: [{name: Path, args: {patterns: [/orders/**]}}]}
"##;

#[test]
fn one_allowance_is_spent_from_both_sides() {
    let (upstream, redis, folder, port) =
        (Upstream::start(), Redis::start(), TempDir::new().unwrap(), free_port());
    let application = [("PORT", port), ("REDIS", redis.port), ("UPSTREAM", upstream.port)]
        .iter()
        .fold(APPLICATION.to_owned(), |text, (name, port)| text.replace(name, &port.to_string()));
    std::fs::write(folder.path().join("application.yaml"), application).unwrap();
    let mut gateway = Process::spawn(
        Command::new("java").arg("-jar").arg(crate::path_of("GATEWAY_JAR")).current_dir(&folder),
        &folder.path().join("log"),
    );
    let policy = stdout(weir().current_dir(&folder).args([
        "import",
        "spring",
        "application.yaml",
        "--key",
        "userKeyResolver=header.x-user",
    ]));
    let envoy = Setup::new(&format!("redis: {{timeout: 10s}}\n{policy}"), &upstream)
        .redis(redis.url())
        .start();
    gateway.wait_until(|| get("/").user("warm-up").try_port(port).is_some()).unwrap();

    let from = |host: &str, plan: &str| get("/orders").header("host", host).header("x-plan", plan);
    let requests = [
        ("writes", post("/orders", "a")),
        ("writes", Request::new("PUT", "/carts/7")),
        ("rest", Request::new("PUT", "/carts/7/a")),
        ("orders", get("/orders/7")),
        ("rest", get("/orders7")),
        ("files", get("/files/a.png")),
        ("files", get("/v12/a/x")),
        ("rest", get("/files/a/b.png")),
        ("partners", from("partner.test", "1")),
        ("partners", from("a.b.partner.test", "12")),
        ("partners", from("a.shop.test", "1")),
        ("orders", from("a.b.shop.test", "1")),
        ("orders", from("partner.test", "1a")),
    ];
    for (number, (route, request)) in requests.into_iter().enumerate() {
        let request = request.user(&format!("user {number}"));
        let responses = [port, envoy.port]
            .into_iter()
            .cycle()
            .skip(number)
            .take(8)
            .map(|port| request.try_port(port).unwrap());
        let seen: Vec<_> = responses
            .map(|it| {
                (it.status, it.remaining().unwrap() / 1000, it.number("x-ratelimit-burst-capacity"))
            })
            .collect();
        let expected =
            [(200, 5), (200, 4), (200, 3), (200, 2), (200, 1), (200, 0), (429, 0), (429, 0)];
        assert_eq!(
            seen,
            expected.map(|(status, left)| (status, left, Some(6000))),
            "request {number}"
        );
        let keys: Vec<String> = redis.query(&format!("KEYS *.user?{number}}}.tokens"));
        assert_eq!(keys, [format!("request_rate_limiter.{{{route}.user {number}}}.tokens")]);
    }
    assert_eq!([port, envoy.port].map(|port| get("/").try_port(port).unwrap().status), [403, 403]);
}
