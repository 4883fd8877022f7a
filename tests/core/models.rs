//! What calls of language models cost.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use weir_core::policy::{Policy, UsageIn};
use weir_core::request::Claim;
use weir_core::response::usage::{Scanner, Usage};

use crate::fixtures::{request, rule, seeded};
use crate::support::providers::{CALLS, PRICES, events, frames, reply};

fn claim(policy: &Policy, path: &str, body: &Value) -> Claim {
    request(path)
        .with(":method", "POST")
        .with_body(policy, body.to_string().as_bytes(), 5)
        .claim(policy)
}

/// The prompt has 10 tokens.
fn scanner(llm: &str, path: &str) -> impl Fn(&[u8], usize, bool) -> Usage + use<> {
    let policy = rule(&format!("limit: 1, per: 1s, llm: {llm}"));
    let cost = claim(&policy, path, &json!({"input": "word".repeat(10)})).response_cost.unwrap();
    move |body, chunk, reached_end| {
        let UsageIn::Model(call) = &cost.usage_in else { panic!() };
        let mut scanner = Scanner::for_model(call);
        body.chunks(chunk).for_each(|chunk| scanner.feed(chunk));
        scanner.usage(reached_end)
    }
}

#[test]
fn each_token_is_charged_once_wherever_the_body_is_cut() {
    for ((path, cost), streams) in CALLS.into_iter().flat_map(|call| [(call, false), (call, true)])
    {
        let (scan, body) = (scanner(PRICES, path), reply(path, streams));
        (1..=body.len()).for_each(|chunk| {
            assert_eq!(scan(&body, chunk, true), Usage::Final(cost), "{path} {streams}")
        });
    }
}

#[test]
fn what_has_no_figure_is_estimated_and_a_bad_figure_gains_nothing() {
    let (scan, text) = (scanner("{}", "/"), "eight by");
    let start = json!({"type": "message_start", "message": {"role": "assistant", "usage": {"input_tokens": 70, "output_tokens": 1}}});
    let (delta, plain) =
        (json!({"delta": {"text": text}}), |it: Value| it.to_string().into_bytes());
    for (body, usage) in [
        (
            events(&vec![json!({"choices": [{"delta": {"content": "a"}}]}); 20]),
            Usage::Estimated(30),
        ),
        (events(&[start.clone(), delta.clone(), delta.clone()]), Usage::Estimated(75)),
        (
            events(&[start, delta.clone(), json!({"type": "error", "error": {}})]),
            Usage::Estimated(73),
        ),
        (frames(&[("a", delta), ("b", json!({"message": "throttled"}))]), Usage::Estimated(12)),
        (
            events(&[
                json!({"choices": [{"delta": {"content": text}}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}),
            ]),
            Usage::Estimated(12),
        ),
        (plain(json!({"response": text, "done": true, "eval_count": 5})), Usage::Estimated(15)),
        (
            plain(
                json!({"usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 90}}),
            ),
            Usage::Final(90),
        ),
        (plain(json!({"usage": {"total_tokens": 7}})), Usage::Final(7)),
        (plain(json!({"status": "queued", "usage": null})), Usage::Queued),
        (
            events(&[
                json!({"type": "response.created", "response": {"status": "queued", "background": true}}),
            ]),
            Usage::Queued,
        ),
        (
            plain(json!({"usage": {"prompt_tokens": -9, "completion_tokens": 2}})),
            Usage::AtLeast(12),
        ),
        (
            plain(json!({"usage": {"prompt_tokens": 9, "completion_tokens": 1e300}})),
            Usage::AtLeast(9),
        ),
        (
            plain(json!({"usage": {"prompt_tokens": "9", "completion_tokens": 2.5}})),
            Usage::AtLeast(10),
        ),
        (
            plain(
                json!({"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 50}}}),
            ),
            Usage::Final(50),
        ),
        (plain(json!({"id": "file-1"})), Usage::Unknown),
        (Vec::new(), Usage::Unknown),
    ] {
        assert_eq!(scan(&body, 3, true), usage, "{}", String::from_utf8_lossy(&body));
    }
}

#[test]
fn the_deposit_is_the_prompt_s_text_and_the_output_that_is_allowed() {
    let prices = "[{model: {contains: small}, input: 1, output: 10}, {model: big, input: 2, output: 100}, {model: wide, input: 3, output: 1}]";
    let policy = rule(&format!("limit: 1, per: 1s, llm: {{maxOutput: 50, prices: {prices}}}"));
    let picture = json!({"type": "image", "source": {"data": "A".repeat(100_000)}});
    for (path, body, deposit) in [
        (
            "/",
            json!({"model": "small", "system": "four", "messages": [{"role": "user", "content": [picture, {"text": "x".repeat(80_000)}]}]}),
            20_501,
        ),
        ("/", json!({"model": "small", "max_tokens": 7, "max_completion_tokens": 9, "n": 2}), 180),
        (
            "/",
            json!({"model": "small", "options": {"num_predict": -1}, "images": ["AAAA", "AAAA"]}),
            500,
        ),
        ("/", json!({"model": "unlisted", "input": "four", "max_output_tokens": 1}), 103),
        ("/", json!({"model": "big", "max_tokens": 1e30, "n": 1e30}), 1_000_000_000_000),
        (
            "/v1/models/small:generateContent",
            json!({"generationConfig": {"maxOutputTokens": 3}}),
            30,
        ),
        ("/model/arn%3A%2Fsmall/converse", json!({"inferenceConfig": {"maxTokens": 3}}), 30),
        ("/model/small/../big/converse", json!({"model": "small"}), 5_000),
    ] {
        assert_eq!(claim(&policy, path, &body).cost.0, deposit, "{path} {:.80}", body.to_string());
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_body_gives_one_figure_wherever_it_is_cut(
        (path, _) in prop::sample::select(CALLS.as_slice()),
        (streams, reached_end) in any::<(bool, bool)>(),
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        kept: Option<prop::sample::Index>,
        chunk in 1..60_usize,
    ) {
        let (scan, mut body) = (scanner(PRICES, path), reply(path, streams));
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
        body.truncate(kept.map_or(body.len(), |kept| kept.index(body.len())));
        let usage = scan(&body, chunk, reached_end);
        prop_assert_eq!(usage, scan(&body, usize::MAX, reached_end));
        prop_assert!(!matches!(usage, Usage::Final(..0) | Usage::Estimated(..0) | Usage::AtLeast(..0)));
    }
}
