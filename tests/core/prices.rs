//! Which price a call of a language model pays, and for what.

use serde_json::{Value, json};
use weir_core::policy::{Policy, UsageIn};
use weir_core::request::{Claim, Judgement, Payment, RejectReason};
use weir_core::response::usage::{Scanner, Usage};
use weir_core::time::Span;

use crate::fixtures::{Facts, request, rule};
use crate::support::providers::events;
use crate::support::yaml;

const USUAL: &str = "{input: 10, cacheRead: 1, cacheWrite: 12.5, output: 50, webSearch: 0.01}";
const CHAT: &str = "/v1/chat/completions";

fn priced(prices: &str) -> Policy {
    rule(&format!("limit: 100, per: 1s, llm: {{prices: {prices}}}"))
}

fn post(policy: &Policy, path: &str, body: &str) -> Facts {
    request(path).with(":method", "POST").with_body(policy, yaml(body).to_string().as_bytes(), 7)
}

fn scanner(claim: &Claim) -> Scanner {
    let Some(UsageIn::Model(call)) = claim.response_cost.as_ref().map(|it| &it.usage_in) else {
        panic!()
    };
    Scanner::for_model(call)
}

/// A list stands for a stream. Money is in millionths.
fn charge(prices: &str, path: &str, body: &str, response: &str) -> Usage {
    let policy = priced(prices);
    let mut scanner = scanner(&post(&policy, path, body).claim(&policy));
    match yaml(response) {
        Value::Array(payloads) => scanner.feed(&events(&payloads)),
        whole => scanner.feed(whole.to_string().as_bytes()),
    }
    scanner.usage(true)
}

#[test]
fn each_server_s_spelling_of_usage_is_charged_once() {
    for (response, cost) in [
        (
            "{usage: {total_input_tokens: 50, total_output_tokens: 1000, total_thought_tokens: 4000, total_tokens: 5050}}",
            250_500,
        ),
        (
            "[{choices: [{delta: {content: a}}]}, {choices: [{usage: {prompt_tokens: 1300, completion_tokens: 700}}]}]",
            48_000,
        ),
        (
            "[{choices: [{delta: {content: a}}]}, {x_groq: {usage: {prompt_tokens: 1300, completion_tokens: 700}}}]",
            48_000,
        ),
        (
            "[{message: {usage: {input_tokens: 1000, output_tokens: 1}}}, {usage: {input_tokens: 0, output_tokens: 100}}]",
            15_000,
        ),
        (
            "{usage: {prompt_tokens: 10000, prompt_cache_hit_tokens: 9000, completion_tokens: 100}}",
            24_000,
        ),
        ("{usage: {prompt_tokens: 10000, cached_tokens: 9000, completion_tokens: 100}}", 24_000),
        (
            "{usage: {prompt_tokens: 10000, prompt_cache_hit_tokens: 9000, prompt_tokens_details: {cached_tokens: 9000}, completion_tokens: 100}}",
            24_000,
        ),
        (
            "{usage: {prompt_tokens: 10000, cache_read_input_tokens: 9000, prompt_tokens_details: {cached_tokens: 9000}, completion_tokens: 100, total_tokens: 10100}}",
            24_000,
        ),
        (
            "{usage: {input_tokens: 1000, cache_read_input_tokens: 9000, output_tokens: 100}}",
            24_000,
        ),
        (
            "{usage: {input_tokens: 1000, output_tokens: 100, server_tool_use: {web_search_requests: 5}}}",
            65_000,
        ),
        (
            "{output: [{action: {type: search}}, {action: {type: open_page}}], usage: {input_tokens: 1000, output_tokens: 100}}",
            25_000,
        ),
        (
            "{candidates: [{groundingMetadata: {webSearchQueries: [a, b]}}], usageMetadata: {promptTokenCount: 1000, candidatesTokenCount: 100}}",
            35_000,
        ),
        (
            "{usage: {input_tokens: 100, output_tokens: 10, iterations: [{input_tokens: 900, output_tokens: 90}, {input_tokens: 100, output_tokens: 10}]}}",
            15_000,
        ),
        (
            "{usage: {billed_units: {input_tokens: 1000, output_tokens: 100}, tokens: {input_tokens: 1200}}}",
            15_000,
        ),
    ] {
        assert_eq!(charge(USUAL, CHAT, "{}", response), Usage::Final(cost), "{response}");
    }
}

