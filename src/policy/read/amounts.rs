//! Reads how much a rule allows and charges.

use std::ops::RangeInclusive;

use crate::limit::{Algorithm, MAX_AMOUNT};
use crate::policy::attribute::{is_header_name, steps};
use crate::policy::fields::{AMOUNT_FROM, OVERRIDE, RESPONSE_COST, TERM};
use crate::policy::node::{Fields, Node};
use crate::policy::{Amount, Condition, Override, Plan, ResponseCost, UsageIn};
use crate::time::{Micros, YEAR};

const MAX_OVERRIDES: usize = 10_000;
const MAX_POINTERS: usize = 32;
const MAX_POINTER_BYTES: usize = 128;

pub(super) fn amount(node: &Node) -> Option<Amount> {
    if !node.value.is_object() {
        return node.integer(0..=MAX_AMOUNT).map(Amount::Fixed);
    }
    let fields = node.fields(AMOUNT_FROM)?;
    let attribute = fields.required("from", Node::attribute);
    let max = fields.optional("max", |max| max.integer(1..=MAX_AMOUNT)).unwrap_or(MAX_AMOUNT);
    let default = fields.required("default", |default| default.integer(0..=max))?;
    Some(Amount::From { attribute: attribute?, default, max })
}

pub(super) fn plan(fields: &Fields, period: Option<Micros>) -> Option<Plan> {
    let limit = fields.required("limit", amount);
    let usual = limit.as_ref().map_or(0, Amount::usual);
    let burst = fields.optional("burst", |node| {
        let burst = node.integer(usual.min(1)..=MAX_AMOUNT)?;
        let refill = i128::from(burst) * i128::from(period?);
        if usual > 0 && refill > i128::from(usual) * i128::from(10 * YEAR) {
            return node.fault("would take more than 10 years to refill");
        }
        Some(burst)
    });
    Some(Plan { limit: limit?, burst })
}

pub(super) fn overriding(
    node: &Node,
    algorithm: Algorithm,
    period: Option<Micros>,
) -> Option<Override> {
    let count = node.findings.overrides.get() + 1;
    node.findings.overrides.set(count);
    if count > MAX_OVERRIDES {
        if count == MAX_OVERRIDES + 1 {
            node.reject(format!("a policy may have at most {MAX_OVERRIDES} overrides"));
        }
        return None;
    }
    let fields = node.fields(OVERRIDE)?;
    fields.reject_ignored(OVERRIDE, algorithm);
    let matches = fields.required("match", Condition::read);
    let plan = if !fields.optional("unlimited", Node::flag).unwrap_or(false) {
        Some(plan(&fields, period)?)
    } else if fields.has("limit") || fields.has("burst") {
        return node.child("unlimited").fault("cannot be used with `limit` or `burst`");
    } else {
        None
    };
    Some(Override { matches: matches?, plan })
}

/// `401`, `4xx` or `500-504`.
pub(super) fn statuses(node: &Node) -> Option<RangeInclusive<u16>> {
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

pub(super) fn response_cost(node: &Node) -> Option<ResponseCost> {
    let fields = node.fields(RESPONSE_COST)?;
    let default = fields.required("default", |default| default.integer(0..=MAX_AMOUNT));
    let usage_in = match (fields.get("header"), fields.get("body")) {
        (Some(header), None) => match header.text()? {
            name if is_header_name(&name) => UsageIn::Header(name.to_ascii_lowercase()),
            _ => return header.fault("is not a valid header name"),
        },
        (None, Some(body)) => match body.each(term)? {
            terms if terms.iter().flatten().count() <= MAX_POINTERS => UsageIn::Body(terms),
            _ => return body.fault(format!("may have at most {MAX_POINTERS} pointers")),
        },
        _ => return node.fault("needs either `header` or `body`"),
    };
    Some(ResponseCost { usage_in, default: default? })
}

fn term(node: &Node) -> Option<Vec<Vec<String>>> {
    let pointer = |node: &Node| match node.text()?.strip_prefix('/') {
        Some(pointer) if pointer.len() < MAX_POINTER_BYTES => Some(steps(pointer)),
        Some(_) => node.fault(format!("may be at most {MAX_POINTER_BYTES} bytes long")),
        None => node.fault("must be a JSON pointer, such as /usage/total_tokens"),
    };
    if node.value.is_object() {
        node.fields(TERM)?.required("firstOf", |pointers| pointers.each(pointer))
    } else {
        Some(vec![pointer(node)?])
    }
}
