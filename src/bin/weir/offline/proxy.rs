//! One proxy in virtual time, which counts in its own memory what a fleet would count in Redis.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use weir::cache::Shared;
use weir::engine::{Engine, Metric, RequestId, RuleCount, Signal, Verdict};
use weir::policy::{Policy, RuleId, Store};
use weir::request::{Claim, Header, Rejection};
use weir::response::{Observation, Watch};
use weir::time::{Monotonic, Now, Span, Wall};

pub struct Proxy {
    engine: Engine<Memory>,
    now: Wall,
    next_id: RequestId,
    next_tick: Wall,
    /// The requests in flight, by when they end, with what their responses will say.
    open: BTreeMap<(Wall, RequestId), Vec<Observation>>,
    pub evictions: u64,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<Header>,
    pub body: Vec<u8>,
    /// From the request's arrival until this has ended.
    pub after: Span,
}

#[derive(Default)]
pub struct Decision {
    /// The status of Weir's own reply, if it gives one.
    pub refusal: Option<u32>,
    /// The rules that refused, and the shadow rules that would have.
    pub refused_by: Vec<RuleId>,
    pub would_refuse: Vec<RuleId>,
    /// `None` if no rule counted the request, or it must wait for its turn.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Default)]
struct Memory(Rc<RefCell<FxHashMap<String, Vec<u8>>>>);

/// The policy as a [`Proxy`] must run it.
pub fn in_memory(mut policy: Policy) -> Rc<Policy> {
    (policy.store, policy.local.max_keys) = (Store::Local, 10_000_000);
    Rc::new(policy)
}

impl Proxy {
    pub fn new(policy: &Rc<Policy>, now: Wall) -> Self {
        let engine = Engine::new(Rc::clone(policy), Memory::default(), 0);
        Self { engine, now, next_id: 0, next_tick: now, open: BTreeMap::new(), evictions: 0 }
    }

    pub fn now(&self) -> Wall {
        self.now
    }

    /// Time never goes back.
    pub fn wait_until(&mut self, time: Wall) {
        while let Some(first) =
            self.open.first_entry().filter(|first| first.key().0.min(self.next_tick) <= time)
        {
            let (ends, id) = *first.key();
            self.now = self.now.max(ends.min(self.next_tick));
            if ends <= self.next_tick {
                let observations = first.remove();
                self.end(id, &observations);
            } else {
                // Permits are renewed on ticks.
                _ = self.engine.on_tick(self.clocks());
                while self.engine.poll_verdict().is_some() {}
                self.set_timer();
            }
        }
        self.now = self.now.max(time);
    }

    /// `response` is what the upstream answers, if the request reaches it.
    pub fn request(
        &mut self,
        claims: Vec<Claim>,
        rejections: &[Rejection],
        response: &Response,
    ) -> Decision {
        if let Some(it) = rejections.iter().find(|it| !it.rule.shadow) {
            return Decision {
                refusal: Some(it.objection.status()),
                refused_by: vec![it.rule.id],
                ..Decision::default()
            };
        }
        let mut decision = Decision {
            would_refuse: rejections.iter().map(|it| it.rule.id).collect(),
            ..Decision::default()
        };
        if claims.is_empty() {
            return decision;
        }
        let (id, watch) = (self.next_id, Watch::new(&claims));
        let stays_open =
            response.after > Span::ZERO && claims.iter().any(|claim| claim.counter.rule.refunds());
        self.next_id = id.wrapping_add(1);
        decision.verdict = self.engine.begin(id, claims, self.clocks());
        decision.refusal = decision
            .verdict
            .as_ref()
            .filter(|it| !it.outcome.passes())
            .map(|it| it.rule.refusal.status);
        for signal in self.engine.drain_signals() {
            match signal {
                Signal::Count(Metric::Rule(rule, RuleCount::Refused), _) => {
                    decision.refused_by.push(rule)
                }
                Signal::Count(Metric::Rule(rule, RuleCount::WouldRefuse), _) => {
                    decision.would_refuse.push(rule)
                }
                Signal::Count(Metric::CacheEvictions, count) => self.evictions += count,
                _ => {}
            }
        }
        match decision.refusal {
            Some(_) => self.end(id, &[]),
            None if stays_open => {
                self.open.insert((self.now + response.after, id), response.seen_by(watch));
                self.set_timer();
            }
            None => self.end(id, &response.seen_by(watch)),
        }
        decision
    }

    fn end(&mut self, id: RequestId, observations: &[Observation]) {
        observations
            .iter()
            .for_each(|it| self.engine.settle(id, it.rule, it.settlement, self.clocks()));
        if !self.engine.try_forget(id) {
            self.engine.end(id, self.clocks());
        }
    }

    fn set_timer(&mut self) {
        self.next_tick =
            self.engine.poll_timer(self.clocks()).map_or(self.next_tick, |wait| self.now + wait);
    }

    fn clocks(&self) -> Now {
        Now { monotonic: Monotonic(self.now.0), wall: self.now }
    }
}

impl Response {
    pub fn seen_by(&self, mut watch: Watch) -> Vec<Observation> {
        if !watch.is_active() {
            return Vec::new();
        }
        let header = |name: &str| match name {
            ":status" => Some(self.status.to_string().into_bytes()),
            _ => {
                self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.clone())
            }
        };
        let mut observations = watch.on_headers(header);
        watch.on_body(&self.body);
        observations.extend(watch.finish(true));
        observations
    }
}

impl Shared for Memory {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        self.0.borrow().get(cell).map_or((Vec::new(), None), |bytes| (bytes.clone(), Some(0)))
    }

    /// There is one worker, so no race to lose.
    fn swap(&self, cell: &str, bytes: &[u8], _version: Option<u32>) -> bool {
        let mut cells = self.0.borrow_mut();
        match cells.get_mut(cell) {
            Some(stored) => bytes.clone_into(stored),
            None => _ = cells.insert(cell.to_owned(), bytes.to_vec()),
        }
        true
    }
}
