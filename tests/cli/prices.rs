//! `weir import prices`. `make test-clients` imports the real list.

use serde_json::{Value, json};

use crate::support::process::{error_of, stdout};
use crate::support::yaml;
use crate::{file, weir};

fn import(list: &Value, pattern: &str, run: fn(&mut std::process::Command) -> String) -> String {
    run(weir("import prices --model").arg(pattern).arg(file(format!("\u{feff}{list}")).path()))
}

#[test]
fn every_kind_tier_and_length_is_imported_and_the_rest_is_listed() {
    let list = json!({
        "sample_spec": {"input_cost_per_token": "what a token costs"},
        "acme/big": {
            "litellm_provider": "acme", "input_cost_per_token": 1.25e-6, "output_cost_per_token": 1e-5,
            "input_cost_per_token_above_200k_tokens": 2.5e-6, "input_cost_per_token_priority": 2e-6,
            "cache_creation_input_token_cost_above_1hr": 6e-6, "output_cost_per_second": 0.1,
            "search_context_cost_per_query": {"low": 0.01, "high": 0.03},
        },
        "quick": {"input_cost_per_token": 1.0000000000000001e-7, "provider_specific_entry": {"fast": 2, "us": 1.1}},
        "ranged": {"tiered_pricing": [{"range": [0, 32000], "output_cost_per_token": 1e-6}, {"range": [32000.0, 1e6], "output_cost_per_token": 3e-6}]},
        "film": {"output_cost_per_second": 0.5},
    });
    let prices = |pattern| yaml(&import(&list, pattern, stdout))["prices"].take();
    let rest = "cacheWrite1h: 6, output: 10, webSearch: 0.03";
    let big = [
        "tier: priority, promptOver: 200000, input: 2.5",
        "tier: priority, input: 2",
        "promptOver: 200000, input: 2.5",
        "input: 1.25",
    ];
    assert_eq!(
        prices("big"),
        Value::from_iter(big.map(|it| yaml(&format!("{{model: [acme/big, big], {it}, {rest}}}"))))
    );
    assert_eq!(
        prices("quick"),
        yaml(
            "[{model: quick, tier: fast, input: 0.2, output: 0}, {model: quick, input: 0.1, output: 0}]"
        )
    );
    assert_eq!(
        prices("ranged"),
        yaml(
            "[{model: ranged, promptOver: 32000, input: 0, output: 3}, {model: ranged, input: 0, output: 1}]"
        )
    );

    let all = import(&list, ".", stdout);
    for line in [
        "output_cost_per_second, of acme/big, film",
        "provider_specific_entry.us, of quick",
        "Any price at all, of film",
    ] {
        assert!(all.contains(line), "{all}");
    }
    let policy =
        json!({"domain": "a", "rules": {"name": "a", "limit": 1, "per": "1s", "llm": yaml(&all)}});
    stdout(weir("check --strict").arg(file(policy.to_string()).path()));
}

#[test]
fn a_list_that_cannot_be_read_gets_the_model_and_the_field_named() {
    let many = Value::from_iter(
        (1..=1001).map(|it| (it.to_string(), json!({"input_cost_per_request": it}))),
    );
    for (list, expected) in [
        (
            json!({"a": {"input_cost_per_token": -1}}),
            "model `a`: `input_cost_per_token` must be a number",
        ),
        (
            json!({"a": {"output_cost_per_token_flex": "free"}}),
            "model `a`: `output_cost_per_token_flex` must",
        ),
        (json!({"a": {"input_cost_per_token": 3}}), "model `a`: `input_cost_per_token` is higher"),
        (json!({"a": 1}), "model `a`: must be a map"),
        (json!([]), "is not LiteLLM's price list"),
        (json!({}), "no model's name matches"),
        (many, "narrow --model"),
    ] {
        let text = import(&list, ".", error_of);
        assert!(text.contains(expected), "{text}");
    }
}
