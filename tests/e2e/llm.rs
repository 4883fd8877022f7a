//! Budgets for language models, and refusals in each API's own format.

use serde_json::{Value, json};

use crate::support::process::Background;
use crate::support::providers::{self, CALLS, PRICES, events};
use crate::support::*;

fn budget(limit: &str, llm: &str) -> String {
    patient(&format!(
        "- {{name: budget, key: header.x-user, algorithm: fixedWindow, timeZone: UTC, limit: {limit}, per: 1y, showKey: true, llm: {llm}}}"
    ))
}

#[test]
fn each_provider_s_usage_is_charged_to_the_token_streamed_or_not() {
    let ((_provider, port), redis) = (Background::serve(providers::serve), Redis::start());
    let mut command = weir();
    command.args(["envoy", "--wasm"]).arg(project("dist/weir.wasm"));
    let setup =
        Setup::by(command, &budget("100", PRICES), port).flags(&["--access-log", "access.log"]);
    let envoy = setup.redis(redis.url()).start();
    let calls = CALLS.into_iter().flat_map(|call| [(call, false), (call, true)]);
    for ((path, _), streams) in calls.clone() {
        let request = post(
            path,
            json!({"stream": streams, "stream_options": {"include_usage": true}}).to_string(),
        )
        .header("accept-encoding", "br");
        assert_eq!(request.user("ada").send(&envoy).body, providers::reply(path, streams));
    }
    let costs: Vec<i64> = calls.map(|((_, cost), _)| cost).collect();
    let logged = |line: &String| {
        (yaml(line)["weir_cost"].as_str().unwrap().parse::<f64>().unwrap() * 1e6).round() as i64
    };
    assert_eq!(envoy.access_log(costs.len()).iter().map(logged).collect::<Vec<_>>(), costs);
    let total: i64 = costs.iter().sum();
    let usage = || yaml(&process::stdout(&mut envoy.command(&redis, "usage --rule budget --json")));
    eventually(5, "Redis has it all", || usage()[0]["used"] == total as f64 / 1e6);
    assert_eq!(
        ["units", "cost_estimated"].map(|it| envoy.metric(&format!("rule_budget_{it}"))),
        [total as u64, 0]
    );
}

#[test]
fn weir_asks_for_a_stream_s_usage_unseen_and_a_spent_budget_lets_free_calls_pass() {
    let ((_provider, port), redis) = (Background::serve(providers::serve), Redis::start());
    let mut command = weir();
    command.args(["envoy", "--wasm"]).arg(project("dist/weir.wasm"));
    let envoy = Setup::by(command, &budget("1", PRICES), port).redis(redis.url()).start();
    let send = |path: &str, body: &str| post(path, body.to_owned()).user("ada").send(&envoy);
    for body in [
        r#"{"stream": true, "max_tokens": 1}"#,
        r#" {"stream": true, "max_tokens": 1}"#,
        r#"{"stream": true, "max_tokens": 1, "stream_options": null}"#,
        r#"{"stream": true, "max_tokens": 1, "stream_options": {"include_usage": false}}"#,
    ] {
        assert_eq!(
            send("/v1/chat/completions", body).text().as_bytes(),
            providers::chat_stream(None),
            "{body}"
        );
    }
    let charged =
        || ["units", "cost_estimated"].map(|it| envoy.metric(&format!("rule_budget_{it}")));
    eventually(5, "each is charged exactly", || charged() == [4 * CALLS[0].1 as u64, 0]);

    let refusal = send("/v1/chat/completions", "{}");
    let expected = "The budget of 1 per 1y is spent, and renews at 20";
    assert!(refusal.status == 429 && refusal.text().contains(expected), "{refusal:?}");
    let paths = ["/v1/messages/count_tokens", "/v1/batches"];
    assert_eq!(paths.map(|path| send(path, "{}").status), [200, 403]);
}

#[test]
fn thirty_parallel_calls_over_two_proxies_overspend_by_at_most_one() {
    let (stack, second) = Stack::pair(&budget("10", "{prices: {input: 0, output: 1000}}"));
    // The upstream echoes, so each uses all of the 1.60 that it may.
    let call = post(
        "/v1/chat/completions",
        r#"{"max_tokens": 1600, "usage": {"prompt_tokens": 9, "completion_tokens": 1600}}"#,
    );
    let responses =
        call.user("ada").header("x-do-wait", "500").at_once(30, &[&stack.envoy, &second]);
    assert_eq!(client::passed(&statuses(&responses)), 7);
    let standing = yaml(&stack.operate("inspect --json --rule budget ada"));
    assert_eq!([&standing["limit"], &standing["used"]], [&json!(10), &json!(11.2)]);
}