#[test]
fn audio_and_pictures_have_prices_of_their_own() {
    let prices = "{input: 2, audioInput: 30, output: 12, audioOutput: 60, imageOutput: 120}";
    for (response, cost) in [
        (
            "{usageMetadata: {promptTokenCount: 300, candidatesTokenCount: 2300, candidatesTokensDetails: [{modality: TEXT, tokenCount: 300}, {tokenCount: 2000, modality: IMAGE}]}}",
            244_200,
        ),
        (
            "{usage: {prompt_tokens: 300, prompt_tokens_details: {audio_tokens: 100}, completion_tokens: 50, completion_tokens_details: {audio_tokens: 40}}}",
            5_920,
        ),
        ("{data: [{b64_json: AAAA}], usage: {input_tokens: 10, output_tokens: 1000}}", 120_020),
    ] {
        assert_eq!(charge(prices, CHAT, "{}", response), Usage::Final(cost), "{response}");
    }
}

#[test]
fn a_long_prompt_and_a_tier_choose_the_price() {
    let by_length = "[{promptOver: 200000, input: 2.5, output: 15}, {input: 1.25, output: 10}]";
    for (usage, cost) in [
        ("input_tokens: 300000", 765_000),
        ("input_tokens: 200000", 260_000),
        ("input_tokens: 1, cache_read_input_tokens: 299999", 765_000),
    ] {
        let response = format!("{{usage: {{{usage}, output_tokens: 1000}}}}");
        assert_eq!(charge(by_length, CHAT, "{}", &response), Usage::Final(cost), "{usage}");
    }
    let by_tier = "[{tier: [priority, fast], input: 4, output: 0}, {tier: flex, input: 1, output: 0}, {input: 2, output: 0}]";
    for (asked, reported, cost) in [
        ("{}", "}, service_tier: priority", 400),
        ("{}", ", speed: fast}", 400),
        ("{service_tier: priority}", "}, service_tier: default", 200),
        ("{service_tier: priority}", "}", 400),
        ("{service_tier: flex}", "}", 200),
        ("{service_tier: flex}", "}, service_tier: flex", 100),
    ] {
        let response = format!("{{usage: {{prompt_tokens: 100{reported}}}");
        assert_eq!(
            charge(by_tier, CHAT, asked, &response),
            Usage::Final(cost),
            "{asked} {response}"
        );
    }
}

#[test]
fn of_the_models_in_the_path_and_the_body_the_dearer_counts() {
    let prices = "[{model: mini, input: 1, output: 0}, {model: {contains: big}, input: 5, output: 0}, {model: other, input: 9, output: 0}]";
    for (path, body, price) in [
        ("/openai/deployments/big/chat/completions", "{model: mini}", 5),
        ("/openai/deployments/mini/chat/completions", "{model: big}", 5),
        ("/model/arn:aws:bedrock:us-east-1:1:inference-profile/us.big-v1:0/converse", "{}", 5),
        ("/v1/chat/completions?model=mini", "{}", 9),
        (CHAT, "{model: unlisted}", 9),
    ] {
        assert_eq!(
            charge(prices, path, body, "{usage: {prompt_tokens: 1}}"),
            Usage::Final(price),
            "{path}"
        );
    }
}

