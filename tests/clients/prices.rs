//! LiteLLM's real price list, imported and charged by.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::process::stdout;
use crate::support::*;

const MODELS: usize = 20;
const FRESH: f64 = 1_000.0;
const OUTPUT: f64 = 500.0;

#[test]
fn the_real_list_imports_and_a_call_costs_what_the_list_says() {
    let folder = stdout(Command::new(project("tests/setup.sh")).arg("price-list"));
    let path = Path::new(folder.trim()).join("litellm/model_prices_and_context_window_backup.json");
    let list: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let import = |pattern: &str| {
        let mut command = weir();
        command.args(["import", "prices", "--model", pattern]).arg(&path);
        command
    };
    // Every model can be read. They are only too many for one rule.
    assert!(process::error_of(&mut import(".")).contains("narrow --model"));

    let families = ["gpt-5", "claude-", "gemini/gemini-", "deepseek/", "xai/"];
    let llm = yaml(&stdout(&mut import(&format!("^({})", families.join("|")))));
    let stack =
        Stack::start(&patient(&format!("- {{name: budget, limit: 1000000, per: 1d, llm: {llm}}}")));
    let models = families.iter().flat_map(|family| {
        let all =
            list.as_object().unwrap().iter().filter(move |(name, _)| name.starts_with(family));
        all.filter(|(_, it)| it["cache_read_input_token_cost"].is_f64() && it["mode"] == "chat")
            .take(MODELS / 5)
    });
    let (mut total, mut calls) = (0, 0);
    for (name, fields) in models {
        let past = [
            "_above_200k_tokens",
            "_above_272k_tokens",
            "_above_128k_tokens",
            "_above_100k_tokens",
        ];
        let long =
            past.into_iter().find(|it| fields.get(format!("input_cost_per_token{it}")).is_some());
        let priority = fields.get("input_cost_per_token_priority").map(|_| "_priority");
        for (cached, tier, ending) in
            [(2_000, "default", None), (300_000, "default", long), (2_000, "priority", priority)]
        {
            let price = |field: &str| {
                let particular = fields.get(format!("{field}{}", ending.unwrap_or_default()));
                particular.unwrap_or(&fields[field]).as_f64().unwrap()
            };
            let cost = FRESH * price("input_cost_per_token")
                + f64::from(cached) * price("cache_read_input_token_cost")
                + OUTPUT * price("output_cost_per_token");
            // Weir rounds up to a millionth. The small term only covers this test's floats.
            total += (cost * 1e6 - 1e-6).ceil() as u64;
            let usage = json!({"prompt_tokens": FRESH + f64::from(cached), "prompt_tokens_details": {"cached_tokens": cached}, "completion_tokens": OUTPUT});
            // The upstream echoes it.
            let call = json!({"model": name, "service_tier": tier, "usage": usage});
            assert_eq!(
                post("/v1/chat/completions", call.to_string()).send(&stack.envoy).status,
                200
            );
            eventually(5, &format!("{call} costs {cost}"), || {
                stack.envoy.metric("rule_budget_units") == total
            });
            calls += 1;
        }
    }
    assert_eq!((calls, stack.envoy.metric("rule_budget_model_unpriced")), (3 * MODELS, 0));
    post("/v1/chat/completions", r#"{"model": "unlisted", "usage": {"prompt_tokens": 1}}"#)
        .send(&stack.envoy);
    eventually(5, "it is counted", || stack.envoy.metric("rule_budget_model_unpriced") == 1);
}