#[test]
fn a_call_with_no_figure_pays_an_estimate_and_one_with_no_answer_at_most_max_output() {
    let stack = Stack::with(&budget("1000000", "{maxOutput: 500}"), |setup| {
        let echo = "function envoy_on_request(request) request:body():setBytes(request:headers():get('x-reply'):gsub('|', '\\n') .. '') end";
        let echo = json!({"default_source_code": {"inline_string": echo}});
        setup.flags(&["--access-log", "access.log"]).filter(2, "lua.v3.Lua", echo)
    });
    let prompt = json!({"model": "any", "messages": [{"role": "user", "content": [
        {"type": "text", "text": "word".repeat(100)},
        {"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "A".repeat(6 << 20))}},
    ]}]});
    let stream =
        String::from_utf8(events(&vec![json!({"choices": [{"delta": {"content": "Hi"}}]}); 20]))
            .unwrap()
            .replace('\n', "|");
    let call = |reply: &str| {
        post("/v1/chat/completions", prompt.to_string())
            .user("ada")
            .header("x-reply", reply)
            .header("x-do-chunks", "999")
    };
    assert_eq!(call(&stream).send(&stack.envoy).status, 200);
    call(&stream).header("x-do-end", "cut").try_port(stack.envoy.port);
    call(r#"{"status": "queued", "usage": null}"#).send(&stack.envoy);
    call(r#"{"usage": {"prompt_tokens": -5, "completion_tokens": 1}}"#).send(&stack.envoy);
    call(&stream).header("x-do-status", "400").send(&stack.envoy);
    let greedy = post(
        "/v1/chat/completions",
        prompt.to_string().replacen('{', r#"{"max_tokens": 1000000000,"#, 1),
    );
    let waiting =
        greedy.user("ada").header("x-reply", "").header("x-do-wait", "60000").begin(&stack.envoy);
    eventually(10, "it has arrived", || stack.upstream.count("/v1") == 6);
    drop(waiting);
    let costs: Vec<Value> =
        stack.envoy.access_log(6).iter().map(|line| yaml(line)["weir_cost"].clone()).collect();
    assert_eq!(costs, ["120", "120", "600", "600", "0", "600"]);
    eventually(5, "Redis has it all", || {
        yaml(&stack.operate("inspect --json --rule budget ada"))["used"] == 2040
    });
    let metrics = ["units", "cost_estimated", "cost_unreadable"]
        .map(|it| stack.envoy.metric(&format!("rule_budget_{it}")));
    assert_eq!(metrics, [2040, 5, 1]);
}

#[test]
fn a_refusal_is_the_error_of_the_api_that_was_called() {
    let rules = "- {name: 'day \"1\"', except: {path: /mcp}, algorithm: fixedWindow, limit: 1, per: 1d, llm: {}}
- {name: tools, match: {path: /mcp}, algorithm: fixedWindow, limit: 1, per: 1m, refusal: {format: jsonRpc}}";
    let stack = Stack::start(&patient(rules));
    let send = |path: &str, body: &str| post(path, body.to_owned()).send(&stack.envoy);
    assert_eq!(
        [
            send("/", "{}").status,
            send("/mcp", "{}").status,
            get("/v1/models").send(&stack.envoy).status
        ],
        [200; 3]
    );
    for (path, pointer, kind) in [
        ("/v1/chat/completions", "/error/code", "insufficient_quota"),
        ("/v1/messages", "/type", "error"),
        ("/v1beta/models/any:generateContent", "/error/status", "RESOURCE_EXHAUSTED"),
    ] {
        let response = send(path, "{}");
        let document = yaml(&response.text());
        assert_eq!(
            (response.status, response.header("x-should-retry"), document.pointer(pointer)),
            (429, Some("false"), Some(&json!(kind)))
        );
        assert!(
            document["error"]["message"]
                .as_str()
                .unwrap()
                .contains("(rule day \"1\"). Try again in 86"),
            "{document}"
        );
    }
    let upgrade =
        get("/v1/realtime").header("connection", "upgrade").header("upgrade", "websocket");
    let tunnels = Stack::with(&patient(rules), |setup| {
        setup.patch(|bootstrap, _| {
            envoy::manager(bootstrap)["upgrade_configs"] = json!([{"upgrade_type": "websocket"}])
        })
    });
    let response = upgrade.send(&tunnels.envoy);
    assert!(
        response.status == 426 && response.text().contains("cannot be metered"),
        "{response:?}"
    );

    let id = "\"}, {\\\n\u{1b}é";
    let one = send("/mcp", &json!({"id": id, "method": "a"}).to_string());
    let answer: Value = serde_json::from_slice(&one.body).unwrap();
    assert_eq!(
        (one.status, &answer["id"], &answer["error"]["data"]["rule"]),
        (200, &json!(id), &json!("tools"))
    );
    let batch = send("/mcp", r#"[{"id": 12345678901234567890123, "method": "a"}, {"method": "b"}, {"id": "7", "method": "a"}]"#).text();
    assert!(
        serde_json::from_str::<Vec<Value>>(&batch).unwrap().len() == 2
            && [r#""id":12345678901234567890123,"#, r#""id":"7","#]
                .iter()
                .all(|it| batch.contains(it)),
        "{batch}"
    );
    assert_eq!(
        [send("/mcp", r#"{"method": "a"}"#).status, get("/mcp").send(&stack.envoy).status],
        [202, 429]
    );
    // On MCP's older transport, only a status reaches the caller.
    assert_eq!(send("/mcp?sessionId=1", r#"{"id": 1, "method": "a"}"#).status, 429);
}
