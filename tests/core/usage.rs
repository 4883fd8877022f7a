//! Usage figures in response bodies.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};
use weir::policy::{Policy, ResponseCost, UsageIn};
use weir::response::usage::Scanner;

use crate::fixtures::{policy, rule, seeded};
use crate::support::project;

fn scan(policy: &Policy, rule: usize, body: &[u8], chunk: usize) -> Option<i64> {
    let Some(ResponseCost { usage_in: UsageIn::Body(terms), .. }) =
        &policy.rules[rule].response_cost
    else {
        panic!()
    };
    let mut scanner = Scanner::new(terms);
    body.chunks(chunk).for_each(|chunk| scanner.feed(chunk));
    scanner.finish()
}

fn events(payloads: &[Value], line_end: &str) -> String {
    let lines =
        payloads.iter().map(|payload| format!("event: any\n: a comment\ndata: {payload}\n\n"));
    (lines.collect::<String>() + "data: [DONE]\n\n").replace('\n', line_end)
}

#[test]
fn the_example_policy_reads_openai_and_anthropic_streamed_or_not() {
    let policy =
        policy(&std::fs::read_to_string(project("envoy/policies/llm-tokens.yaml")).unwrap());
    let text = json!("a \"usage\": {\"total_tokens\": 1} \\");
    let total = json!({"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42, "details": {"total_tokens": 1}});
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 30, "output_tokens": 1}}});
    for line_end in ["\n", "\r\n", "\r"] {
        for (rule, body) in [
            (0, json!({"choices": [{"message": {"content": text}}], "usage": total}).to_string()),
            (
                0,
                events(
                    &[
                        json!({"choices": [{"delta": text}], "usage": null}),
                        json!({"choices": [], "usage": total}),
                    ],
                    line_end,
                ),
            ),
            (
                0,
                events(
                    &[
                        json!({"response": {"usage": null}}),
                        json!({"type": "response.completed", "response": {"usage": total}}),
                    ],
                    line_end,
                ),
            ),
            (
                1,
                format!(
                    "{:#}",
                    json!({"content": [{"text": text}], "usage": {"input_tokens": 30, "output_tokens": 12}})
                ),
            ),
            (
                1,
                events(
                    &[
                        start.clone(),
                        json!({"usage": {"output_tokens": 5}}),
                        json!({"usage": {"output_tokens": 12}}),
                    ],
                    line_end,
                ),
            ),
            (
                1,
                events(
                    &[start.clone(), json!({"usage": {"input_tokens": 30, "output_tokens": 12}})],
                    line_end,
                ),
            ),
        ] {
            for chunk in 1..=body.len() {
                assert_eq!(scan(&policy, rule, body.as_bytes(), chunk), Some(42), "{body}");
            }
        }
    }
}

#[test]
fn only_a_whole_body_with_a_whole_number_counts() {
    let policy = rule("limit: 1, per: 1s, responseCost: {body: [/n, /list/1/a~1b], default: 9}");
    let deep = format!("{{\"n\": 1, \"x\": {}", "[".repeat(1_000_000));
    for (body, usage) in [
        (r#"{"\u006e": 3.0, "list": [{"a/b": 100}, {"a/b": 4}]}"#, Some(7)),
        ("\u{feff}{\"n\": 1}\n{\"n\": 2}\n", Some(2)),
        ("data: {\"n\":\ndata: 5}\n\n", Some(5)),
        (r#"{"n": 1e99}"#, Some(1_000_000_000_000)),
        (r#"{"n": -1}"#, None),
        (r#"{"n": "5"}"#, None),
        (r#"{"n": 1.5}"#, None),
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
