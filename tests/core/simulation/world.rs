//! Plays the part of Envoy, the network and the clients.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use weir::engine::{Engine, RequestId, Settlement, Verdict};
use weir::limit::Units;
use weir::policy::Policy;
use weir::request::Claim;
use weir::time::{MILLISECOND, Micros, SECOND};

use super::redis::{Redis, commands};
use super::scenario::{END, Failure, LAST_REQUEST, SERVICE_TIME, Scenario, Weather};
use super::traffic::{self, Arrival};
use crate::fixtures::{Memory, START, at, policy, request};

pub struct World {
    pub scenario: Scenario,
    pub policies: [Rc<Policy>; 2],
    /// Every engine that has run.
    pub roots: Vec<Root>,
    pub memories: Vec<Memory>,
    pub redis: [Redis; 2],
    pub requests: Vec<Request>,
    /// The most messages that any stream has had unanswered.
    pub most_unanswered: usize,
    /// For each worker and policy, the root that takes new requests.
    current: Vec<[usize; 2]>,
    random: Rng,
    now: Micros,
    /// How far Redis's clock is behind.
    lag: Micros,
    events: BTreeMap<(Micros, usize), Event>,
    scheduled: usize,
}

/// One policy on one worker.
pub struct Root {
    pub engine: Engine<Memory>,
    pub life: Life,
    policy: usize,
    open_requests: usize,
    /// These count up, so that events for an old stream or timer can be told apart.
    stream: u32,
    timer: u32,
    unanswered: usize,
    /// A stream keeps its order in each direction.
    last_arrival: Micros,
    last_reply: Micros,
    is_waking: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    Serving,
    /// Envoy tells it nothing until its last request has ended.
    Replaced,
    Retiring {
        until: Micros,
    },
    Deleted,
}

#[derive(Debug)]
pub struct Request {
    pub worker: usize,
    pub policy: usize,
    pub claims: Vec<Claim>,
    pub final_cost: Option<i64>,
    pub arrived: Micros,
    pub verdict: Option<(Micros, Verdict)>,
    pub ended: Option<Micros>,
    root: usize,
}

enum Event {
    Arrive(usize),
    End(usize),
    Wake(usize),
    Tick { root: usize, timer: u32 },
    Reach { root: usize, stream: u32, message: Vec<u8> },
    Answer { root: usize, stream: u32, message: Option<Vec<u8>> },
    FlushScripts,
    StepClock(Micros),
    ReplacePolicy,
}

impl World {
    pub fn run(scenario: Scenario) -> Self {
        let mut world = Self {
            policies: scenario.policies.each_ref().map(|text| Rc::new(policy(text))),
            roots: Vec::new(),
            memories: (0..scenario.proxies).map(|_| Memory::default()).collect(),
            redis: Default::default(),
            requests: Vec::new(),
            most_unanswered: 0,
            current: Vec::new(),
            random: Rng::with_seed(!scenario.seed),
            now: 0,
            lag: 0,
            events: BTreeMap::new(),
            scheduled: 0,
            scenario,
        };
        for worker in 0..world.scenario.proxies * world.scenario.workers {
            let roots = [0, 1].map(|policy| world.configure(worker, policy));
            world.current.push(roots);
        }
        world.plan();
        while let Some(((time, _), event)) =
            world.events.pop_first().filter(|((time, _), _)| *time < END)
        {
            world.now = time;
            world.handle(event);
        }
        world
    }

    fn configure(&mut self, worker: usize, policy: usize) -> usize {
        let memory = self.memories[worker / self.scenario.workers].clone();
        self.roots.push(Root {
            engine: Engine::new(Rc::clone(&self.policies[policy]), memory, self.random.u64(..)),
            life: Life::Serving,
            policy,
            open_requests: 0,
            stream: 0,
            timer: 0,
            unanswered: 0,
            last_arrival: 0,
            last_reply: 0,
            is_waking: false,
        });
        self.roots.len() - 1
    }

