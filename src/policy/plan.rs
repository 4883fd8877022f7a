//! What a rule, or one of its overrides, allows and charges.

use std::rc::Rc;

use rust_decimal::Decimal;

use super::{Attribute, Identity};
use crate::limit::Calendar;
use crate::time::Micros;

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
#[derive(Debug)]
pub struct Window {
    pub identity: Identity,
    /// `per`, or `lease`.
    pub period: Micros,
    pub calendar: Option<Calendar>,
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

impl PartialEq for Window {
    fn eq(&self, other: &Self) -> bool {
        self.identity.hash == other.identity.hash
    }
}

impl Eq for Window {}

impl Amount {
    /// The value when the request gives none.
    pub fn usual(&self) -> i64 {
        match *self {
            Self::Fixed(amount) | Self::From { default: amount, .. } => amount,
        }
    }
}
