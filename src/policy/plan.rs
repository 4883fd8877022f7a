//! What a rule, or one of its overrides, allows and charges.

use std::rc::Rc;

use rust_decimal::Decimal;

use super::{Attribute, Identity};
use crate::limit::{Algorithm, Calendar};
use crate::time::{HOUR, MILLISECOND, Micros};

#[derive(Clone)]
pub struct Plan {
    /// All must hold.
    pub limits: Vec<Limit>,
    pub cost: Amount,
    pub response_cost: Option<Rc<ResponseCost>>,
}

#[derive(Clone)]
pub struct Limit {
    pub window: Rc<Window>,
    pub limit: Amount,
    /// `None` follows the limit.
    pub burst: Option<i64>,
}

/// One of a rule's periods. Each has counters of its own.
#[derive(Clone, Debug)]
pub struct Window {
    pub identity: Identity,
    /// `per`, or `lease`.
    pub period: Micros,
    pub calendar: Option<Calendar>,
    /// The rule's, or the variant of it that this period needs.
    pub algorithm: Algorithm,
    /// Whether an override or an attribute can give a client another limit than the rule's own.
    pub has_several_quotas: bool,
}

#[derive(Clone)]
pub enum Amount {
    Fixed(i64),
    From { attribute: Attribute, default: i64, min: i64, max: i64 },
}

#[derive(Debug, PartialEq, Eq)]
pub struct ResponseCost {
    pub usage_in: UsageIn,
    pub default: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum UsageIn {
    Header {
        name: String,
        times: Decimal,
    },
    /// They are summed.
    Body(Vec<Term>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Term {
    /// JSON pointers, of which the first that the body has counts.
    pub first_of: Vec<Vec<String>>,
    pub times: Decimal,
}

impl Window {
    /// Tells it from the rule's other periods, in milliseconds. A changed lease is no other period.
    pub fn lasting_period(&self) -> i64 {
        if self.algorithm.leases() { 0 } else { self.period / MILLISECOND }
    }

    /// Whether it is a quota, in which every unit matters, more than a rate.
    pub fn is_long(&self) -> bool {
        self.period >= HOUR && !self.algorithm.leases()
    }
}

impl PartialEq for Window {
    fn eq(&self, other: &Self) -> bool {
        self.identity.hash == other.identity.hash
    }
}

impl Eq for Window {}

impl Amount {
    pub fn source(&self) -> Option<&Attribute> {
        if let Self::From { attribute, .. } = self { Some(attribute) } else { None }
    }

    /// The value when the request gives none.
    pub fn usual(&self) -> i64 {
        match *self {
            Self::Fixed(amount) | Self::From { default: amount, .. } => amount,
        }
    }
}
