//! What a rule, or one of its overrides, allows and charges.

use std::fmt;
use std::rc::Rc;

use rust_decimal::Decimal;

use super::{Account, Attribute, Identity, ModelCall, duration_text};
use crate::limit::{Algorithm, Calendar, CalendarUnit, Overage};
use crate::time::{HOUR, MILLISECOND, Micros, Span};

#[derive(Clone)]
pub struct Plan {
    /// A request must be within all of these.
    pub limits: Vec<Limit>,
    /// For the rule's account.
    pub overage: Overage,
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
#[derive(Clone)]
pub struct Window {
    pub identity: Identity,
    /// `per`, or `lease`.
    pub period: Micros,
    pub calendar: Option<Calendar>,
    /// The rule's, or the variant of it that this period needs.
    pub algorithm: Algorithm,
    /// Whether an override or an attribute can give a client another limit than the rule's own.
    pub has_several_quotas: bool,
    pub account: Option<Rc<Account>>,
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
    /// The terms are summed.
    Body(Vec<Term>),
    Metadata {
        steps: Vec<String>,
        times: Decimal,
    },
    /// For `llm`, which makes one for each request, with the deposit as the default.
    Model(Rc<ModelCall>),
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

    /// Its period, as a policy writes it.
    pub fn per(&self) -> String {
        match self.calendar.as_ref().map(|calendar| calendar.unit) {
            Some(CalendarUnit::Month) => "1mo".to_owned(),
            Some(CalendarUnit::Year) => "1y".to_owned(),
            _ => duration_text(self.period),
        }
    }

    pub fn keep(&self) -> Option<Span> {
        self.account.as_ref()?.keep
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

impl fmt::Debug for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.per())
    }
}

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
