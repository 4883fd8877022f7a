//! A validated rule.

use std::fmt;
use std::ops::RangeInclusive;

use super::{Attribute, Clause, Condition, HeaderStyle, Identity, Index, Refusal};
use crate::limit::{Algorithm, Calendar, Quota};
use crate::time::{Micros, Wall};

/// A rule's place in its policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleId(pub usize);

pub struct Rule {
    pub id: RuleId,
    pub name: String,
    pub identity: Identity,
    pub matches: Condition,
    pub except: Condition,
    pub key: Vec<KeyPart>,
    pub on_missing_key: OnMissingKey,

    pub settings: Settings,
    pub plan: Plan,
    pub overrides: Vec<Override>,
    pub override_index: Index,
    /// `per`, or `lease`.
    pub period: Micros,
    pub calendar: Option<Calendar>,

    pub cost: Amount,
    /// `None` counts all.
    pub count_statuses: Option<Vec<RangeInclusive<u16>>>,
    pub response_cost: Option<ResponseCost>,

    pub shadow: bool,
    pub on_redis_error: OnRedisError,
    pub local_share: LocalShare,
    pub refusal: Refusal,
    pub response_headers: HeaderStyle,
}

/// The algorithm, with the fields that only it has.
pub enum Settings {
    TokenBucket {
        prefetch: bool,
    },
    FixedWindow,
    SlidingWindow,
    LeakyBucket {
        queue: Option<i64>,
        max_delay: Micros,
    },
    Concurrency,
    SpringCloudGateway {
        /// What stands before the key's value in Spring's ID.
        id_prefix: String,
    },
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalShare {
    Even,
    Full,
    Observed,
}

impl OnMissingKey {
    pub(super) const CHOICES: [(&str, Self); 3] =
        [("share", Self::Share), ("skip", Self::Skip), ("deny", Self::Deny)];
}

impl OnRedisError {
    pub(super) const CHOICES: [(&str, Self); 3] =
        [("local", Self::Local), ("allow", Self::Allow), ("deny", Self::Deny)];
}

impl LocalShare {
    pub(super) const CHOICES: [(&str, Self); 3] =
        [("even", Self::Even), ("full", Self::Full), ("observed", Self::Observed)];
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
    pub fn algorithm(&self) -> Algorithm {
        match self.settings {
            Settings::TokenBucket { .. } => Algorithm::TokenBucket,
            Settings::FixedWindow => Algorithm::FixedWindow,
            Settings::SlidingWindow => Algorithm::SlidingWindow,
            Settings::LeakyBucket { .. } => Algorithm::LeakyBucket,
            Settings::Concurrency => Algorithm::Concurrency,
            Settings::SpringCloudGateway { .. } => Algorithm::SpringCloudGateway,
        }
    }

    /// `wall` places a window on the calendar.
    pub fn quota(&self, limit: i64, burst: Option<i64>, wall: Wall) -> Quota {
        let (usual_capacity, max_delay) = match self.settings {
            Settings::LeakyBucket { queue, max_delay } => (queue.unwrap_or(limit) + 1, max_delay),
            _ => (limit, 0),
        };
        let capacity = if limit == 0 { 0 } else { burst.unwrap_or(usual_capacity) };
        let calendar = self.calendar.as_ref().and_then(|calendar| calendar.around(wall.0));
        Quota { limit, capacity, period: self.period, max_delay, calendar }
    }

    /// For a request that no override matches, and that gives no limit of its own.
    pub fn usual_quota(&self, wall: Wall) -> Quota {
        self.quota(self.plan.limit.usual(), self.plan.burst, wall)
    }

    pub fn prefetches(&self) -> bool {
        matches!(self.settings, Settings::TokenBucket { prefetch: true })
    }

    pub fn observes_share(&self) -> bool {
        self.local_share == LocalShare::Observed && self.on_redis_error == OnRedisError::Local
    }

    pub(super) fn spring_id_prefix(&self) -> Option<&str> {
        if let Settings::SpringCloudGateway { id_prefix } = &self.settings {
            Some(id_prefix)
        } else {
            None
        }
    }

    /// The prefix of Spring's ID, if the rule counts in Spring's own keys.
    pub fn shared_with_spring(&self) -> Option<&str> {
        self.spring_id_prefix().filter(|_| !self.shadow)
    }

    /// Whether a request can give units back, so that a refusal may not last.
    pub fn refunds(&self) -> bool {
        self.algorithm().leases() || self.count_statuses.is_some() || self.response_cost.is_some()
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

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.identity.hash == other.identity.hash
    }
}

impl Eq for Rule {}

/// Only the name, since a rule's tests may hold secrets.
impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(formatter)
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
