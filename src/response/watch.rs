//! Follows a response for the rules whose cost depends on it.

use std::rc::Rc;

use super::usage::Scanner;
use crate::limit::{MAX_AMOUNT, Units};
use crate::policy::{ResponseCost, Rule, RuleId, UsageIn};
use crate::request::{Claim, whole_number};

/// A rule, and what the request finally costs under it.
pub type Settlement = (RuleId, Units);

#[derive(Default)]
pub struct Watch {
    pending: Vec<Pending>,
}

struct Pending {
    rule: Rc<Rule>,
    scanner: Option<Scanner>,
}

impl Watch {
    pub fn new(claims: &[Claim]) -> Self {
        let pending = claims.iter().filter_map(|claim| {
            let rule = &claim.counter.rule;
            let scanner = match &rule.response_cost {
                Some(ResponseCost { usage_in: UsageIn::Body(terms), .. }) => {
                    Some(Scanner::new(terms))
                }
                Some(_) => None,
                None => rule.count_statuses.as_ref().map(|_| None)?,
            };
            Some(Pending { rule: Rc::clone(rule), scanner })
        });
        Self { pending: pending.collect() }
    }

    pub fn is_active(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn reads_body(&self) -> bool {
        self.pending.iter().any(|pending| pending.scanner.is_some())
    }

    /// For the response's headers, and again for its trailers, which have no status.
    pub fn on_headers(&mut self, header: impl Fn(&str) -> Option<Vec<u8>>) -> Vec<Settlement> {
        let number = |name: &str| whole_number(&header(name)?);
        let status = number(":status").and_then(|status| u16::try_from(status).ok());
        let mut settlements = Vec::new();
        self.pending.retain(|pending| {
            let rule = &pending.rule;
            let cost = match rule.response_cost.as_ref().map(|cost| &cost.usage_in) {
                _ if status.is_some_and(|status| !rule.counts(status)) => Some(0),
                Some(UsageIn::Header(name)) => number(name),
                Some(UsageIn::Body(_)) => None,
                None => return false,
            };
            settlements.extend(cost.map(|cost| (rule.id, Units(cost.min(MAX_AMOUNT)))));
            cost.is_none()
        });
        settlements
    }

    pub fn on_body(&mut self, chunk: &[u8]) {
        self.pending.iter_mut().filter_map(|it| it.scanner.as_mut()).for_each(|it| it.feed(chunk));
    }

    /// `is_whole` is false if the response was cut off, or never came.
    pub fn finish(&mut self, is_whole: bool) -> Vec<Settlement> {
        let settle = |pending: Pending| {
            let default = pending.rule.response_cost.as_ref()?.default;
            let usage = pending.scanner.filter(|_| is_whole).and_then(Scanner::finish);
            Some((pending.rule.id, Units(usage.unwrap_or(default))))
        };
        self.pending.drain(..).filter_map(settle).collect()
    }
}
