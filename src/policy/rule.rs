//! A validated rule.

use std::ops::RangeInclusive;

use super::{Attribute, Clause, Condition, HeaderStyle, Identity, Index, Refusal};
use crate::limit::{Algorithm, Calendar, Quota};
use crate::time::Micros;

pub struct Rule {
    pub name: String,
    pub identity: Identity,
    pub matches: Condition,
    pub except: Condition,
    pub key: Vec<KeyPart>,
    pub on_missing_key: OnMissingKey,

    pub algorithm: &'static Algorithm,
    pub plan: Plan,
    pub overrides: Vec<Override>,
    pub override_index: Index,
    /// `per`, or `lease`.
    pub period: Micros,
    pub calendar: Option<Calendar>,
    pub queue: Option<i64>,
    pub max_delay: Micros,
    pub prefetch: bool,
    /// For `springCloudGateway`, what stands before the key's value in Spring's ID.
    pub spring_id_prefix: Option<String>,

    pub cost: Amount,
    /// `None` counts all.
    pub count_statuses: Option<Vec<RangeInclusive<u16>>>,
    pub response_cost: Option<ResponseCost>,

    pub shadow: bool,
    pub on_redis_error: OnRedisError,
    /// `localShare: even`.
    pub shares_evenly: bool,
    pub refusal: Refusal,
    pub response_headers: HeaderStyle,
}

/// A plain attribute is a `firstOf` with one choice.
pub struct KeyPart {
    pub first_of: Vec<Attribute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMissingKey {
    Share,
    Skip,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRedisError {
    Local,
    Allow,
    Deny,
}

pub enum Amount {
    Fixed(i64),
    From { attribute: Attribute, default: i64, max: i64 },
}

pub struct Plan {
    pub limit: Amount,
    /// `None` follows the limit.
    pub burst: Option<i64>,
}

pub struct Override {
    pub matches: Condition,
    /// `None` is unlimited.
    pub plan: Option<Plan>,
}

pub struct ResponseCost {
    pub usage_in: UsageIn,
    pub default: i64,
}

pub enum UsageIn {
    Header(String),
    /// The terms of a sum. Each is the first of its JSON pointers that the body has.
    Body(Vec<Vec<Vec<String>>>),
}

impl Rule {
    /// `wall` places a window on the calendar.
    pub fn quota(&self, limit: i64, burst: Option<i64>, wall: Micros) -> Quota {
        let capacity = match burst {
            _ if limit == 0 => 0,
            Some(burst) => burst,
            None if self.algorithm.has("queue") => self.queue.unwrap_or(limit) + 1,
            None => limit,
        };
        let calendar = self.calendar.as_ref().and_then(|calendar| calendar.around(wall));
        Quota { limit, capacity, period: self.period, max_delay: self.max_delay, calendar }
    }

    /// The prefix of Spring's ID, if the rule counts in Spring's own keys.
    pub fn shared_with_spring(&self) -> Option<&str> {
        self.spring_id_prefix.as_deref().filter(|_| !self.shadow)
    }

    /// Whether a request can give units back, so that a refusal may not last.
    pub fn refunds(&self) -> bool {
        self.algorithm.leases() || self.count_statuses.is_some() || self.response_cost.is_some()
    }

    pub fn counts(&self, status: u16) -> bool {
        let ranges = self.count_statuses.as_ref();
        ranges.is_none_or(|ranges| ranges.iter().any(|range| range.contains(&status)))
    }

    /// Those of `match`, `except` and the overrides.
    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        let overrides = self.overrides.iter().map(|it| &it.matches);
        overrides.chain([&self.matches, &self.except]).flat_map(Condition::clauses)
    }

    /// Every attribute that the rule reads.
    pub fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        let plans = self.overrides.iter().filter_map(|it| it.plan.as_ref()).chain([&self.plan]);
        let amounts = plans.map(|plan| &plan.limit).chain([&self.cost]);
        let sources = amounts.filter_map(|amount| match amount {
            Amount::Fixed(_) => None,
            Amount::From { attribute, .. } => Some(attribute),
        });
        let tested = self.clauses().map(|clause| &clause.attribute);
        self.key.iter().flat_map(|part| &part.first_of).chain(sources).chain(tested)
    }
}

impl Amount {
    /// The value when the request gives none.
    pub fn usual(&self) -> i64 {
        match *self {
            Self::Fixed(amount) | Self::From { default: amount, .. } => amount,
        }
    }
}
