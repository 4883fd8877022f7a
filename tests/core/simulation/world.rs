//! Plays the part of Envoy, the network and the clients.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use weir::engine::{Engine, RequestId, Verdict};
use weir::policy::Policy;
use weir::request::Claim;
use weir::time::{MILLISECOND, Micros, SECOND};

use super::redis::{Redis, commands};
use super::scenario::{END, Failure, LAST_REQUEST, Scenario, Weather};
use crate::fixtures::{Memory, START, at, policy, request};

pub struct World {
    pub scenario: Scenario,
    pub policy: Rc<Policy>,
    pub workers: Vec<Worker>,
    pub memories: Vec<Memory>,
    pub redis: Redis,
    pub requests: Vec<Request>,
    /// The most messages that any stream has had unanswered.
    pub most_unanswered: usize,
    random: Rng,
    now: Micros,
    /// How far Redis's clock is behind.
    lag: Micros,
    events: BTreeMap<(Micros, usize), Event>,
    scheduled: usize,
}

pub struct Worker {
    pub engine: Engine<Memory>,
    /// These count up, so that events for an old stream or timer can be told apart.
    stream: u32,
    timer: u32,
    unanswered: usize,
    /// A stream keeps its order in each direction.
    last_arrival: Micros,
    last_reply: Micros,
}

#[derive(Debug)]
pub struct Request {
    pub worker: usize,
    pub claims: Vec<Claim>,
    pub arrived: Micros,
    pub verdict: Option<(Micros, Verdict)>,
    pub ended: Option<Micros>,
}

enum Event {
    Arrive(usize),
    End(usize),
    Wake(usize),
    Tick { worker: usize, timer: u32 },
    Reach { worker: usize, stream: u32, message: Vec<u8> },
    Answer { worker: usize, stream: u32, message: Option<Vec<u8>> },
    FlushScripts,
    StepClock(Micros),
}

impl World {
    pub fn run(scenario: Scenario) -> Self {
        let (mut random, policy) =
            (Rng::with_seed(!scenario.seed), Rc::new(policy(&scenario.policy)));
        let memories: Vec<Memory> = (0..scenario.proxies).map(|_| Memory::default()).collect();
        let workers = (0..scenario.proxies * scenario.workers).map(|place| {
            let engine = Engine::new(
                Rc::clone(&policy),
                memories[place / scenario.workers].clone(),
                random.u64(..),
            );
            Worker { engine, stream: 0, timer: 0, unanswered: 0, last_arrival: 0, last_reply: 0 }
        });
        let mut world = Self {
            workers: workers.collect(),
            scenario,
            policy,
            memories,
            redis: Redis::default(),
            requests: Vec::new(),
            most_unanswered: 0,
            random,
            now: 0,
            lag: 0,
            events: BTreeMap::new(),
            scheduled: 0,
        };
        world.plan();
        while let Some(((time, _), event)) =
            world.events.pop_first().filter(|((time, _), _)| *time < END)
        {
            world.now = time;
            world.handle(event);
        }
        world
    }

