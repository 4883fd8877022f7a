//! Stands in for the APIs of language models.
//!
//! Every call uses 11 tokens of input and 400 of output. Where its API can say so, it also reads 22 from the
//! cache, writes 33 to it, and writes 4 more for an hour.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{http, yaml};

/// With these, the digits of a cost show how many tokens of each kind were charged.
pub const PRICES: &str =
    "{prices: {input: 1, cacheRead: 100, cacheWrite: 10000, cacheWrite1h: 1000000, output: 0.01}}";

/// Each call's path, and what it costs at [`PRICES`] in millionths.
pub const CALLS: [(&str, i64); 10] = [
    ("/v1/chat/completions", 332_215),
    ("/v1/responses", 332_215),
    ("/v1/embeddings", 11),
    ("/v1/messages", 4_332_215),
    ("/v1/messages/count_tokens", 0),
    ("/v1beta/models/any:generateContent", 2_215),
    ("/v1beta/models/any:streamGenerateContent", 2_215),
    ("/v1beta/models/any:streamGenerateContent?alt=sse", 2_215),
    ("/model/any/converse", 4_332_215),
    ("/api/chat", 15),
];

pub fn events(payloads: &[Value]) -> Vec<u8> {
    let name = |payload: &Value| {
        payload["type"].as_str().map_or(String::new(), |kind| format!("event: {kind}\n"))
    };
    payloads
        .iter()
        .flat_map(|payload| format!("{}data: {payload}\n\n", name(payload)).into_bytes())
        .collect()
}

