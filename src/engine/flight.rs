//! A request, from its arrival until it has ended and Redis has answered everything about it.

use super::Decider;
use crate::cache::Liability;
use crate::limit::Reading;
use crate::policy::Rule;
use crate::request::Claim;
use crate::time::Micros;

pub(super) struct Flight {
    pub lines: Vec<Line>,
    /// Owns the request's concurrency slots.
    pub owner: i64,
    pub stage: Stage,
    pub is_ended: bool,
    pub alarm: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Deciding,
    /// Admitted, and waiting for its turn.
    Held {
        until: Micros,
    },
    Admitted,
    Refused,
    /// The client left before there was a verdict.
    Abandoned,
}

/// The request's dealings with one rule.
pub(super) struct Line {
    pub claim: Claim,
    pub shadow: bool,
    pub standing: Standing,
    /// Whether the metrics have counted its decision.
    pub is_counted: bool,
    /// Calls about it that Redis has yet to answer. Nothing is refunded or released before they
    /// are, since a resend can overtake.
    pub unanswered: u32,
    /// After a late reply, both Redis and the cache have been charged.
    pub in_redis: Option<RedisHold>,
    pub in_cache: Option<CacheHold>,
    /// What it costs in the end, once that is known.
    pub final_cost: Option<i64>,
    pub has_paid_excess: bool,
    pub cache_is_refunded: bool,
    pub renew_at: Option<Micros>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Standing {
    Unsent,
    Sent,
    /// Redis gave no decision, and `onRedisError` is yet to be applied.
    Failed {
        maybe_ran: bool,
    },
    Decided(Decision),
    /// The request was refused or abandoned without it.
    Moot,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Decision {
    pub fits: bool,
    pub by: Decider,
    /// `None` if nothing was counted: `onRedisError` is `allow` or `deny`.
    pub reading: Option<Reading>,
    /// When the request may go on, on the steady clock.
    pub turn: Micros,
}

#[derive(Clone, Copy)]
pub(super) struct RedisHold {
    pub receipt: i64,
}

#[derive(Clone, Copy)]
pub(super) struct CacheHold {
    pub receipt: i64,
    pub weight: i64,
    pub liability: Liability,
}

impl Flight {
    pub fn new(lines: Vec<Line>, owner: i64) -> Self {
        Self { lines, owner, stage: Stage::Deciding, is_ended: false, alarm: None }
    }

    pub fn enforced(&self) -> impl Iterator<Item = &Line> + Clone {
        self.lines.iter().filter(|line| !line.shadow)
    }

    /// Whether any line is waiting for Redis.
    pub fn is_waiting(&self) -> bool {
        self.lines.iter().any(Line::is_waiting)
    }

    pub fn is_turned_away(&self) -> bool {
        matches!(self.stage, Stage::Refused | Stage::Abandoned)
    }

    /// Changes when the host has something new to learn: the verdict, then the shadow rules' part.
    pub fn progress(&self) -> (bool, bool) {
        let has_verdict = matches!(self.stage, Stage::Admitted | Stage::Refused);
        (has_verdict, has_verdict && !self.is_waiting())
    }

    pub fn is_finished(&self) -> bool {
        self.is_ended && self.lines.iter().all(|line| line.unanswered == 0 && !line.is_waiting())
    }
}

impl Line {
    pub fn new(claim: Claim, rule: &Rule) -> Self {
        Self {
            claim,
            shadow: rule.shadow,
            standing: Standing::Unsent,
            is_counted: false,
            unanswered: 0,
            in_redis: None,
            in_cache: None,
            final_cost: None,
            has_paid_excess: false,
            cache_is_refunded: false,
            renew_at: None,
        }
    }

    pub fn rule(&self) -> usize {
        self.claim.counter.rule
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.standing, Standing::Unsent | Standing::Sent)
    }

    pub fn decision(&self) -> Option<Decision> {
        match self.standing {
            Standing::Decided(decision) => Some(decision),
            _ => None,
        }
    }

    pub fn refuses(&self) -> bool {
        self.decision().is_some_and(|decision| !decision.fits)
    }

    /// For a decision that involves no waiting for a turn.
    pub fn decide(&mut self, fits: bool, by: Decider, reading: Option<Reading>) {
        self.standing = Standing::Decided(Decision { fits, by, reading, turn: 0 });
    }
}