    fn plan(&mut self) {
        // A crowd on one worker makes a key busy enough to prefetch.
        let (crowd_start, crowded) =
            (self.random.i64(0..LAST_REQUEST - SECOND), self.random.usize(..self.workers.len()));
        for place in 0..330 {
            let (user, cost) = (self.random.u8(..6), self.random.u8(1..4));
            let anywhere = (
                self.random.usize(..self.workers.len()),
                self.random.i64(0..LAST_REQUEST / 50_000) * 50_000,
            );
            let (path, (worker, arrived)) = match place {
                ..130 => (format!("/quota?user={user}&team={}&cost={cost}", user % 2), anywhere),
                130..180 => ("/slots".to_owned(), anywhere),
                180..200 => ("/rate".to_owned(), anywhere),
                _ => (
                    "/rate".to_owned(),
                    (crowded, crowd_start + self.random.i64(0..300 * MILLISECOND)),
                ),
            };
            self.requests.push(Request {
                worker,
                claims: request(path).claims(&self.policy),
                arrived,
                verdict: None,
                ended: None,
            });
            self.schedule(arrived, Event::Arrive(place));
            if self.is_unlucky(20) {
                let patience = self.random.i64(1..5 * MILLISECOND);
                self.schedule(arrived + patience, Event::End(place));
            }
        }
        let times = [(); 3].map(|()| self.random.i64(0..LAST_REQUEST));
        self.schedule(times[0], Event::FlushScripts);
        self.schedule(times[1], Event::FlushScripts);
        if self.random.bool() {
            self.schedule(times[2], Event::StepClock(10 * SECOND));
            self.schedule(times[2] + SECOND, Event::StepClock(0));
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
        self.now + self.random.i64(20..=longest)
    }

    fn handle(&mut self, event: Event) {
        let now = at(self.now);
        match event {
            Event::Arrive(place) => {
                let Request { worker, ref claims, .. } = self.requests[place];
                if let Some(verdict) =
                    self.workers[worker].engine.begin(place as RequestId, claims.clone(), now)
                {
                    self.conclude(place, verdict);
                }
                self.follow_up(worker);
            }
            Event::End(place) if self.requests[place].ended.is_none() => {
                self.requests[place].ended = Some(self.now);
                let engine = &mut self.workers[self.requests[place].worker].engine;
                if !engine.try_forget(place as RequestId) {
                    engine.end(place as RequestId, now);
                }
                self.follow_up(self.requests[place].worker);
            }
            Event::Wake(worker) => self.poll(worker),
            Event::Tick { worker, timer } if timer == self.workers[worker].timer => {
                self.workers[worker].engine.on_tick(now);
                if self.workers[worker].engine.poll_stuck() {
                    self.reopen(worker);
                }
                self.poll(worker);
            }
            Event::Reach { worker, stream, message } => self.reach_redis(worker, stream, message),
            Event::Answer { worker, stream, message } if stream == self.workers[worker].stream => {
                match message {
                    Some(message) => {
                        self.workers[worker].unanswered -= 1;
                        self.workers[worker].engine.on_message(&message, now);
                    }
                    None => {
                        self.reopen(worker);
                        self.workers[worker].engine.on_stream_closed(true, now);
                    }
                }
                self.poll(worker);
            }
            Event::FlushScripts => self.redis.has_script = false,
            // It ends one microsecond behind, to leave a trace.
            Event::StepClock(lag) => self.lag = lag.max(1),
            Event::End(_) | Event::Tick { .. } | Event::Answer { .. } => {}
        }
    }

    fn reopen(&mut self, worker: usize) {
        self.workers[worker].stream += 1;
        self.workers[worker].unanswered = 0;
    }

    fn reach_redis(&mut self, worker: usize, stream: u32, message: Vec<u8>) {
        let commands = commands(&message);
        let (is_lost, is_cut) = (self.is_unlucky(60), self.is_unlucky(60));
        let replies = match self.scenario.outage_at(self.now) {
            Some((span, Failure::Frozen)) => {
                return self.schedule(span.end, Event::Reach { worker, stream, message });
            }
            Some((_, Failure::Refusing)) => b"-upstream failure\r\n".repeat(commands.len()),
            Some((_, Failure::ReadOnly)) => b"-READONLY replica\r\n".repeat(commands.len()),
            None if is_lost => Vec::new(),
            None => commands
                .iter()
                .flat_map(|it| {
                    self.redis.run(it, START + self.now - self.lag, self.scenario.sharded)
                })
                .collect(),
        };
        let time = self.hop().max(self.workers[worker].last_reply);
        self.workers[worker].last_reply = time;
        self.schedule(
            time,
            Event::Answer { worker, stream, message: (!is_lost && !is_cut).then_some(replies) },
        );
    }

    fn poll(&mut self, worker: usize) {
        while let Some(message) = self.workers[worker].engine.poll_message(at(self.now)) {
            let time = self.hop().max(self.workers[worker].last_arrival);
            self.workers[worker].last_arrival = time;
            self.workers[worker].unanswered += 1;
            self.most_unanswered = self.most_unanswered.max(self.workers[worker].unanswered);
            self.schedule(
                time,
                Event::Reach { worker, stream: self.workers[worker].stream, message },
            );
        }
        while let Some((id, verdict)) = self.workers[worker].engine.poll_verdict() {
            self.conclude(id as usize, verdict);
        }
        self.follow_up(worker);
    }

    fn conclude(&mut self, place: usize, verdict: Verdict) {
        assert!(
            self.requests[place].verdict.replace((self.now, verdict)).is_none(),
            "a request is answered once"
        );
        let duration = if verdict.outcome.passes() { self.random.i64(1..SECOND) } else { 1 };
        self.schedule(self.now + duration, Event::End(place));
    }

    fn follow_up(&mut self, worker: usize) {
        let engine = &mut self.workers[worker].engine;
        engine.drain_signals().for_each(drop);
        let (has_work, wait) = (engine.has_work(at(self.now)), engine.poll_timer(at(self.now)));
        if has_work {
            self.schedule(self.now + 10, Event::Wake(worker));
        }
        if let Some(wait) = wait {
            self.workers[worker].timer += 1;
            let lateness = self.random.i64(0..4 * MILLISECOND);
            self.schedule(
                self.now + wait + lateness,
                Event::Tick { worker, timer: self.workers[worker].timer },
            );
        }
    }
}
