//! The calls that are on their way to Redis. Replies come back in the same order.

use std::collections::VecDeque;

use super::RequestId;
use crate::cache::Liability;
use crate::limit::Op;
use crate::redis::Script;
use crate::request::Counter;
use crate::time::{MILLISECOND, Micros};

/// Nothing in Envoy bounds the commands in flight, so its memory would grow against a slow Redis.
const MAX_UNANSWERED: usize = 128;
/// A message costs far more than a job in it. So while one is out, the next gathers jobs until that
/// is answered, but no longer than this.
const MAX_GATHERING: Micros = 4 * MILLISECOND;

/// One operation on one counter, and why.
pub(super) struct Job {
    pub counter: Counter,
    pub op: Op,
    pub purpose: Purpose,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Decide {
        request: RequestId,
        line: usize,
    },
    Renew {
        request: RequestId,
        line: usize,
    },
    /// A refund, a release or an excess cost. It is worth sending until it expires.
    Adjust {
        cache_knows: bool,
        expires: Micros,
    },
    Debt(Liability),
    Prefetch,
}

/// What one script call carries.
pub(super) enum Cargo {
    Jobs(Vec<Job>),
    /// This proxy's mark in the roll of that number.
    Probe(usize),
}

pub(super) struct Message {
    pub calls: Vec<Cargo>,
    pub sent_at: Micros,
}

pub(super) struct Link {
    pub script: Script,
    gathering: Micros,
    pub unanswered: VecDeque<Message>,
    /// Messages whose stream closed. Envoy may still hold them until a later one gets through.
    pub lost: usize,
    /// Calls that Redis answered with `NOSCRIPT`.
    pub resend: Vec<Cargo>,
    /// The host must close the stream.
    pub is_stuck: bool,
}

impl Link {
    pub fn new(timeout: Micros) -> Self {
        let gathering = MAX_GATHERING.min(timeout / 20);
        let script = Script::assemble();
        Self {
            script,
            gathering,
            unanswered: VecDeque::new(),
            lost: 0,
            resend: Vec::new(),
            is_stuck: false,
        }
    }

    /// When the next jobs may go, if no answer comes first.
    pub fn next_departure(&self) -> Option<Micros> {
        let has_room = self.unanswered.len() + self.lost < MAX_UNANSWERED;
        has_room.then(|| self.unanswered.back().map_or(0, |last| last.sent_at + self.gathering))
    }

    pub fn carries_jobs(&self) -> bool {
        let calls = self.unanswered.iter().flat_map(|message| &message.calls);
        calls.chain(&self.resend).any(|cargo| matches!(cargo, Cargo::Jobs(_)))
    }
}

impl Job {
    pub fn request(&self) -> Option<RequestId> {
        match self.purpose {
            Purpose::Decide { request, .. } => Some(request),
            _ => None,
        }
    }
}
