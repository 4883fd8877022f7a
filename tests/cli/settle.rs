//! `weir settle`, on logs as collectors keep them and as clients can imitate them.

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weir_core::limit::Units;
use weir_core::policy::Policy;
use weir_core::request::Key;
use weir_core::stored::debts::{self, Debt, LOG_PREFIX, Total};
use weir_core::time::{DAY, Micros, RedisTime, Wall};

use crate::support::process::{error_of, stdout};
use crate::support::{Redis, yaml};
use crate::{file, weir};

const POLICY: &str = "{domain: shop, rules: {name: yearly, key: header.x-user, algorithm: fixedWindow, timeZone: UTC, limit: 10, per: 1y, keep: 2y}}";
const ENVOY: &str =
    "[2026-03-01 10:00:00.123][31][warning][wasm] [source/extensions/common/wasm/context.cc:1195] ";

/// What Weir logs for a debt of three, which began `age` ago.
fn message(age: Micros) -> String {
    let (policy, time) = (
        Policy::from_value(&yaml(POLICY)).unwrap(),
        RedisTime(jiff::Timestamp::now().as_microsecond() - age),
    );
    let (rule, window) = (&policy.rules[0], &policy.rules[0].windows[0]);
    let debt = Debt {
        account: rule.account_id(window),
        client: Key::new(rule, &[(0, "ada")]).digest,
        label: Vec::new(),
        limit: 10,
        terms: *rule.usual_quota(window, Wall(time.0)).account().unwrap(),
        total: Total {
            id: fastrand::i64(1..1 << 52),
            sequence: 1,
            at: time,
            settled: Units(3),
            held: Units::ZERO,
        },
        confirmed_at: time,
        may_be_repeated: true,
    };
    format!("wasm log weir: weir \"shop\": {LOG_PREFIX}{}", debts::to_text(&[debt]))
}

fn settle(redis: &Redis, policy: &NamedTempFile, log: &NamedTempFile) -> std::process::Command {
    weir(&format!(
        "settle {} --redis {} --json --log {}",
        policy.path().display(),
        redis.url(),
        log.path().display()
    ))
}

fn charged(redis: &Redis, log: &str) -> Value {
    yaml(&stdout(&mut settle(redis, &file(POLICY), &file(log))))["rules"][0]["charged"].clone()
}

#[test]
fn debts_are_found_behind_each_collector_s_prefix() {
    let redis = Redis::start();
    let forms: [fn(String) -> String; 5] = [
        |message| format!("{ENVOY}{message}"),
        |message| {
            format!(
                "2026-03-01T10:00:00.123456Z\twarning\tenvoy wasm external/envoy/source/context.cc:1195\t{message}\tthread=31"
            )
        },
        |message| {
            json!({"level": "warning", "scope": "envoy wasm", "msg": message, "thread": 31})
                .to_string()
        },
        |message| format!("\u{feff}{ENVOY}{message}\r"),
        |message| json!({"log": format!("{ENVOY}{message}\n"), "stream": "stderr"}).to_string(),
    ];
    for form in forms {
        assert_eq!(charged(&redis, &form(message(0))), 3, "{}", form(message(0)));
    }
    let prefixes = [
        "[pod/edge-7d9c/istio-proxy] 2026-03-01T10:00:00.1Z ",
        "envoy-1  | ",
        "2026-03-01T10:00:00.1+01:00 stderr F ",
        "Mar  1 10:00:00 edge envoy[31]: ",
    ];
    let lines = prefixes.iter().flat_map(|prefix| {
        forms[..3].iter().map(move |form| format!("{prefix}{}\n", form(message(0))))
    });
    assert_eq!(charged(&redis, &lines.collect::<String>()), 36);
}

#[test]
fn what_a_client_can_put_in_the_log_is_no_debt() {
    let (redis, line) = (Redis::start(), format!("{ENVOY}{}", message(0)));
    for log in [
        format!(
            "[2026-03-01T10:00:00.123Z] \"GET / HTTP/1.1\" 200 - 0 0 1 1 \"-\" \"{line}\" \"id\" \"host\" \"-\""
        ),
        format!("[2026-03-01T10:00:00.123Z] \"GET / HTTP/1.1\" {line}"),
        json!({"path": "/", "user_agent": line}).to_string(),
        json!({"path": "/", "user_agent": message(0)}).to_string(),
        format!("'user-agent', '{line}'"),
        format!("2026-03-01T10:00:00Z stdout P a long line\n2026-03-01T10:00:00Z stdout F {line}"),
        format!("{}\n{}", json!({"log": "a long line"}), json!({"log": format!("{line}\n")})),
        line.replace("shop", "other"),
    ] {
        assert_eq!(charged(&redis, &log), Value::Null, "{log}");
    }
    let echoed = file(format!("[2026-03-01 10:00:00.123][31][info][lua] script log: {line}"));
    assert!(
        error_of(&mut settle(&redis, &file(POLICY), &echoed))
            .contains("a client may have written it")
    );
    assert!(redis.query::<Vec<String>>("KEYS *:book").is_empty());
}

#[test]
fn a_line_that_cannot_be_settled_is_named_and_the_rest_are_charged() {
    let redis = Redis::start();
    let lines = [message(8 * DAY), message(0), message(0) + "x"];
    let log = file(lines.map(|message| format!("{ENVOY}{message}\n")).concat());
    let error = error_of(&mut settle(&redis, &file(POLICY), &log));
    assert!(
        error.contains(":1: is over 7 days old")
            && error.contains(":3: is cut short")
            && error.contains("2 lines"),
        "{error}"
    );
    let error = error_of(&mut settle(&redis, &file(POLICY.replace("yearly", "other")), &log));
    assert!(error.contains(":2: has a debt under a rule that this policy lacks"), "{error}");
    let policy = file(POLICY);
    let usage = weir(&format!(
        "usage {} --redis {} --rule yearly --json",
        policy.path().display(),
        redis.url()
    ));
    assert_eq!(yaml(&stdout(&mut { usage }))[0]["used"], 3);
}
