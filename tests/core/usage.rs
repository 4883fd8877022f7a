//! Usage figures in response bodies.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};
use weir_core::policy::{Policy, ResponseCost, UsageIn};
use weir_core::response::usage::{Decoder, Scanner, Usage, readable_codings};

use crate::fixtures::{rule, seeded};

fn scanner(policy: &Policy, rule: usize) -> Scanner {
    let Some(ResponseCost { usage_in: UsageIn::Body(terms), .. }) =
        policy.rules[rule].plan.response_cost.as_deref()
    else {
        panic!()
    };
    Scanner::new(terms)
}

fn scan(policy: &Policy, rule: usize, body: &[u8], chunk: usize) -> Option<i64> {
    let mut scanner = scanner(policy, rule);
    body.chunks(chunk).for_each(|chunk| scanner.feed(chunk));
    if let Usage::Final(total) = scanner.usage(true) { Some(total) } else { None }
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, body).unwrap();
    encoder.finish().unwrap()
}

fn inflate(body: &[u8], chunk: usize) -> Usage {
    let mut decoder = Decoder::new(SUM.with(|policy| scanner(policy, 0)), b"GZip");
    body.chunks(chunk).for_each(|chunk| decoder.feed(chunk));
    decoder.usage(true)
}

fn events(payloads: &[Value], line_end: &str) -> String {
    let lines =
        payloads.iter().map(|payload| format!("event: any\n: a comment\ndata: {payload}\n\n"));
    (lines.collect::<String>() + "data: [DONE]\n\n").replace('\n', line_end)
}

