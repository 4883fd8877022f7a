//! The requests that wait for a `concurrency` permit. One that waits holds nothing under any rule: each of its
//! attempts is decided whole, like a new request.

mod queue;

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::queue::{LineId, Queue};
use super::event::{Event, Output};
use super::job::{AttemptId, RequestId};
use super::signal::{Metric, RuleCount};
use super::verdict::{Attempt, Verdict};
use crate::cache::{Shared, Table, Usage, waiting};
use crate::limit::Owner;
use crate::policy::Settings;
use crate::request::{Claim, Counter, CounterId};
use crate::time::{Monotonic, Now};

/// On one worker, whatever `queue` says.
const MAX_WAITING: usize = 32_768;

#[derive(Default)]
pub(super) struct Waiters {
    worker: Owner,
    queues: FxHashMap<CounterId, Queue>,
    waiters: FxHashMap<RequestId, Waiter>,
    /// The latest attempt of each open request that has had several.
    attempts: FxHashMap<RequestId, AttemptId>,
    deadlines: BTreeSet<(Monotonic, RequestId)>,
    /// No queue polls before this.
    next_poll: Option<Monotonic>,
    /// The requests that have waited in vain, until the host takes them. It passes over one that has ended since.
    refused: VecDeque<(RequestId, Verdict)>,
    /// Counts arrivals and attempts.
    serial: u64,
}

struct Waiter {
    claims: Vec<Claim>,
    /// Its place in the order of arrival, and when it came.
    arrival: (u64, Monotonic),
    place: Place,
    deadline: Monotonic,
    is_trying: bool,
}

#[derive(Clone, Copy)]
struct Place {
    queue: CounterId,
    line: LineId,
}

/// What the engine lends for one event.
pub(super) struct Context<'a, S> {
    pub table: &'a Table<S>,
    pub now: Now,
    pub out: &'a mut Output,
}

/// A claim on a counter that can be waited for, and the one that follows it for the sharer.
struct Permit<'a> {
    place: Place,
    counter: &'a Rc<Counter>,
    /// The claim's among the request's.
    position: usize,
}

fn permits<'a>(
    claims: impl Iterator<Item = &'a Claim> + Clone,
) -> impl Iterator<Item = Permit<'a>> {
    let followers = claims.clone().skip(1).map(Some).chain([None]);
    claims.zip(followers).enumerate().filter_map(|(position, (claim, next))| {
        let (counter, next) = (&claim.counter, next.map(|it| &it.counter));
        let sharer = next.filter(|it| it.is_sharer()).map(|it| it.id());
        let place =
            Place { queue: counter.id(), line: LineId { limit: counter.quota.limit, sharer } };
        (claim.may_wait() && !counter.is_sharer()).then_some(Permit { place, counter, position })
    })
}

