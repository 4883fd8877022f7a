//! Reads `anchor`, `overage`, `keep` and `quotaEndpoint`.

use std::rc::Rc;

use super::condition;
use super::key::read_part;
use crate::limit::{CalendarUnit, MAX_AMOUNT, Overage};
use crate::policy::fields::{ANCHOR_FROM, QUOTA_ENDPOINT};
use crate::policy::node::{Fields, Node, advice, quoted};
use crate::policy::{
    Account, Amount, Attribute, Column, QuotaEndpoint, Rule, Store, Unit, Window, parse_term,
};
use crate::time::{SECOND, Span, YEAR};

const MAX_KEPT_WINDOWS: i64 = 1_000;
const MAX_COLUMNS: usize = 3;

/// For the longest of a rule's own windows, if the rule says anything that needs one.
#[inline(never)]
pub(super) fn account(fields: &Fields, window: &Window, store: Store) -> Option<Account> {
    let overrides = fields.0.child("overrides").list().into_iter().map(Fields);
    let own = ["anchor", "overage", "keep"].into_iter().filter_map(|name| fields.get(name));
    let first = own.chain(overrides.filter_map(|it| it.get("overage"))).next();
    let Some(calendar) = &window.calendar else {
        return first?.fault("needs `algorithm: fixedWindow` and a `timeZone`");
    };
    let anchor = fields.optional("anchor", |node| match calendar.unit {
        CalendarUnit::Month => anchor(node),
        _ => node
            .fault("is the day on which a month begins, so the rule's longest period must be 1mo"),
    });
    let keep = fields.optional("keep", |node| match store {
        Store::Redis => keep(node, window),
        Store::Local => node.fault("needs Redis, so remove it or `store: local`"),
    });
    let takes_credit = fields.optional("adjustable", Node::flag) == Some(true);
    (first.is_some() || takes_credit).then(|| Account::new(anchor, keep))
}

fn anchor(node: &Node) -> Option<Amount> {
    let day = |node: &Node| node.integer(1..=31);
    if !node.value.is_object() {
        return day(node).map(Amount::Fixed);
    }
    let fields = node.fields(ANCHOR_FROM)?;
    let (attribute, default) =
        (fields.required("from", Node::attribute), fields.required("default", day));
    Some(Amount::From { attribute: attribute?, default: default?, min: 1, max: 31 })
}

fn keep(node: &Node, window: &Window) -> Option<Span> {
    let text = node.text()?;
    match parse_term(text.trim()).filter(|span| (SECOND..=10 * YEAR).contains(span)) {
        None => node
            .fault(format!("must be from 1s to 10y, such as 90d or 13mo, not {}", quoted(&text))),
        Some(span) if span / window.period > MAX_KEPT_WINDOWS => {
            node.fault(format!("may span at most {MAX_KEPT_WINDOWS} windows of {}", window.per()))
        }
        Some(span) => Some(Span(span)),
    }
}

#[inline(never)]
pub(super) fn itemize(node: &Node, rule: &Fields) -> Option<Vec<Column>> {
    let column = |node: &Node| match node.text()?.trim() {
        "model" if rule.has("llm") => Some(Column { name: "model".to_owned(), source: None }),
        "model" => node.fault("is the model that `llm` prices; without `llm`, write `body.model`"),
        "day" => node.fault("is always recorded, so leave it out"),
        _ => match node.attribute()? {
            attribute if attribute.is_credential() => {
                node.fault("may be a credential, and an item is stored in the clear")
            }
            attribute => Some(Column { name: attribute.to_string(), source: read_part(node) }),
        },
    };
    match node.each(column)? {
        _ if !rule.has("keep") => node.fault("needs `keep`, which says how long the items stay"),
        columns if columns.len() > MAX_COLUMNS => {
            node.fault(format!("may name at most {MAX_COLUMNS} attributes"))
        }
        columns => Some(columns),
    }
}

pub(super) fn overage(node: &Node, unit: Unit) -> Option<Overage> {
    let text = node.text()?;
    if text.trim().parse::<f64>().is_ok() {
        return node.units(unit, 0..=MAX_AMOUNT).map(Overage);
    }
    unit.overage(&text).or_else(|| {
        node.fault(format!(
            "must be a number, a percentage of up to 10000%, or `unlimited`, not {}",
            quoted(&text)
        ))
    })
}

pub(super) fn quota_endpoint(node: &Node, rules: &[Rc<Rule>]) -> Option<QuotaEndpoint> {
    let fields = node.fields(QUOTA_ENDPOINT)?;
    let matches = fields.required("path", |path| condition::read_for(Attribute::Path, path));
    let find = |node: &Node| {
        let name = node.name()?;
        rules.iter().find(|rule| rule.name == name).map(|rule| rule.id).or_else(|| {
            let names: Vec<&str> = rules.iter().map(|rule| rule.name.as_str()).collect();
            node.fault(format!("no rule is named {}; {}", quoted(&name), advice(&name, &names)))
        })
    };
    let mut rules = fields.required("rules", |names| names.each(find))?;
    rules.dedup();
    Some(QuotaEndpoint { matches: matches?, rules })
}