#[test]
fn only_a_whole_body_with_a_number_counts() {
    let policy = rule("limit: 1, per: 1s, responseCost: {body: [/n, /list/1/a~1b], default: 9}");
    let deep = format!("{{\"n\": 1, \"x\": {}", "[".repeat(1_000_000));
    for (body, usage) in [
        (r#"{"\u006e": 3.0, "list": [{"a/b": 100}, {"a/b": 4}]}"#, Some(7)),
        ("\u{feff}{\"n\": 1}\n{\"n\": 2}\n", Some(2)),
        ("data: {\"n\":\ndata: 5}\n\n", Some(5)),
        ("event: {\rdata: {\"n\": 6}\r\r: a comment\r", Some(6)),
        (r#"{"n": 1e99}"#, Some(1_000_000_000_000)),
        (r#"{"n": -1}"#, None),
        (r#"{"n": "5"}"#, None),
        (r#"{"n": 1.5}"#, Some(2)),
        (r#"{"n": 12"#, None),
        (r#"{"n": 1,}"#, None),
        (r#"{"n": 1} trailing"#, None),
        ("data: {\"n\": 1}\n\ndata: {\"n\": 2", None),
        ("data: {\"n\": 1\n\ndata: }\n\n", None),
        ("<html>", None),
        ("", None),
        (&deep, None),
    ] {
        assert_eq!(scan(&policy, 0, body.as_bytes(), 7), usage, "{body:.60}");
    }
}

#[test]
fn a_stream_that_stops_is_whole_only_after_its_last_event() {
    for (rest, usage) in [
        ("data: [DONE]", Usage::Final(5)),
        ("data: {\"type\": \"message_stop\"}", Usage::Final(5)),
        ("data: {\"type\": \"response.completed\", \"a\": 6}\n", Usage::Final(6)),
        ("data: {\"candidates\": [{\"finishReason\": \"STOP\"}]}", Usage::Final(5)),
        ("data: {\"done\": true, \"a\": 6", Usage::AtLeast(5)),
        ("data: {\"text\": \"[DONE]\", \"x\": {\"done\": true}}\n\n", Usage::AtLeast(5)),
    ] {
        let mut scanner = SUM.with(|policy| scanner(policy, 0));
        scanner.feed(format!("data: {{\"a\": 5}}\n\n{rest}").as_bytes());
        assert_eq!(scanner.usage(false), usage, "{rest}");
    }
}

#[test]
fn prices_are_exact_and_an_array_s_elements_are_events() {
    let policy = rule(
        "limit: 1, per: 1s, responseCost: {body: [{pointer: /a, times: 0.1}, {firstOf: [/0/b, /c], times: 3}], default: 9}",
    );
    for (body, usage) in [
        (r#"{"a": 30}"#, 3),
        (r#"{"a": 31}"#, 4),
        (r#"{"a": 7, "c": 0.1}"#, 1),
        (r#"[{"a": 10, "b": 1}, {"a": 20, "b": 5}]"#, 5),
    ] {
        assert_eq!(scan(&policy, 0, body.as_bytes(), 3), Some(usage), "{body}");
    }
}

#[test]
fn a_body_that_expands_a_thousandfold_is_read_only_so_far() {
    let padded = |megabytes: usize| {
        gzip(
            &[b"{\"a\": 1, \"x\": \"".as_slice(), &vec![b'x'; megabytes << 20], b"\", \"a\": 2}"]
                .concat(),
        )
    };
    assert_eq!(
        [1, 4].map(|megabytes| inflate(&padded(megabytes), 4096)),
        [Usage::Final(2), Usage::AtLeast(1)]
    );
}

#[test]
fn only_codings_that_cannot_be_read_are_dropped() {
    for (offer, kept) in [
        ("gzip, Deflate;q=0.5, br;q=0", None),
        ("br, gzip;q=0.8, zstd", Some("gzip;q=0.8")),
        ("*", Some("identity")),
    ] {
        assert_eq!(
            readable_codings([offer.as_bytes()].into_iter()),
            kept.map(|it| it.as_bytes().to_vec())
        );
    }
}

fn documents() -> impl Strategy<Value = Value> {
    let scalars = prop_oneof![
        (0..1000).prop_map(Value::from),
        ".{0,8}".prop_map(Value::from),
        Just(Value::Null),
        Just(json!(-0.5))
    ];
    let object = |inner| btree_map("[ab]|.{0,2}", inner, 0..4).prop_map(|map| json!(map));
    object(
        scalars
            .prop_recursive(3, 20, 4, move |inner| {
                prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)].boxed()
            })
            .boxed(),
    )
}

thread_local! {
    static SUM: Policy = rule("limit: 1, per: 1s, responseCost: {body: [/a, /a/b, /b/1], default: 9}");
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_scanner_agrees_with_a_parser(documents in vec(documents(), 1..4), as_events: bool, chunk in 1..40_usize) {
        let last = |pointer: &&str| documents.iter().rev().find_map(|document| document.pointer(pointer)?.as_i64());
        let expected = ["/a", "/a/b", "/b/1"].iter().filter_map(last).reduce(|sum, term| sum + term);
        let body = if as_events { events(&documents, "\r\n") } else { documents.iter().map(|it| format!("{it:#}")).collect() };
        prop_assert_eq!(SUM.with(|policy| scan(policy, 0, body.as_bytes(), chunk)), expected);
    }

    #[test]
    fn a_compressed_body_says_the_same_and_a_damaged_one_does_no_harm(document in documents(), place: prop::sample::Index, byte: u8, chunk in 1..40_usize) {
        let (text, mut body) = (document.to_string(), gzip(document.to_string().as_bytes()));
        let plain = SUM.with(|policy| scan(policy, 0, text.as_bytes(), chunk));
        prop_assert_eq!(inflate(&body, chunk), plain.map_or(Usage::Unknown, Usage::Final));
        *place.get_mut(&mut body) = byte;
        prop_assert!(!matches!(inflate(&body, chunk), Usage::Final(..0) | Usage::AtLeast(..0)));
    }

    #[test]
    fn a_damaged_body_gives_one_answer_wherever_it_is_cut(
        document in documents(),
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        as_events: bool,
        chunk in 1..40_usize,
    ) {
        let mut body = if as_events { events(&[document], "\n") } else { document.to_string() }.into_bytes();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
        SUM.with(|policy| assert_eq!(scan(policy, 0, &body, chunk), scan(policy, 0, &body, usize::MAX)));
    }
}
