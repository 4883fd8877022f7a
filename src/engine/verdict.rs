//! What the host learns about a request.

use super::flight::{Decision, Flight, Line, Stage};
use crate::limit::{Reading, Wait};
use crate::policy::{HeaderStyle, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The rule that refused, or would have, or else the one with the least left.
    pub rule: usize,
    pub decider: Decider,
    /// What the response's headers describe.
    pub allowance: Option<Allowance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Allowed,
    /// Allowed, but a shadow rule would have refused.
    WouldRefuse,
    Refused,
    /// Refused by `onRedisError: deny`.
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decider {
    Redis,
    /// From tokens that were fetched ahead.
    Prefetch,
    /// From a refusal that Redis gave less than a second ago.
    Remembered,
    /// `store: local`.
    Local,
    /// The burst cache or `onRedisError`, in Redis's absence.
    Fallback,
    /// The policy alone: a limit of 0, or a request that cannot be counted.
    Policy,
    /// Only shadow rules apply, and the request did not wait for them.
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub rule: usize,
    pub reading: Reading,
    pub limit: i64,
    pub cost: i64,
}

impl Outcome {
    pub fn passes(self) -> bool {
        matches!(self, Self::Allowed | Self::WouldRefuse)
    }

    /// In access logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::WouldRefuse => "would_refuse",
            Self::Refused => "refused",
            Self::Unavailable => "unavailable",
        }
    }
}

impl Decider {
    /// In access logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Prefetch => "prefetch",
            Self::Remembered => "remembered",
            Self::Local => "local",
            Self::Fallback => "fallback",
            Self::Policy => "policy",
            Self::Pending => "pending",
        }
    }
}

impl Flight {
    pub(super) fn verdict(&self, policy: &Policy) -> Option<Verdict> {
        let reading = |line: &Line| line.decision().and_then(|decision| decision.reading);
        let allowance = |line: &Line| {
            let (limit, cost) = (line.claim.counter.quota.limit, line.claim.cost);
            Some(Allowance { rule: line.rule(), reading: reading(line)?, limit, cost })
        };
        let (outcome, line, allowance) = match self.stage {
            Stage::Deciding | Stage::Held { .. } | Stage::Abandoned => return None,
            Stage::Refused => {
                // A limit that is known to refuse outranks one that could not be asked.
                let wait =
                    |line: &&Line| std::cmp::Reverse(reading(line).map(|reading| reading.wait));
                let line = self.enforced().filter(|line| line.refuses()).min_by_key(wait)?;
                let outcome =
                    if reading(line).is_some() { Outcome::Refused } else { Outcome::Unavailable };
                (outcome, line, allowance(line))
            }
            Stage::Admitted => {
                let left =
                    |line: &&Line| reading(line).map_or(i64::MAX, |reading| reading.remaining);
                let is_shown = |line: &&Line| {
                    policy
                        .rules
                        .get(line.rule())
                        .is_some_and(|it| it.response_headers != HeaderStyle::None)
                };
                let shown = self.enforced().filter(is_shown).min_by_key(left).and_then(allowance);
                match self.lines.iter().find(|line| line.refuses()) {
                    Some(shadow) => (Outcome::WouldRefuse, shadow, shown),
                    None => (
                        Outcome::Allowed,
                        self.enforced().min_by_key(left).or(self.lines.first())?,
                        shown,
                    ),
                }
            }
        };
        let decider = line.decision().map_or(Decider::Pending, |Decision { by, .. }| by);
        Some(Verdict { outcome, rule: line.rule(), decider, allowance })
    }
}

impl Verdict {
    /// When a refused request would pass.
    pub fn wait(&self) -> Wait {
        self.allowance.map_or(Wait::None, |allowance| allowance.reading.wait)
    }
}