impl Waiters {
    pub fn new(worker: Owner) -> Self {
        Self { worker, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.attempts.is_empty() && self.refused.is_empty()
    }

    pub fn attempt_of(&self, id: RequestId) -> AttemptId {
        self.attempts.get(&id).copied().unwrap_or(id.into())
    }

    pub fn next_due(&self) -> Option<Monotonic> {
        self.next_poll.into_iter().chain(self.deadlines.first().map(|(due, _)| *due)).min()
    }

    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub fn poll_refusal(&mut self) -> Option<(RequestId, Verdict)> {
        self.refused.pop_front()
    }

    /// A request must not overtake its like. Gives the claims back if none of those is waiting.
    pub fn join(
        &mut self,
        id: RequestId,
        claims: Vec<Claim>,
        cx: &mut Context<impl Shared>,
    ) -> Option<Vec<Claim>> {
        let has_line = |it: &Permit| self.refusal(it.place).is_some();
        let Some(Permit { place, counter, .. }) = permits(claims.iter()).find(has_line) else {
            return Some(claims);
        };
        let counter = Rc::clone(counter);
        self.enqueue(id, claims, None, place, &counter, cx);
        self.advance(place.queue, cx);
        None
    }

    pub fn on_concluded(&mut self, id: RequestId, attempt: Attempt, cx: &mut Context<impl Shared>) {
        let (now, waiter) = (cx.now.monotonic, self.remove(id));
        let Attempt { claims: decided, is_admitted, blocked } = attempt;
        let claims = waiter.as_ref().map_or_else(
            || decided.iter().map(|it| it.0.clone()).collect(),
            |it| it.claims.clone(),
        );
        let usage = |position: usize| decided.get(position).and_then(|(_, usage)| *usage);
        for Permit { place, counter, position } in permits(claims.iter()) {
            let is_blocker = |(blocker, _): &&(Rc<Counter>, Verdict)| {
                [Some(place.queue), place.line.sharer].contains(&Some(blocker.id()))
            };
            if let Some(((_, refusal), Usage { used, free })) =
                blocked.as_ref().filter(is_blocker).zip(usage(position))
            {
                let queue = self
                    .queues
                    .entry(place.queue)
                    .or_insert_with(|| Queue::new(Rc::clone(counter), now));
                queue.block(place.line, (used + free).0, refusal.clone(), now);
                self.enqueue(id, claims.clone(), waiter.as_ref(), place, counter, cx);
            }
            if let Some((queue, shared)) = self.queues.get_mut(&place.queue).zip(usage(position)) {
                let held =
                    place.line.sharer.and_then(|_| usage(position + 1)).unwrap_or_default().used;
                queue.hear(place.line.sharer, shared.used.0, held.0, is_admitted, now);
            }
            self.advance(place.queue, cx);
        }
    }

    /// The request is over. `attempt` is its last, if that is still open.
    pub fn end(&mut self, id: RequestId, attempt: Option<Attempt>, cx: &mut Context<impl Shared>) {
        self.attempts.remove(&id);
        if let Some(waiter) = self.remove(id) {
            self.advance(waiter.place.queue, cx);
        }
        let held = attempt.iter().filter(|it| it.is_admitted).flat_map(|it| &it.claims);
        for Permit { place, .. } in permits(held.map(|(claim, _)| claim)) {
            self.queues
                .get_mut(&place.queue)
                .into_iter()
                .for_each(|it| it.on_release(place.line.sharer));
            self.advance(place.queue, cx);
        }
    }

    pub fn on_tick(&mut self, cx: &mut Context<impl Shared>) {
        let now = cx.now.monotonic;
        while let Some(&(due, id)) = self.deadlines.first().filter(|(due, _)| *due <= now) {
            self.deadlines.remove(&(due, id));
            // One that is trying has its answer within `redis.timeout`.
            if let Some(queue) =
                self.waiters.get(&id).filter(|it| !it.is_trying).map(|it| it.place.queue)
            {
                self.refuse(id, cx.out);
                self.advance(queue, cx);
            }
        }
        let due = self.queues.iter().filter(|(_, queue)| queue.next_poll <= now);
        for name in due.map(|(name, _)| *name).collect::<Vec<_>>() {
            let Some(queue) = self.queues.get_mut(&name) else { continue };
            let (counter, limit) = (Rc::clone(&queue.counter), queue.highest_limit());
            queue.poll(now).into_iter().for_each(|id| self.retry(id, cx.out));
            // Another worker may have let a modest sharer into a full queue.
            while counter.rule.sharers.is_some() && self.make_room(&counter, limit, None, cx) {}
            self.advance(name, cx);
        }
        self.next_poll = self.queues.values().map(|queue| queue.next_poll).min();
    }

    fn refusal(&self, place: Place) -> Option<&Verdict> {
        self.queues.get(&place.queue)?.refusal(place.line)
    }

    /// The place's line must exist. `before` is how the request waited until its last attempt.
    fn enqueue(
        &mut self,
        id: RequestId,
        claims: Vec<Claim>,
        before: Option<&Waiter>,
        place: Place,
        counter: &Counter,
        cx: &mut Context<impl Shared>,
    ) {
        self.serial += 1;
        let arrival = before.map_or((self.serial, cx.now.monotonic), |it| it.arrival);
        let deadline = arrival.1 + counter.rule.longest_wait().unwrap_or_default();
        self.queues
            .get_mut(&place.queue)
            .into_iter()
            .for_each(|it| it.join(place.line, (arrival.0, id)));
        self.waiters.insert(id, Waiter { claims, arrival, place, deadline, is_trying: false });
        self.deadlines.insert((deadline, id));
        if deadline <= cx.now.monotonic || self.waiters.len() > MAX_WAITING {
            self.refuse(id, cx.out);
        } else if before.is_none_or(|it| it.place.queue != place.queue) {
            self.make_room(counter, counter.quota.limit, Some(id), cx);
        }
    }

    /// Refuses one request if the proxy's queue is too long, and says whether it did. Under `fairAmong` that is the
    /// newest of the sharer with most waiting, and is left to the worker that has it.
    fn make_room(
        &mut self,
        counter: &Counter,
        limit: i64,
        newcomer: Option<RequestId>,
        cx: &mut Context<impl Shared>,
    ) -> bool {
        let (Some(queue), Settings::Concurrency { queue: length, .. }) =
            (self.queues.get(&counter.id()), &counter.rule.settings)
        else {
            return false;
        };
        let own = queue.waiting();
        let others = waiting::exchange(cx.table, counter, self.worker, own, cx.now);
        let victim = match counter.rule.sharers {
            _ if own.all + others.all <= length.unwrap_or(limit) => None,
            Some(_) => queue.most_crowding().filter(|_| own.most >= others.most),
            None => newcomer,
        };
        victim.map(|id| self.refuse(id, cx.out)).is_some()
    }

    fn refuse(&mut self, id: RequestId, out: &mut Output) {
        if let Some(verdict) =
            self.remove(id).and_then(|waiter| self.refusal(waiter.place).cloned())
        {
            out.count(Metric::Rule(verdict.rule.id, RuleCount::Refused));
            self.refused.push_back((id, verdict));
        }
    }

    fn remove(&mut self, id: RequestId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        self.deadlines.remove(&(waiter.deadline, id));
        self.queues.get_mut(&waiter.place.queue)?.leave(waiter.place.line, (waiter.arrival.0, id));
        Some(waiter)
    }

    fn retry(&mut self, id: RequestId, out: &mut Output) {
        if let Some(waiter) = self.waiters.get_mut(&id) {
            self.serial += 1;
            let attempt =
                (self.serial % u64::from(u32::MAX) + 1) << RequestId::BITS | u64::from(id);
            waiter.is_trying = true;
            self.attempts.insert(id, attempt);
            out.emit(Event::Retry(attempt, waiter.claims.clone()));
        }
    }

    /// Follows any change to a queue: lets those try that would pass, and tells the other workers its length.
    fn advance(&mut self, name: CounterId, cx: &mut Context<impl Shared>) {
        while let Some(id) = self.queues.get_mut(&name).and_then(Queue::next_to_pass) {
            self.retry(id, cx.out);
        }
        let Some(queue) = self.queues.get_mut(&name) else { return };
        queue.tidy();
        waiting::exchange(cx.table, &queue.counter, self.worker, queue.waiting(), cx.now);
        if queue.is_empty() {
            self.queues.remove(&name);
        } else if self.next_poll.is_none_or(|next| queue.next_poll < next) {
            self.next_poll = Some(queue.next_poll);
        }
    }
}