    fn plan(&mut self) {
        let arrivals = traffic::plan(&self.scenario, &mut self.random);
        for (place, Arrival { path, policy, worker, time, final_cost }) in
            arrivals.into_iter().enumerate()
        {
            let claims = request(path).claims(&self.policies[policy]);
            let (verdict, ended) = (None, None);
            self.requests.push(Request {
                worker,
                policy,
                claims,
                final_cost,
                arrived: time,
                verdict,
                ended,
                root: 0,
            });
            self.schedule(time, Event::Arrive(place));
            if self.is_unlucky(20) {
                let patience = self.random.i64(1..5 * MILLISECOND);
                self.schedule(time + patience, Event::End(place));
            }
        }
        let times = [(); 3].map(|()| self.random.i64(0..LAST_REQUEST));
        self.schedule(times[0], Event::FlushScripts);
        self.schedule(times[1], Event::FlushScripts);
        if self.random.bool() {
            self.schedule(times[2], Event::StepClock(10 * SECOND));
            self.schedule(times[2] + SECOND, Event::StepClock(0));
        }
        if let Some(time) = self.scenario.replaced_at {
            self.schedule(time, Event::ReplacePolicy);
        }
    }

    pub fn clock_stepped(&self) -> bool {
        self.lag != 0
    }