#[test]
fn a_call_is_free_only_if_every_reading_of_its_path_is() {
    let policy = priced("[{model: own, input: 0, output: 0}, {input: 1, output: 1}]");
    let claim = |path, body| post(&policy, path, body).claim(&policy);
    for path in [
        "/v1/moderations",
        "/v1/files",
        "/openai/v1/vector_stores/",
        "/v1/threads/t/messages",
        "/v1/responses/r/cancel",
        "/v1/messages/count_tokens?beta=true",
        "/v1beta/models/any:countTokens",
        "/api/show",
    ] {
        let free = claim(path, "{input: text}");
        assert_eq!(
            (free.cost.0, free.payment, scanner(&free).usage(true)),
            (0, Payment::Free, Usage::Final(0)),
            "{path}"
        );
    }
    assert_eq!(claim(CHAT, "{model: own}").payment, Payment::Free);
    for path in [
        "/v1/threads/runs",
        "/v1/threads/t/runs",
        "/v1/chat/completions?/v1/files",
        "/v1/chat/completions;/v1/files",
        "/v1/chat/completions/../../files",
        "/v1/files/../chat/completions",
        "/v1/conversations/..%2Fchat%2Fcompletions",
        "/openai/deployments/threads/completions",
        "/v1beta/models/threads/any:generateContent",
        "/model/conversations/converse",
    ] {
        assert_eq!(claim(path, "{}").payment, Payment::Due, "{path}");
    }
    assert_eq!(
        charge(USUAL, "/v1/moderations", "{}", "{usage: {prompt_tokens: 3}}"),
        Usage::Final(30)
    );
}

#[test]
fn a_whole_reply_with_no_usage_pays_by_its_text_or_for_the_call() {
    let (body, each) = ("{input: twelve chars}", "{input: 1, output: 1, call: 0.04}");
    assert_eq!(
        charge(USUAL, "/v1/embeddings", body, "{data: [{embedding: [1]}]}"),
        Usage::Estimated(30)
    );
    assert_eq!(charge(USUAL, "/v1/images/generations", body, "{data: [{url: a}]}"), Usage::Unknown);
    assert_eq!(
        charge(each, "/v1/images/generations", body, "{data: [{url: a}]}"),
        Usage::Final(40_000)
    );
}

#[test]
fn a_batch_is_refused() {
    let policy = priced(USUAL);
    for path in [
        "/v1/batches",
        "/v1/messages/batches/",
        "/v1beta/models/any:batchGenerateContent",
        "/v1/%62atches",
    ] {
        let judgement = post(&policy, path, "{}").judged(&policy);
        assert!(matches!(judgement, Judgement::Rejects(RejectReason::Batch)), "{path}");
    }
}

#[test]
fn no_deposit_is_for_more_than_the_longest_answers() {
    let policy = priced("{input: 0, output: 25}");
    let deposit = |body| post(&policy, CHAT, body).claim(&policy).cost.0;
    assert_eq!(
        ["{max_tokens: 1000000000}", "{max_tokens: 1000000000, n: 2}"].map(deposit),
        [3_200_000, 6_400_000]
    );
}

#[test]
fn a_stream_that_is_left_pays_for_its_silence_within_the_request_s_maximum() {
    let policy = priced("{input: 0, output: 1}");
    for (body, seconds, tokens) in
        [("{}", 300, 30_150), ("{max_tokens: 999}", 300, 999), ("{}", 1, 150)]
    {
        let mut scanner = scanner(&post(&policy, CHAT, body).claim(&policy));
        scanner.note_silence(|| Span::seconds(seconds));
        scanner.feed(&events(&[json!({"choices": [{"delta": {"content": "word".repeat(150)}}]})]));
        assert_eq!(scanner.usage(false), Usage::Estimated(tokens), "{body} {seconds}");
    }
}

#[test]
fn a_signed_stream_that_reports_nothing_pays_at_least_its_deposit() {
    let policy = priced("{input: 0, output: 1}");
    let mut scanner =
        scanner(&post(&policy, CHAT, "{stream: true}").with("x-amz-date", "1").claim(&policy));
    scanner.feed(&events(&[json!({"choices": [{"delta": {"content": "word"}}]})]));
    assert_eq!(scanner.usage(true), Usage::AtLeast(1));
}