/// AWS's event stream.
pub fn frames(payloads: &[(&str, Value)]) -> Vec<u8> {
    let with_checksum = |bytes: Vec<u8>| {
        let mut sum = flate2::Crc::new();
        sum.update(&bytes);
        [bytes, sum.sum().to_be_bytes().into()].concat()
    };
    let frame = |(kind, payload): &(&str, Value)| {
        let header = |(name, value): (&str, &str)| {
            [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
                .concat()
        };
        let (headers, payload) = (
            [(":event-type", *kind), (":message-type", "event")].map(header).concat(),
            payload.to_string(),
        );
        let lengths =
            [16 + headers.len() + payload.len(), headers.len()].map(|it| (it as u32).to_be_bytes());
        with_checksum([with_checksum(lengths.concat()), headers, payload.into()].concat())
    };
    payloads.iter().flat_map(frame).collect()
}

/// OpenAI's reports its usage only if it is asked to.
pub fn chat_stream(usage: Option<Value>) -> Vec<u8> {
    let texts = ["Its \"prompt_tokens\"", "are here"]
        .map(|text| json!({"choices": [{"delta": {"content": text}}], "usage": null}));
    let chunks: Vec<Value> =
        texts.into_iter().chain(usage.map(|it| json!({"choices": [], "usage": it}))).collect();
    [events(&chunks), b"data: [DONE]\n\n".into()].concat()
}

pub fn reply(path: &str, streams: bool) -> Vec<u8> {
    let text = "A \"usage\": {\"total_tokens\": 1} \\";
    let cached = json!({"cached_tokens": 22, "cache_write_tokens": 33});
    let chat = json!({"prompt_tokens": 66, "completion_tokens": 400, "total_tokens": 466, "prompt_tokens_details": cached});
    let response = json!({"object": "response", "status": "completed", "output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}],
        "usage": {"input_tokens": 66, "input_tokens_details": cached, "output_tokens": 400, "output_tokens_details": {"reasoning_tokens": 9}, "total_tokens": 466}});
    let message = |output, content| {
        json!({"type": "message", "role": "assistant", "content": content, "usage": {
        "input_tokens": 11, "cache_read_input_tokens": 22, "cache_creation_input_tokens": 37, "output_tokens": output,
        "cache_creation": {"ephemeral_5m_input_tokens": 33, "ephemeral_1h_input_tokens": 4}}})
    };
    let content = json!({"parts": [{"text": text}], "role": "model"});
    let gemini = [
        json!({"candidates": [{"content": content}], "usageMetadata": {"promptTokenCount": 31, "totalTokenCount": 31}}),
        json!({"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 31, "cachedContentTokenCount": 22,
            "toolUsePromptTokenCount": 2, "candidatesTokenCount": 100, "thoughtsTokenCount": 300, "totalTokenCount": 433}}),
    ];
    let bedrock = json!({"inputTokens": 11, "outputTokens": 400, "totalTokens": 470, "cacheReadInputTokens": 22, "cacheWriteInputTokens": 37,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 4}, {"ttl": "5m", "inputTokens": 33}]});
    let ollama = json!({"message": {"content": text}, "done": true, "prompt_eval_count": 11, "eval_count": 400});
    let document = match (path, streams) {
        ("/v1/chat/completions", false) => {
            json!({"choices": [{"message": {"content": text}}], "usage": chat})
        }
        ("/v1/chat/completions", true) => return chat_stream(Some(chat)),
        ("/v1/responses", false) => response,
        ("/v1/responses", true) => {
            return events(&[
                json!({"type": "response.created", "response": {"status": "in_progress", "usage": null}}),
                json!({"type": "response.output_text.delta", "delta": text}),
                json!({"type": "response.completed", "response": response}),
            ]);
        }
        ("/v1/embeddings", _) => {
            json!({"data": [{"embedding": [0.5, -1e-3]}], "usage": {"prompt_tokens": 11, "total_tokens": 11}})
        }
        ("/v1/messages", false) => message(400, json!([{"type": "text", "text": text}])),
        ("/v1/messages", true) => {
            return events(&[
                json!({"type": "message_start", "message": message(1, json!([]))}),
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
                json!({"type": "message_delta", "delta": {}, "usage": {"input_tokens": null, "output_tokens": 400}}),
                json!({"type": "message_stop"}),
            ]);
        }
        ("/v1/messages/count_tokens", _) => json!({"input_tokens": 11}),
        ("/model/any/converse", false) => {
            json!({"output": {"message": {"content": [{"text": text}]}}, "usage": bedrock})
        }
        ("/model/any/converse", true) => {
            return frames(&[
                ("messageStart", json!({"role": "assistant"})),
                ("contentBlockDelta", json!({"contentBlockIndex": 0, "delta": {"text": text}})),
                ("metadata", json!({"usage": bedrock, "metrics": {"latencyMs": 7}})),
            ]);
        }
        ("/api/chat", false) => ollama,
        ("/api/chat", true) => {
            return format!("{}\n{ollama}\n", json!({"message": {"content": text}, "done": false}))
                .into();
        }
        _ if path.ends_with("alt=sse") => return events(&gemini),
        _ if path.ends_with("streamGenerateContent") => json!(gemini),
        _ => gemini[1].clone(),
    };
    format!("{document:#}").into()
}

/// It compresses what it does not stream, and ends a stream only well after its last event.
pub async fn serve(mut connection: tokio::net::TcpStream) -> Option<()> {
    let mut buffer = Vec::new();
    loop {
        let request = http::read(&mut connection, &mut buffer).await?;
        let asked = yaml(&request.text());
        let streams = asked["stream"] == true || request.path.ends_with("alt=sse");
        let hides_usage = request.path == "/v1/chat/completions"
            && asked["stream_options"]["include_usage"] != true;
        let mut body =
            if streams && hides_usage { chat_stream(None) } else { reply(&request.path, streams) };
        let mut head = format!(
            "content-type: {}",
            if streams { "text/event-stream" } else { "application/json" }
        );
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
        tokio::time::sleep(std::time::Duration::from_millis(if streams { 100 } else { 0 })).await;
        connection.write_all(b"0\r\n\r\n").await.ok()?;
    }
}
