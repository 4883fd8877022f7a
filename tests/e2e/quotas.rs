//! Quotas that a business bills by.

use serde_json::{Value, json};

use crate::support::client::Request;
use crate::support::process::{error_of, stdout};
use crate::support::*;

fn monthly(fields: &str) -> String {
    let rule = format!(
        "- {{name: monthly, match: {{path: /api}}, key: header.x-user, algorithm: fixedWindow, timeZone: UTC, showKey: true, {fields}}}"
    );
    format!("quotaEndpoint: {{path: /quota, rules: monthly}}\n{}", patient(&rule))
}

/// Her `limit`, `used`, `remaining`, `credit` and `overage`.
fn standing(request: Request, envoy: &Envoy) -> [Value; 5] {
    let response = request.send(envoy);
    assert_eq!((response.status, response.header("cache-control")), (200, Some("no-store")));
    let limit = &yaml(&response.text())["limits"][0];
    ["limit", "used", "remaining", "credit", "overage"].map(|name| limit[name].clone())
}

/// Waits for the start of a window of this length, and gives it.
fn await_window(seconds: i64) -> i64 {
    let now = jiff::Timestamp::now().as_millisecond();
    let start = (now / 1000 / seconds + 1) * seconds;
    pause((start * 1000 - now + 50) as u64);
    start
}

fn instant(second: i64) -> String {
    jiff::Timestamp::from_second(second).unwrap().to_string()
}

#[test]
fn a_customer_uses_her_allowance_buys_credit_runs_over_and_is_billed() {
    let (stack, second) =
        Stack::pair(&monthly("limit: 10, per: 12s, overage: 20%, keep: 1h, adjustable: true"));
    let (ada, first) = (get("/api").user("ada"), &stack.envoy);
    assert_eq!(standing(get("/quota").user("ada"), first), [10, 0, 10, 0, 0]);
    let start = await_window(12);

    assert_eq!(
        [ada.passes(4, first), ada.passes(4, &second), get("/api").user("-1+2").passes(7, first)],
        [4, 4, 7]
    );
    let over = yaml(&stack.operate("usage --rule monthly --over 80% --json"));
    let (start, end) = (instant(start), instant(start + 12));
    assert_eq!(
        over,
        json!([{"client": "ada", "start": start, "end": end, "limit": 10, "used": 8, "credit": 0, "overage": 0}])
    );

    for is_added in [true, false] {
        let answer = yaml(&stack.operate("credit --rule monthly --add 30 --id pi_1 --json ada"));
        assert_eq!((&answer["added"], &answer["credit"]), (&json!(is_added), &json!(30)));
    }
    assert_eq!(ada.send(first).remaining(), Some(31));
    assert_eq!(
        ada.clone().at_once(31, &[first, &second]).iter().filter(|it| it.status == 200).count(),
        31
    );
    assert_eq!(ada.send(&second).remaining(), Some(0));
    assert_eq!(ada.repeat(3, first), [200, 429, 429]);
    assert_eq!(standing(get("/quota").user("ada"), &second), [10, 42, 0, 0, 2]);
    assert_eq!(stack.upstream.count("/quota"), 0);

    await_window(12);
    assert_eq!(ada.send(first).remaining(), Some(9));
    let csv = stack.operate("usage --rule monthly --period last --csv");
    let mut lines: Vec<&str> = csv.lines().collect();
    lines[1..].sort_unstable();
    assert_eq!(
        lines,
        [
            "client,start,end,limit,used,credit,overage",
            &format!("%2D1+2,{start},{end},10,7,0,0"),
            &format!("ada,{start},{end},10,42,30,2")
        ]
    );
    assert_eq!(
        yaml(&stack.operate("usage --rule monthly --period last --json --client %2D1+2"))[0]["used"],
        7
    );
    assert_eq!(yaml(&stack.operate("usage --rule monthly --json"))[0]["used"], 1);
    let keys: Vec<String> = stack.redis.query("KEYS *");
    assert!(keys.iter().all(|key| stack.redis.query::<i64>(&format!("PTTL {key}")) > 0));
}

#[test]
fn what_an_outage_admitted_and_a_late_cost_fall_in_the_window_that_admitted_them() {
    let policy = monthly("limit: 5, per: 4s, keep: 1h, responseCost: {header: x-cost, default: 1}");
    let (mut stack, second) = Stack::pair(&policy);
    assert!([&stack.envoy, &second].iter().all(|envoy| get("/quota").send(envoy).status == 200));
    let start = await_window(4);
    let slow =
        get("/api").user("bob").header("x-do-wait", "4500").header("x-do-header", "x-cost: 9");
    assert_eq!(slow.send(&second).status, 200);
    let used =
        |stack: &Stack, user: &str, start: i64| {
            yaml(&stack.operate(&format!(
                "usage --rule monthly --json --period {} {user}",
                instant(start)
            )))[0]["used"]
                .clone()
        };
    eventually(3, "the cost is known", || used(&stack, "bob", start) == 9);
    assert_eq!(used(&stack, "bob", start + 4), Value::Null);

    stack.redis.process.kill();
    eventually(10, "the outage is known", || {
        [&stack.envoy, &second].iter().all(|it| it.metric("breaker_open") == 1)
    });
    let (ada, start) = (get("/api").user("ada"), await_window(4));
    assert_eq!([ada.passes(7, &stack.envoy), ada.passes(3, &second)], [5, 3]);
    let estimate = yaml(&get("/quota").user("ada").send(&second).text());
    assert_eq!((&estimate["estimated"], &estimate["limits"][0]["used"]), (&json!(true), &json!(3)));
    await_window(4);
    assert_eq!(ada.passes(2, &second), 2);
    await_window(4);
    stack.redis.restart();
    eventually(10, "the debts are paid", || {
        [used(&stack, "ada", start), used(&stack, "ada", start + 4)] == [8, 2]
    });
}

