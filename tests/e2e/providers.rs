//! The shipped LLM policy, against each provider's formats.

use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::operator::inspect;
use crate::support::process::{Background, stdout};
use crate::support::*;

fn events(payloads: &[Value]) -> String {
    let name = |payload: &Value| {
        payload["type"].as_str().map_or(String::new(), |kind| format!("event: {kind}\n"))
    };
    payloads.iter().map(|payload| format!("{}data: {payload}\n\n", name(payload))).collect()
}

/// Anthropic's replies have used 5,030 tokens that count, and the others' 42.
fn reply(path: &str, streams: bool) -> String {
    let chat = json!({"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42});
    let response = json!({"object": "response", "output": [], "usage": {"input_tokens": 30, "output_tokens": 12, "total_tokens": 42}});
    let message = |output| json!({"type": "message", "role": "assistant", "content": [], "usage": {"input_tokens": 10, "cache_creation_input_tokens": 5000, "cache_read_input_tokens": 700, "output_tokens": output}});
    let gemini = [
        json!({"candidates": [{"index": 0}], "usageMetadata": {"totalTokenCount": 30}}),
        json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"totalTokenCount": 42}}),
    ];
    let ollama = json!({"done": true, "prompt_eval_count": 30, "eval_count": 12});
    match (path, streams) {
        ("/v1/chat/completions", false) => json!({"choices": [], "usage": chat}).to_string(),
        ("/v1/chat/completions", true) => {
            events(&[
                json!({"choices": [{"delta": {"content": "Hi"}}], "usage": null}),
                json!({"choices": [], "usage": chat}),
            ]) + "data: [DONE]\n\n"
        }
        ("/v1/responses", false) => response.to_string(),
        ("/v1/responses", true) => events(&[
            json!({"type": "response.created", "response": {"usage": null}}),
            json!({"type": "response.completed", "response": response}),
        ]),
        ("/v1/messages", false) => message(20).to_string(),
        ("/v1/messages", true) => events(&[
            json!({"type": "message_start", "message": message(1)}),
            json!({"type": "message_delta", "delta": {}, "usage": {"input_tokens": null, "output_tokens": 20}}),
            json!({"type": "message_stop"}),
        ]),
        ("/api/chat", false) => ollama.to_string(),
        ("/api/chat", true) => {
            format!("{}\n{ollama}\n", json!({"message": {"content": "Hi"}, "done": false}))
        }
        _ if path.ends_with("alt=sse") => events(&gemini),
        _ if path.ends_with("streamGenerateContent") => format!("{:#}", json!(gemini)),
        _ => gemini[1].to_string(),
    }
}

/// It compresses what it does not stream, and ends a stream only well after its last event.
async fn serve(mut connection: tokio::net::TcpStream) -> Option<()> {
    let mut buffer = Vec::new();
    loop {
        let request = http::read(&mut connection, &mut buffer).await?;
        let streams = yaml(&request.text())["stream"] == true;
        let mut body = reply(&request.path, streams).into_bytes();
        let mut head = if streams {
            "content-type: text/event-stream"
        } else {
            "content-type: application/json"
        }
        .to_owned();
        if !streams && request.header("accept-encoding").is_some_and(|it| it.contains("gzip")) {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&body).ok()?;
            (body, head) = (encoder.finish().ok()?, head + "\r\ncontent-encoding: gzip");
        }
        let head = format!(
            "HTTP/1.1 200 OK\r\n{head}\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n",
            body.len()
        );
        connection.write_all(&[head.as_bytes(), &body, b"\r\n"].concat()).await.ok()?;
        tokio::time::sleep(std::time::Duration::from_millis(if streams { 300 } else { 0 })).await;
        connection.write_all(b"0\r\n\r\n").await.ok()?;
    }
}

#[test]
fn each_provider_s_usage_is_charged_streamed_or_not() {
    let ((_provider, port), redis, mut command) =
        (Background::serve(serve), Redis::start(), weir());
    command.args(["envoy", "--wasm"]).arg(project("dist/weir.wasm"));
    // Nothing may refill while the test looks.
    let policy = std::fs::read_to_string(project("envoy/policies/llm-tokens.yaml"))
        .unwrap()
        .replace("jwt.sub", "{firstOf: [header.x-api-key, header.x-goog-api-key, bearer, ip]}")
        .replace("per: 1m", "per: 1d, algorithm: fixedWindow");
    let envoy = Setup::by(command, &format!("redis: {{timeout: 10s}}\n{policy}"), port)
        .redis(redis.url())
        .start();
    let assert_used = |rule, key: &str, tokens| {
        eventually(5, &format!("{rule}: {key}"), || {
            inspect(&envoy, &[&redis.url()], rule, &[key])["used"] == tokens
        })
    };

    let packages = stdout(Command::new(project("tests/setup.sh")).arg("llm-clients"));
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", packages.trim());
    python.env("NO_PROXY", "*").env_remove("ANTHROPIC_API_KEY").env_remove("ANTHROPIC_AUTH_TOKEN");
    stdout(python.arg(project("tests/e2e/providers.py")).args([&envoy.port.to_string(), "k"]));
    for stream in ["False", "True"] {
        ["chat", "responses"]
            .into_iter()
            .for_each(|api| assert_used("openai", &format!("bearer=k-{api}-{stream}"), 42));
        ["header.x-api-key=k-key", "bearer=k-token"]
            .into_iter()
            .for_each(|key| assert_used("anthropic", &format!("{key}-{stream}"), 5030));
    }
    post("/v1/messages", "{}").header("x-api-key", "plain").send(&envoy);
    assert_used("anthropic", "header.x-api-key=plain", 5030);
    for method in ["generateContent", "streamGenerateContent", "streamGenerateContent?alt=sse"] {
        post(&format!("/v1beta/models/any:{method}"), "{}")
            .header("x-goog-api-key", method)
            .send(&envoy);
        assert_used("gemini", &format!("header.x-goog-api-key={method}"), 42);
    }
    [false, true].into_iter().for_each(|stream| {
        drop(post("/api/chat", json!({"stream": stream}).to_string()).send(&envoy))
    });
    assert_used("ollama", "ip=127.0.0.1", 84);
}
