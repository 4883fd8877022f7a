//! The work that is sent to Redis.

use std::rc::Rc;

use crate::cache::{Liability, Origin, traffic};
use crate::limit::{Algorithm, MAX_AMOUNT, Op, Owner, Quota, State, Tally, Units};
use crate::redis::call::{ItemResult, Status};
use crate::redis::values::ClientLimit;
use crate::redis::{Cause, Failure};
use crate::request::Counter;
use crate::time::{Monotonic, Now, RedisTime, Span};

/// The host's name for a request, unique among those alive.
pub type RequestId = u32;

/// For a job that was dropped before it left.
pub(super) const NEVER_SENT: Failure = Failure::before_running(Cause::Timeout);

/// One of a request's checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CheckId {
    pub request: RequestId,
    pub place: usize,
}

/// One operation on one counter, and why.
pub(super) struct Job {
    pub counter: Rc<Counter>,
    pub op: Op,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Decide(CheckId),
    /// Charges a check that was admitted under a `tolerance`. It may wait for company unless urgent.
    CatchUp {
        check: CheckId,
        is_urgent: bool,
    },
    /// Tells Redis of a permit or a deposit that an admitted request still holds.
    Reassert(CheckId),
    /// A refund, a release or an excess cost. It is worth sending until it expires.
    Adjust {
        cache_knows: bool,
        expires: Monotonic,
    },
    Repay {
        liability: Liability,
        origin: Origin,
    },
    Prefetch,
    /// Adds to the fleet's count of a counter's requests.
    CountTraffic,
}

/// What a job found.
pub(super) struct Completion {
    pub status: Status,
    /// As Redis now holds it.
    pub state: State,
    pub tally: Tally,

    pub client_limit: Option<ClientLimit>,
    /// How long the key's ban had left. The state is then empty.
    pub ban: Option<Span>,
    pub sent_at: Monotonic,
    pub redis_time: RedisTime,
}

/// Renews this proxy's place among its domain's replicas, which proves that Redis can write.
#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    /// Each has another key, and so may reach another shard. The first counts the proxies.
    pub number: usize,
    pub proxy: Owner,
    pub after_auth_failure: bool,
}

impl Completion {
    /// The one that Redis went by: the counter's, or the client's own.
    pub fn quota(&self, counter: &Counter) -> Quota {
        self.client_limit.map_or(counter.quota, |own| own.over(counter.quota))
    }
}

impl Job {
    pub fn adjustment(counter: &Rc<Counter>, op: Op, cache_knows: bool, now: Now) -> Self {
        let purpose = Purpose::Adjust { cache_knows, expires: now.monotonic + counter.period() };
        Self { counter: counter.clone(), op, purpose }
    }

    /// Tells Redis of a ban that has just begun here, for as long as it lasts.
    pub fn ban(counter: &Rc<Counter>, span: Span, now: Now) -> Self {
        let purpose = Purpose::Adjust { cache_knows: true, expires: now.monotonic + span };
        Self { counter: counter.clone(), op: Op::Ban { until: now.wall + span }, purpose }
    }

    /// The job that goes with a take, if its rule's share is observed.
    pub fn traffic_count(&self) -> Option<Self> {
        let requests = match (self.purpose, self.op) {
            _ if !self.counter.rule.observes_share() => return None,
            (Purpose::Decide(_) | Purpose::CatchUp { .. }, _) => 1,
            (Purpose::Prefetch, Op::Take { cost, .. }) => {
                cost.0 / self.counter.rule.plan.cost.usual().max(1)
            }
            _ => return None,
        };
        let life = traffic::horizon(&self.counter);
        let quota =
            Quota { limit: MAX_AMOUNT, capacity: MAX_AMOUNT, period: life.0, ..Quota::default() };
        let op = Op::Charge { units: Units(requests), ceiling: Units::MAX, life };
        Some(Self {
            counter: Counter { quota, ..Counter::clone(&self.counter) }.into(),
            op,
            purpose: Purpose::CountTraffic,
        })
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.purpose {
            Purpose::CountTraffic => Algorithm::FixedWindow,
            _ => self.counter.rule.algorithm(),
        }
    }

    pub fn consults_ban(&self) -> bool {
        self.counter.rule.has_bans()
            && (matches!(self.op, Op::Take { .. } | Op::Confirm { .. } | Op::Ban { .. })
                || matches!(self.purpose, Purpose::CatchUp { .. }))
    }

    pub fn consults_client_limit(&self) -> bool {
        self.counter.rule.adjustable
            && self.purpose != Purpose::CountTraffic
            && !matches!(self.op, Op::Reset | Op::Ban { .. })
    }

    /// The check that must hear how this job went.
    pub fn check(&self) -> Option<CheckId> {
        match self.purpose {
            Purpose::Decide(check) | Purpose::Reassert(check) | Purpose::CatchUp { check, .. } => {
                Some(check)
            }
            _ => None,
        }
    }

    /// The check whose request waits for this job.
    pub fn awaited_by(&self) -> Option<CheckId> {
        match self.purpose {
            Purpose::Decide(check) => Some(check),
            _ => None,
        }
    }

    /// `None` if the key holds something that Weir did not write.
    pub fn completion(
        &self,
        result: ItemResult,
        sent_at: Monotonic,
        redis_time: RedisTime,
    ) -> Option<Box<Completion>> {
        let ItemResult { status, mut state } = result;
        let client_limit = self
            .consults_client_limit()
            .then(|| ClientLimit::pop(&mut state, redis_time))
            .flatten();
        let quota = client_limit.map_or(self.counter.quota, |own| own.over(self.counter.quota));
        let ban = if status == Status::Banned {
            Some(RedisTime(state.pop()?) - redis_time)
        } else {
            None
        };
        // A limit of 0 can start a ban, though no algorithm runs with it.
        let tally = Tally::open(
            self.algorithm(),
            &state,
            &Quota { limit: quota.limit.max(1), ..quota },
            redis_time.0,
        )?;
        (status != Status::BadKey).then_some(Box::new(Completion {
            status,
            state,
            tally,
            client_limit,
            ban,
            sent_at,
            redis_time,
        }))
    }
}
