//! Reads `llm`.

use rust_decimal::Decimal;

use super::condition;
use crate::decimal;
use crate::policy::fields::{LLM, PRICE};
use crate::policy::node::{Fields, Node, quoted};
use crate::policy::{Attribute, Kind, Llm, MAX_PRICES, ModelPrice, Price};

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
    let mut other_price = Price::default();
    for (kind, ..) in Kind::ALL {
        let highest = prices.iter().map(|it| it.price[kind]).max();
        other_price[kind] = highest.unwrap_or(u8::from(kind.is_token()).into());
    }
    Some(Llm {
        other_price,
        prices,
        max_output: fields
            .optional("maxOutput", |it| it.integer(0..=100_000_000))
            .unwrap_or(DEFAULT_MAX_OUTPUT),
        asks_for_usage: fields.optional("askForUsage", Node::flag).unwrap_or(true),
    })
}

fn model_price(node: &Node) -> Option<ModelPrice> {
    let (fields, mut prices) = (node.fields(PRICE)?, Price::default());
    for (kind, name, default) in Kind::ALL {
        prices[kind] = match default {
            Some(other) => fields.optional(name, price).unwrap_or(prices[other]),
            None if kind.is_token() => fields.required(name, price).unwrap_or_default(),
            None => fields.optional(name, price).unwrap_or_default() * Decimal::from(1_000_000),
        };
    }
    let model = fields.optional("model", |tests| {
        let in_body = condition::read_for(Attribute::Body(vec!["model".to_owned()]), tests)?;
        let in_path =
            condition::quietly(tests, |it| condition::read_for(Attribute::PathModel, it))?;
        Some([in_body, in_path])
    });
    Some(ModelPrice {
        model,
        tier: fields.optional("tier", |tests| condition::read_for(Attribute::Tier, tests)),
        prompt_over: fields.optional("promptOver", |tokens| tokens.integer(0..=1_000_000_000)),
        price: prices,
    })
}

fn price(node: &Node) -> Option<Decimal> {
    let text = node.text()?;
    decimal::parse(text.as_bytes()).filter(|price| *price <= 1_000_000.into()).or_else(|| {
        node.fault(format!("must be a price, such as 3 or 0.25, not {}", quoted(&text)))
    })
}
