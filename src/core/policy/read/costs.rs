//! Reads amounts, statuses and `responseCost`.

use std::ops::RangeInclusive;
use std::rc::Rc;

use rust_decimal::Decimal;

use crate::decimal;
use crate::limit::MAX_AMOUNT;
use crate::policy::attribute::steps;
use crate::policy::fields::{AMOUNT_FROM, RESPONSE_COST, TERM};
use crate::policy::node::{Fields, Node};
use crate::policy::{Amount, Attribute, ResponseCost, Statuses, Term, Unit, UsageIn};

const MAX_POINTERS: usize = 32;
const MAX_POINTER_BYTES: usize = 128;

pub(super) fn amount(node: &Node, unit: Unit) -> Option<Amount> {
    if !node.value.is_object() {
        return node.units(unit, 0..=MAX_AMOUNT).map(Amount::Fixed);
    }
    let fields = node.fields(AMOUNT_FROM)?;
    let attribute = fields.required("from", Node::attribute);
    let max = fields.optional("max", |max| max.units(unit, 1..=MAX_AMOUNT)).unwrap_or(MAX_AMOUNT);
    let min = fields.optional("min", |min| min.units(unit, 0..=max)).unwrap_or(1);
    let default = fields.required("default", |default| default.units(unit, 0..=max))?;
    Some(Amount::From { attribute: attribute?, default, min, max })
}

pub(super) fn statuses(list: &Node) -> Option<Statuses> {
    list.each(status_range).map(Statuses)
}

/// `401`, `4xx` or `500-504`.
fn status_range(node: &Node) -> Option<RangeInclusive<u16>> {
    let text = node.text()?.to_ascii_lowercase();
    let status = |text: &str| {
        let number = text.trim().parse::<f64>().ok().filter(|number| number.fract() == 0.0)?;
        Some(number as u16).filter(|status| (100..600).contains(status))
    };
    let (low, high) = match (text.strip_suffix("xx"), text.split_once('-')) {
        (Some(class), _) => (status(&format!("{class}00")), status(&format!("{class}99"))),
        (_, Some((low, high))) => (status(low), status(high)),
        _ => (status(&text), status(&text)),
    };
    match (low, high) {
        (Some(low), Some(high)) if low <= high => Some(low..=high),
        _ => node
            .fault("must be a status such as 401, a class such as 4xx, or a range such as 500-504"),
    }
}

pub(super) fn response_cost(node: &Node) -> Option<Rc<ResponseCost>> {
    let fields = node.fields(RESPONSE_COST)?;
    let default = fields.required("default", |default| default.integer(0..=MAX_AMOUNT));
    let factor = || match times(&fields)? {
        times if times.is_sign_negative() => node
            .child("times")
            .fault("must not be negative, since there is nothing to take it from"),
        times => Some(times),
    };
    let usage_in = match (fields.get("header"), fields.get("body"), fields.get("from")) {
        (Some(header), None, None) => {
            UsageIn::Header { name: header.header_name()?, times: factor()? }
        }
        (None, None, Some(from)) => match from.attribute()? {
            Attribute::Metadata(steps) => UsageIn::Metadata { steps, times: factor()? },
            _ => return from.fault("must be `metadata.NAMESPACE/KEY`"),
        },
        (None, Some(_), None) if fields.has("times") => {
            return node.child("times").fault(
                "belongs in a term of `body`, as in {pointer: /usage/input_tokens, times: 3}",
            );
        }
        (None, Some(body), None) => match body.each(term)? {
            terms if terms.iter().flat_map(|term| &term.first_of).count() <= MAX_POINTERS => {
                UsageIn::Body(terms)
            }
            _ => return body.fault(format!("may have at most {MAX_POINTERS} pointers")),
        },
        _ => return node.fault("needs one of `header`, `body` and `from`"),
    };
    Some(Rc::new(ResponseCost { usage_in, default: default? }))
}

fn times(fields: &Fields) -> Option<Decimal> {
    let Some(node) = fields.get("times") else { return Some(Decimal::ONE) };
    decimal::parse_signed(node.text()?.as_bytes())
        .or_else(|| node.fault("must be a number, such as 3 or 0.25"))
}

fn term(node: &Node) -> Option<Term> {
    let pointer = |node: &Node| match node.text()?.strip_prefix('/') {
        Some(pointer) if pointer.len() < MAX_POINTER_BYTES => Some(steps(pointer)),
        Some(_) => node.fault(format!("may be at most {MAX_POINTER_BYTES} bytes long")),
        None => node.fault("must be a JSON pointer, such as /usage/total_tokens"),
    };
    if !node.value.is_object() {
        return Some(Term { first_of: vec![pointer(node)?], times: Decimal::ONE });
    }
    let fields = node.fields(TERM)?;
    let first_of = match (fields.get("pointer"), fields.get("firstOf")) {
        (Some(one), None) => vec![pointer(&one)?],
        (None, Some(several)) => several.each(pointer)?,
        _ => return node.fault("needs either `pointer` or `firstOf`"),
    };
    Some(Term { first_of, times: times(&fields)? })
}
