//! How fast a model's streamed answer passes while its usage is read.

use std::sync::LazyLock;
use std::time::Instant;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::support::process::Background;
use crate::support::providers::events;
use crate::support::*;

const EVENTS: usize = 400_000;
const ROUNDS: usize = 7;

/// As OpenAI's chat streams are, with one token in each event.
static STREAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let chunk = |choices, usage| {
        events(&[
            json!({"id": "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT", "object": "chat.completion.chunk", "created": 1767225600,
            "model": "large-2026-01-01", "service_tier": "default", "system_fingerprint": "fp_44709d6fcb", "choices": choices, "usage": usage}),
        ])
    };
    let token = chunk(
        json!([{"index": 0, "delta": {"content": " word"}, "logprobs": null, "finish_reason": null}]),
        json!(null),
    );
    [
        token.repeat(EVENTS),
        chunk(json!([]), json!({"prompt_tokens": 1, "completion_tokens": EVENTS})),
    ]
    .concat()
});

async fn serve(mut connection: tokio::net::TcpStream) -> Option<()> {
    http::read(&mut connection, &mut Vec::new()).await?;
    let head =
        format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", STREAM.len());
    connection.write_all(head.as_bytes()).await.ok()?;
    connection.write_all(&STREAM).await.ok()
}

pub fn report() -> String {
    eprintln!("measuring streams");
    let (_provider, port) = Background::serve(serve);
    let mut command = weir();
    command.args(["envoy", "--wasm"]).arg(project("dist/weir.wasm"));
    let policy = "{domain: test, store: local, rules: {name: llm, match: {path: /read}, limit: 1000000000, per: 1s, llm: {}}}";
    let envoy = Setup::by(command, policy, port).start();
    let row = |(name, path): (&str, &str)| {
        let (before, mut rates) = (envoy.process.megabytes(), [0.0; ROUNDS]);
        for rate in &mut rates {
            let start = Instant::now();
            assert_eq!(post(path, "{}").send(&envoy).body.len(), STREAM.len());
            *rate = STREAM.len() as f64 / 1e6 / start.elapsed().as_secs_f64();
        }
        rates.sort_by(f64::total_cmp);
        format!(
            "| {name} | {:.0} | {:.0} |\n",
            rates[ROUNDS / 2],
            envoy.process.megabytes() - before
        )
    };
    let rows = [("No rule matches", "/unread"), ("Under `llm`", "/read")].map(row).concat();
    assert_eq!(envoy.metric("rule_llm_units") as usize, ROUNDS * (EVENTS + 1));
    format!(
        "\n| A stream of {} MB | MB/s | Envoy grew by, MB |\n| --- | --: | --: |\n{rows}",
        STREAM.len() / 1_000_000
    )
}
