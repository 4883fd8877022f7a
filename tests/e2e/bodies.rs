//! Requests whose bodies a rule reads.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::client::{Request, receive};
use crate::support::*;

const RULES: &str =
    "- {name: user, match: {path: /read}, key: body.user, limit: 1, per: 1h, burst: 1}
- {name: other, match: {path: /other}, algorithm: leakyBucket, limit: 2, per: 1s}";

fn padded(user: &str, bytes: usize) -> Vec<u8> {
    json!({"padding": "x".repeat(bytes), "user": user}).to_string().into()
}

fn chunked(path: &str, body: &[u8], envoy: &Envoy) -> Response {
    let mut connection = Request::new("POST", path)
        .header("transfer-encoding", "chunked")
        .header("expect", "100-continue")
        .begin(envoy);
    let mut interim = [0; 25];
    connection.read_exact(&mut interim).unwrap();
    assert!(interim.starts_with(b"HTTP/1.1 100"));
    for chunk in body.chunks(body.len() / 7 + 1).chain([[].as_slice()]) {
        // An early answer may close the connection.
        connection
            .write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
            .ok();
        pause(10);
    }
    receive(&mut connection).unwrap()
}

#[test]
fn a_body_reaches_the_upstream_unchanged_or_not_at_all() {
    let stack = Stack::start(&patient(RULES));
    let envoy = &stack.envoy;
    for (user, bytes) in [("small", 10), ("large", 4_000_000)] {
        let (body, in_chunks) = (padded(user, bytes), padded(&format!("{user} chunks"), bytes));
        assert!(post("/read", body.clone()).send(envoy).body == body);
        assert!(chunked("/read", &in_chunks, envoy).body == in_chunks);
        assert_eq!(
            [
                chunked("/read?again", &body, envoy).status,
                post("/read?again", in_chunks).send(envoy).status
            ],
            [429; 2]
        );
    }
    assert_eq!(stack.upstream.count("/read?again"), 0);

    // One that no rule reads is not buffered, even while it waits for its turn.
    let upload = padded("", 12_000_000);
    assert_eq!(get("/other").send(envoy).status, 200);
    assert!(post("/other", upload.clone()).send(envoy).body == upload);
}

#[test]
fn a_body_that_cannot_be_read_is_refused_unless_the_policy_or_a_shadow_says_otherwise() {
    let generous = patient(RULES).replace("burst: 1", "burst: 99");
    for (settings, rules, expected) in [
        ("refuse", generous.clone(), [413, 413, 415, 400, 400, 200]),
        ("missing", generous.clone(), [200; 6]),
        ("refuse", generous.replace("key:", "shadow: true, key:"), [200; 6]),
    ] {
        let stack =
            Stack::start(&format!("body: {{maxBytes: 1KiB, onUnreadable: {settings}}}\n{rules}"));
        let (envoy, large) = (&stack.envoy, padded("a", 2_000));
        let responses = [
            post("/read", large.clone()).send(envoy),
            chunked("/read", &large, envoy),
            post("/read", "{}").header("content-encoding", "br").send(envoy),
            post("/read", "{").send(envoy),
            post("/read", r#"{"user": 1, "user": 2}"#).send(envoy),
            get("/read").send(envoy),
        ];
        assert_eq!(statuses(&responses), expected, "{settings}");
        assert!(responses[1].status != 200 || responses[1].body == large);
    }
}

#[test]
fn without_its_reader_or_that_reader_s_flag_a_request_is_answered_and_the_log_says_why() {
    for (keeps_reader, cause) in
        [(false, "no body reader has read it"), (true, "allow_on_headers_stop_iteration")]
    {
        let stack = Stack::with(&patient(RULES), |setup| {
            setup.patch(move |bootstrap, _| {
                let filters = envoy::manager(bootstrap)["http_filters"].as_array_mut().unwrap();
                filters[0]["typed_config"]["config"]["allow_on_headers_stop_iteration"] =
                    json!(false);
                filters.drain(..usize::from(!keeps_reader));
            })
        });
        assert_eq!(post("/read", padded("a", 9)).repeat(2, &stack.envoy), [503; 2]);
        assert!(
            stack.envoy.log().iter().any(|line| line.contains(cause)),
            "{:?}",
            stack.envoy.log()
        );
        assert_eq!(post("/other", "{}").send(&stack.envoy).status, 200);
    }
}
