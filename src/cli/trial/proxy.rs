//! One proxy in virtual time, which counts in its own memory what a fleet would count in Redis. The
//! module runs in a sandbox, and this plays its clients, its upstream and its timer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use weir_core::engine::{Metric, RuleCount, Verdict};
use weir_core::lifecycle::{ContextId, Flow, MetricId};
use weir_core::policy::{Policy, RuleId, Store};
use weir_core::request::{Claim, HeaderMap, Rejection, Request, Source};
use weir_core::sandbox::{self, Downstream, Effect, Memory, Sandbox};
use weir_core::time::{Monotonic, Now, Span, Wall};

pub struct Proxy {
    sandbox: Sandbox,
    policy: Rc<Policy>,
    root: ContextId,
    metrics: FxHashMap<MetricId, Metric>,
    now: Wall,
    next_tick: Wall,
    tick_period: Span,
    /// The requests that wait for their turn, with how long the upstream will then take.
    held: FxHashMap<ContextId, Span>,
    /// Those at the upstream, by when it answers.
    open: BTreeSet<(Wall, ContextId)>,
    pub evictions: u64,
}

/// What the upstream answers, if a request reaches it.
pub struct Response {
    pub status: u16,
    /// Envoy gives it, for want of an upstream.
    pub is_unreached: bool,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// From the request's arrival there until this has ended.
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

impl Decision {
    /// Weir also answers a request for its `quotaEndpoint`.
    pub fn is_refused(&self) -> bool {
        !self.refused_by.is_empty() || self.refusal.is_some_and(|status| status >= 400)
    }
}

/// The policy as a [`Proxy`] must run it.
pub fn in_memory(mut policy: Policy) -> Rc<Policy> {
    (policy.store, policy.local.max_keys) = (Store::Local, 10_000_000);
    Rc::new(policy)
}

fn clocks(time: Wall) -> Now {
    Now { monotonic: Monotonic(time.0), wall: time }
}

impl Proxy {
    pub fn new(policy: &Rc<Policy>, now: Wall) -> Self {
        let mut sandbox = Sandbox::new(Memory::default(), 0, clocks(now));
        let root = sandbox.start(policy, "");
        let of_rules =
            policy.rules.iter().flat_map(|rule| RuleCount::ALL.map(|it| Metric::Rule(rule.id, it)));
        let metrics = of_rules.chain([Metric::CacheEvictions]).filter_map(|metric| {
            Some((sandbox.with_limiter(root, |limiter| limiter.metric_id(metric))??, metric))
        });
        let (metrics, policy) = (metrics.collect(), Rc::clone(policy));
        let (tick_period, held, open, evictions) = Default::default();
        Self {
            sandbox,
            policy,
            root,
            metrics,
            now,
            next_tick: now,
            tick_period,
            held,
            open,
            evictions,
        }
    }

    pub fn now(&self) -> Wall {
        self.now
    }

    /// Time never goes back. Ticks matter only while a request is open.
    pub fn wait_until(&mut self, time: Wall) {
        while !(self.open.is_empty() && self.held.is_empty()) {
            let answered = self.open.first().copied().filter(|(due, _)| *due <= self.next_tick);
            let due = answered.map_or(self.next_tick, |(due, _)| due);
            if time < due {
                break;
            }
            self.advance(due);
            match answered {
                Some(entry @ (_, context)) => {
                    self.open.remove(&entry);
                    self.end(context);
                }
                None => {
                    self.next_tick = self.now + self.tick_period;
                    self.sandbox.tick(self.root);
                }
            }
            self.carry_out_effects();
        }
        self.advance(time);
    }

    pub fn request(&mut self, request: Rc<dyn Source>, response: &Response) -> Decision {
        let context = self.create(request, response);
        let flow = self.sandbox.request(context);
        self.follow(context, flow, response.after)
    }

    /// For a request of which only its claims have been kept.
    pub fn judged_request(
        &mut self,
        claims: Vec<Claim>,
        rejections: &[Rejection],
        response: &Response,
    ) -> Decision {
        // When it ends matters only if that can give something back.
        let after = if claims.iter().any(|it| it.counter.rule.refunds()) {
            response.after
        } else {
            Span::ZERO
        };
        let headers = Rc::new(HeaderMap::default());
        let context = self.create(headers.clone(), response);
        let (policy, now) = (Rc::clone(&self.policy), clocks(self.now));
        let request = Request::new(&policy, &*headers);
        let flow = self
            .sandbox
            .with_limiter(context, |it| it.admit(context, &request, claims, rejections, now));
        self.follow(context, flow.unwrap_or(Flow::Continue), after)
    }

    fn create(&mut self, request: Rc<dyn Source>, response: &Response) -> ContextId {
        let downstream: Rc<RefCell<Downstream>> = Downstream::new(request);
        downstream.borrow_mut().response = response.in_sandbox();
        downstream.borrow_mut().details = response.details();
        self.sandbox.create(self.root, &downstream)
    }

    fn follow(&mut self, context: ContextId, flow: Flow, after: Span) -> Decision {
        let verdict =
            self.sandbox.with_limiter(context, |limiter| limiter.verdict(context).cloned());
        let decision = Decision { verdict: verdict.flatten(), ..self.carry_out_effects() };
        match flow {
            Flow::Pause if decision.refusal.is_none() => _ = self.held.insert(context, after),
            Flow::Continue if after > Span::ZERO => {
                _ = self.open.insert((self.now + after, context))
            }
            _ => self.end(context),
        }
        self.carry_out_effects();
        decision
    }

    fn end(&mut self, context: ContextId) {
        self.sandbox.respond(context);
        self.sandbox.finish(context);
    }

    fn advance(&mut self, time: Wall) {
        self.now = self.now.max(time);
        self.sandbox.set_time(clocks(self.now));
    }

    fn carry_out_effects(&mut self) -> Decision {
        let mut decision = Decision::default();
        while let Some(effect) = self.sandbox.next_effect() {
            match effect {
                Effect::Reply(_, status) => decision.refusal = Some(status),
                Effect::Resume(context) => self
                    .open
                    .extend(self.held.remove(&context).map(|after| (self.now + after, context))),
                Effect::SetTick(_, period) => {
                    self.tick_period = period.unwrap_or_default();
                    self.next_tick = self.now + self.tick_period;
                }
                Effect::Wake(root, queue) => {
                    _ = self.sandbox.with_limiter(root, |it| it.on_woken(queue))
                }
                Effect::Count(id, count) => match self.metrics.get(&id) {
                    Some(Metric::Rule(rule, RuleCount::Refused)) => decision.refused_by.push(*rule),
                    Some(Metric::Rule(rule, RuleCount::WouldRefuse)) => {
                        decision.would_refuse.push(*rule)
                    }
                    Some(Metric::CacheEvictions) => self.evictions += count,
                    _ => {}
                },
                Effect::Send(..) | Effect::FinishRoot(_) => {}
            }
        }
        decision
    }
}

impl Response {
    /// As Envoy would explain it.
    pub fn details(&self) -> &'static str {
        if self.is_unreached { "no_healthy_upstream" } else { "" }
    }

    fn in_sandbox(&self) -> sandbox::Response {
        let mut response =
            sandbox::Response { headers: self.headers.clone(), body: self.body.clone() };
        response.headers.set(":status", itoa::Buffer::new().format(self.status).as_bytes());
        response
    }
}