#[test]
fn prepaid_credit_outlasts_a_refund_a_pause_and_an_edit_on_a_cluster() {
    let (cluster, upstream) = (Cluster::start(&[]), Upstream::start());
    let policy = |fields: &str| {
        monthly(&format!("limit: 0, adjustable: true, countStatuses: 2xx, {fields}"))
            .replace("redis: {", "redis: {sharded: true, ")
    };
    let envoy =
        Setup::new(&policy("per: 1mo, anchor: {from: header.x-day, default: 5}"), &upstream)
            .redis(cluster.shards[0].url())
            .live()
            .start();
    let command = |words: &str| envoy.command(&cluster.shards[0], words);
    let (ada, quota) = (get("/api").user("ada"), get("/quota").user("ada"));
    assert_eq!(ada.clone().header("x-day", "32").send(&envoy).status, 429);
    assert_eq!(envoy.metric("rule_monthly_anchor_invalid"), 1);

    for (words, cause) in [
        ("--add +5 --id a", "no sign"),
        ("--add 1.5 --id a", "whole number"),
        ("--add 5 --id a --for 11y", "10y"),
    ] {
        assert!(
            error_of(&mut command(&format!("credit --rule monthly {words} ada"))).contains(cause)
        );
    }
    let output = command("credit --rule monthly --add 5 --id a ada").output().unwrap();
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("does not persist")
    );
    assert!(
        error_of(&mut command("credit --rule monthly --add 6 --id a ada"))
            .contains("added 5 already")
    );
    assert_eq!(
        ada.clone().header("x-do-status", "500").header("x-day", "31").send(&envoy).status,
        500
    );
    assert_eq!(ada.passes(2, &envoy), 2);
    eventually(2, "the refund has arrived", || standing(quota.clone(), &envoy) == [0, 2, 0, 3, 0]);
    let resets_at: jiff::Timestamp = yaml(&quota.send(&envoy).text())["limits"][0]["resetsAt"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let day = jiff::tz::TimeZone::UTC.to_datetime(resets_at).date();
    assert_eq!(day, day.last_of_month(), "the first request's anchor holds");

    stdout(&mut command("pause --for 1m"));
    eventually(3, "the pause holds", || envoy.metric("rule_monthly_paused") == 1);
    assert_eq!(ada.passes(4, &envoy), 4);
    stdout(&mut command("resume"));
    eventually(3, "the pause has ended", || envoy.metric("rule_monthly_paused") == 0);
    envoy.apply(&policy("per: 1w").replace("UTC", "Asia/Tokyo"));
    assert_eq!(ada.passes(5, &envoy), 3);
    assert!(
        error_of(&mut command("usage --rule monthly --period last")).contains("give it `keep`")
    );

    cluster.shards[1].run("CONFIG SET maxmemory 1gb");
    cluster.shards[1].run("CONFIG SET maxmemory-policy allkeys-lru");
    assert!(error_of(&mut command("credit --rule monthly --add 5 --id b ada")).contains("--force"));
    stdout(&mut command("credit --rule monthly --add 5 --id b --force ada"));
}

#[test]
fn a_plain_window_keeps_its_count_when_it_gains_books_and_a_reset_leaves_the_bill() {
    let stack = Stack::with(&monthly("limit: 5, per: 1y"), Setup::live);
    let (ada, envoy) = (get("/api").user("ada"), &stack.envoy);
    let used = || yaml(&stack.operate("usage --rule monthly --json"))[0]["used"].clone();
    assert_eq!((ada.passes(3, envoy), used()), (3, json!(3)));
    assert_eq!(standing(get("/quota").user("ada"), envoy), [5, 3, 2, 0, 0]);
    envoy.apply(&monthly(
        "limit: 5, per: 1y, keep: 2y, overrides: {match: {header.x-plan: pro}, overage: unlimited}",
    ));
    assert_eq!(
        (used(), ada.passes(3, envoy), ada.clone().header("x-plan", "pro").passes(3, envoy)),
        (json!(3), 2, 3)
    );
    assert_eq!(yaml(&stack.operate("inspect --json --rule monthly ada"))["refused"], false);
    stack.operate("reset --rule monthly ada");
    pause(1000);
    assert_eq!((used(), ada.passes(9, envoy), used()), (json!(8), 5, json!(13)));
}

/// Whoever can choose names can find two whose digests agree in half of their bits.
#[test]
fn clients_whose_digests_nearly_agree_are_each_in_the_report() {
    const ADA: &str = "H2toQmTxnpi5UG22B4xSuQ";
    let stack = Stack::start(&monthly("limit: 5, per: 1y, keep: 2y"));
    assert_eq!(get("/api").user("ada").passes(3, &stack.envoy), 3);
    for key in stack.redis.keys_of("monthly") {
        for other in [ADA.replace("H2", "A2"), ADA.replace("uQ", "uA")] {
            assert!(stack.redis.query::<bool>(&format!("COPY {key} {}", key.replace(ADA, &other))));
        }
    }
    let report = stack.report("usage --rule monthly");
    assert_eq!(report.as_array().unwrap().iter().map(|it| &it["used"]).collect::<Vec<_>>(), [3; 3]);
}