    fn schedule(&mut self, time: Micros, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    fn is_unlucky(&mut self, one_in: u32) -> bool {
        self.scenario.weather == Weather::Rough
            && self.now < LAST_REQUEST
            && self.random.u32(..one_in) == 0
    }

    fn hop(&mut self) -> Micros {
        let longest =
            if self.is_unlucky(40) { 300 * MILLISECOND } else { self.scenario.longest_hop };
        self.random.i64(20..=longest)
    }

    fn handle(&mut self, event: Event) {
        let now = at(self.now);
        match event {
            Event::Wake(root) | Event::Tick { root, .. } | Event::Answer { root, .. }
                if self.roots[root].life == Life::Deleted => {}
            Event::Arrive(place) => {
                let request = &mut self.requests[place];
                let root = self.current[request.worker][request.policy];
                request.root = root;
                self.roots[root].open_requests += 1;
                if let Some(verdict) =
                    self.roots[root].engine.begin(place as RequestId, request.claims.clone(), now)
                {
                    self.conclude(place, verdict);
                }
                self.follow_up(root);
            }
            Event::End(place) if self.requests[place].ended.is_none() => self.end(place),
            Event::Wake(root) => {
                self.roots[root].is_waking = false;
                self.poll(root);
            }
            Event::Tick { root, timer } if timer == self.roots[root].timer => {
                if self.roots[root].engine.on_tick(now) {
                    self.reopen(root);
                }
                self.poll(root);
                self.wind_down(root);
            }
            Event::Reach { root, stream, message } => self.reach_redis(root, stream, message),
            Event::Answer { root, stream, message } if stream == self.roots[root].stream => {
                match message {
                    Some(message) => {
                        self.roots[root].unanswered -= 1;
                        self.roots[root].engine.on_message(&message, now);
                    }
                    None => {
                        self.reopen(root);
                        self.roots[root].engine.on_stream_closed(true, now);
                    }
                }
                self.poll(root);
            }
            Event::FlushScripts => self.redis[0].has_script = false,
            // It ends one microsecond behind, to leave a trace.
            Event::StepClock(lag) => self.lag = lag.max(1),
            Event::ReplacePolicy => (0..self.current.len()).for_each(|worker| self.replace(worker)),
            Event::End(_) | Event::Tick { .. } | Event::Answer { .. } => {}
        }
    }

    fn end(&mut self, place: usize) {
        let (request, id, now) = (&mut self.requests[place], place as RequestId, at(self.now));
        request.ended = Some(self.now);
        let root = request.root;
        let engine = &mut self.roots[root].engine;
        if let Some(cost) = request.final_cost.filter(|_| request.passed()) {
            let settlement = match cost {
                _ if !request.is_under("guesses") => Settlement::Cost(Units(cost)),
                0 => Settlement::Reset,
                _ => Settlement::Confirmed,
            };
            engine.settle(id, request.claims[0].counter.rule.id, settlement, now);
        }
        if !engine.try_forget(id) {
            engine.end(id, now);
        }
        self.roots[root].open_requests -= 1;
        self.follow_up(root);
        self.wind_down(root);
    }

    fn replace(&mut self, worker: usize) {
        let new = self.configure(worker, 0);
        let old = std::mem::replace(&mut self.current[worker][0], new);
        self.roots[new].engine.on_traffic(at(self.now));
        self.follow_up(new);
        self.roots[old].life = Life::Replaced;
        self.wind_down(old);
    }

    /// Takes a replaced policy as far towards its deletion as the host would.
    fn wind_down(&mut self, place: usize) {
        let root = &mut self.roots[place];
        if root.life == Life::Replaced && root.open_requests == 0 {
            root.engine.retire(at(self.now));
            root.life = Life::Retiring { until: self.now + 2 * SECOND };
            self.poll(place);
        }
        let root = &mut self.roots[place];
        if matches!(root.life, Life::Retiring { until } if until <= self.now || root.engine.is_idle())
        {
            root.life = Life::Deleted;
        }
    }

    fn reopen(&mut self, root: usize) {
        self.roots[root].stream += 1;
        self.roots[root].unanswered = 0;
    }

    fn reach_redis(&mut self, root: usize, stream: u32, message: Vec<u8>) {
        let (commands, policy) = (commands(&message), self.roots[root].policy);
        let (is_lost, is_cut) = (self.is_unlucky(60), self.is_unlucky(60));
        let redis = &mut self.redis[policy];
        let replies = match self.scenario.outage_at(self.now).filter(|_| policy == 0) {
            Some((span, Failure::Frozen)) => {
                return self.schedule(span.end, Event::Reach { root, stream, message });
            }
            Some((_, Failure::Refusing)) => b"-upstream failure\r\n".repeat(commands.len()),
            Some((_, Failure::ReadOnly)) => b"-READONLY replica\r\n".repeat(commands.len()),
            None if is_lost => Vec::new(),
            None => {
                let keys: usize = commands.iter().map(|command| command.len() - 4).sum();
                redis.busy_until = redis.busy_until.max(self.now) + keys as Micros * SERVICE_TIME;
                let (time, sharded) =
                    (START + self.now - self.lag, self.policies[policy].redis.sharded);
                commands.iter().flat_map(|command| redis.run(command, time, sharded)).collect()
            }
        };
        let time = (redis.busy_until.max(self.now) + self.hop()).max(self.roots[root].last_reply);
        self.roots[root].last_reply = time;
        self.schedule(
            time,
            Event::Answer { root, stream, message: (!is_lost && !is_cut).then_some(replies) },
        );
    }

    fn poll(&mut self, root: usize) {
        while let Some(message) = self.roots[root].engine.poll_message(at(self.now)) {
            let time = (self.now + self.hop()).max(self.roots[root].last_arrival);
            self.roots[root].last_arrival = time;
            self.roots[root].unanswered += 1;
            self.most_unanswered = self.most_unanswered.max(self.roots[root].unanswered);
            self.schedule(time, Event::Reach { root, stream: self.roots[root].stream, message });
        }
        while let Some((id, verdict)) = self.roots[root].engine.poll_verdict() {
            self.conclude(id as usize, verdict);
        }
        self.follow_up(root);
    }

    fn conclude(&mut self, place: usize, verdict: Verdict) {
        let (request, passes) = (&mut self.requests[place], verdict.outcome.passes());
        if let Some((_, earlier)) = &request.verdict {
            let has_shadow = request.claims.len() > 1 || request.is_under("trial");
            assert!(has_shadow && earlier.outcome.passes() && passes, "a request is answered once");
            return;
        }
        request.verdict = Some((self.now, verdict));
        let duration = if passes { self.random.i64(1..SECOND) } else { 1 };
        self.schedule(self.now + duration, Event::End(place));
    }

    fn follow_up(&mut self, place: usize) {
        let root = &mut self.roots[place];
        root.engine.drain_signals().for_each(drop);
        let (has_work, wait) =
            (root.engine.has_work(at(self.now)), root.engine.poll_timer(at(self.now)));
        if has_work && !std::mem::replace(&mut root.is_waking, true) {
            self.schedule(self.now + 10, Event::Wake(place));
        }
        if let Some(wait) = wait {
            self.roots[place].timer += 1;
            let time = self.now + wait.0 + self.random.i64(0..4 * MILLISECOND);
            self.schedule(time, Event::Tick { root: place, timer: self.roots[place].timer });
        }
    }
}

impl Request {
    pub fn passed(&self) -> bool {
        self.verdict.as_ref().is_some_and(|(_, verdict)| verdict.outcome.passes())
    }

    /// Whether this is the first rule that applies to it.
    pub fn is_under(&self, rule: &str) -> bool {
        self.claims[0].counter.rule.name == rule
    }

    pub fn answered(&self) -> Micros {
        self.verdict.as_ref().unwrap().0
    }
}
