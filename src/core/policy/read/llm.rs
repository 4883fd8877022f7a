//! Reads `llm`.

use rust_decimal::Decimal;

use super::condition;
use crate::decimal;
use crate::policy::fields::{LLM, PRICE};
use crate::policy::node::{Fields, Node, quoted};
use crate::policy::{Attribute, Llm, ModelPrice, Price};

const MAX_PRICES: usize = 1_000;
const DEFAULT_MAX_OUTPUT: i64 = 4_096;
/// These fields say what a request costs, as `llm` does.
const RIVALS: [&str; 3] = ["cost", "countStatuses", "responseCost"];

pub(super) fn read(node: &Node, rule: &Fields) -> Option<Llm> {
    let overrides = rule.0.child("overrides").list().into_iter().map(Fields);
    for fields in overrides.chain([Fields(rule.0.clone())]) {
        let rivals = RIVALS.into_iter().filter_map(|name| fields.get(name));
        rivals.for_each(|rival| rival.reject("cannot be used with `llm`, which takes its place"));
    }
    let fields = node.fields(LLM)?;
    let prices = fields.optional("prices", |list| match list.list().len() {
        ..=MAX_PRICES => list.each(model_price),
        _ => list.fault(format!("may have at most {MAX_PRICES} entries")),
    });
    let prices = prices.unwrap_or_default();
    let highest =
        |kind: usize| prices.iter().filter_map(|it| it.price.each().get(kind).copied()).max();
    Some(Llm {
        other_price: Price::from_each(
            [0, 1, 2, 3, 4].map(|it| highest(it).unwrap_or(Decimal::ONE)),
        ),
        prices,
        max_output: fields
            .optional("maxOutput", |it| it.integer(0..=100_000_000))
            .unwrap_or(DEFAULT_MAX_OUTPUT),
    })
}

fn model_price(node: &Node) -> Option<ModelPrice> {
    let fields = node.fields(PRICE)?;
    let (input, output) = (fields.required("input", price), fields.required("output", price));
    let cached = |name| fields.optional(name, price).or(input);
    let price = Price {
        cache_read: cached("cacheRead")?,
        cache_write: cached("cacheWrite")?,
        cache_write_1h: cached("cacheWrite1h")?,
        input: input?,
        output: output?,
    };
    let model = fields.optional("model", |tests| {
        let in_body = condition::read_for(Attribute::Body(vec!["model".to_owned()]), tests)?;
        let in_path =
            condition::quietly(tests, |it| condition::read_for(Attribute::PathModel, it))?;
        Some([in_body, in_path])
    });
    Some(ModelPrice { model, price })
}

fn price(node: &Node) -> Option<Decimal> {
    let text = node.text()?;
    decimal::parse(text.as_bytes()).filter(|price| *price <= 1_000_000.into()).or_else(|| {
        node.fault(format!(
            "must be the price of a million tokens, such as 3 or 0.25, not {}",
            quoted(&text)
        ))
    })
}
