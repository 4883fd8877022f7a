//! Plays the part of Envoy's event loop and the network, around a sandbox for each worker.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use weir_core::lifecycle::{ContextId, QueueId, StreamId};
use weir_core::policy::Policy;
use weir_core::sandbox::{Effect, Sandbox};
use weir_core::stored::slots::hash_slot;
use weir_core::time::{MILLISECOND, Micros, SECOND};

use super::client::Request;
use super::scenario::{
    Failure, LAST_REQUEST, MAIN, SECOND_FILTER, SERVICE_TIME, Scenario, Weather,
};
use super::{traffic, wire};
use crate::fixtures::{Memory, START, at};
use crate::support::yaml;
use crate::virtual_redis::{VirtualRedis, commands};

pub struct World {
    pub scenario: Scenario,
    pub policies: [Rc<Policy>; 4],
    /// The same in JSON, as Envoy hands them over.
    texts: [String; 4],
    pub workers: Vec<Worker>,
    pub memories: Vec<Memory>,
    /// With a server for each policy, but for the second filter's, which shares the main one's.
    pub redis: RefCell<VirtualRedis>,
    /// Each server runs one call at a time.
    busy_until: [Micros; 4],
    /// The items whose answer has not reached their sender, or said only that they may have run.
    pub unanswered_items: BTreeMap<MessageId, Vec<(wire::Item, Fate)>>,
    pub requests: Vec<Request>,
    /// The most messages that any stream has had unanswered.
    pub most_unanswered: usize,
    pub random: Rng,
    pub now: Micros,
    /// How far Redis's clock is behind.
    lag: Micros,
    events: BTreeMap<(Micros, usize), Event>,
    scheduled: usize,
}

pub struct Worker {
    pub sandbox: Sandbox<Memory>,
    pub roots: BTreeMap<ContextId, Root>,
    /// For each policy, the root that takes new requests.
    pub current: BTreeMap<usize, ContextId>,
    /// The request that each context is of, and its root.
    pub contexts: BTreeMap<ContextId, (usize, ContextId)>,
    unanswered: BTreeMap<StreamId, usize>,
}

#[derive(Default)]
pub struct Root {
    policy: usize,
    pub open_requests: usize,
    is_retiring: bool,
    /// Its period, and a count that tells its events from an earlier timer's.
    timer: (Micros, u32),
    /// A stream keeps its order in each direction.
    last_arrival: Micros,
    last_reply: Micros,
}

type MessageId = usize;

/// What became of an item in Redis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Ran,
    NeverRan,
}

/// A worker and one of its roots.
type Place = (usize, ContextId);

pub enum Event {
    /// A request comes to the first filter.
    Enter(usize),
    /// The upstream answers it.
    Answer(usize),
    /// Its client leaves.
    Leave(usize),
    Wake(Place, QueueId),
    Tick(Place, u32),
    /// With the root's policy, since it may be gone by then.
    Reach(Place, usize, StreamId, Vec<u8>),
    /// With the message that it answers, if it says for certain what became of that.
    Reply(Place, StreamId, Option<Vec<u8>>, Option<MessageId>),
    FlushScripts,
    StepClock(Micros),
    ReplacePolicy,
}

impl World {
    pub fn run(scenario: Scenario, mut redis: VirtualRedis) -> Self {
        redis.flush_all();
        let texts = scenario.policies.each_ref().map(|text| yaml(text).to_string());
        let mut world = Self {
            policies: texts.each_ref().map(|it| Policy::from_json(it.as_bytes()).unwrap().into()),
            texts,
            workers: Vec::new(),
            memories: (0..scenario.proxies).map(|_| Memory::default()).collect(),
            redis: redis.into(),
            busy_until: [0; _],
            unanswered_items: BTreeMap::new(),
            requests: Vec::new(),
            most_unanswered: 0,
            random: Rng::with_seed(!scenario.seed),
            now: 0,
            lag: 0,
            events: BTreeMap::new(),
            scheduled: 0,
            scenario,
        };
        for worker in 0..world.scenario.proxies * world.scenario.workers {
            let memory = world.memories[worker / world.scenario.workers].clone();
            let sandbox = Sandbox::new(memory, world.random.u64(..), at(0));
            let (roots, current, contexts, unanswered) = Default::default();
            world.workers.push(Worker { sandbox, roots, current, contexts, unanswered });
            // The main policy comes last, and so is its domain's newest.
            (0..world.scenario.running).rev().for_each(|policy| world.configure(worker, policy));
        }
        world.plan();
        super::books::buy_credit(&mut world);
        let end = world.scenario.end();
        while let Some(((time, _), event)) =
            world.events.pop_first().filter(|((time, _), _)| *time < end)
        {
            world.now = time;
            world.handle(event);
        }
        world
    }

    pub fn clock_stepped(&self) -> bool {
        self.lag != 0
    }

    pub fn schedule(&mut self, time: Micros, event: Event) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), event);
    }

    /// Calls the module on a worker, and carries out what it asks for.
    pub fn on<T>(&mut self, worker: usize, call: impl FnOnce(&mut Sandbox<Memory>) -> T) -> T {
        let sandbox = &mut self.workers[worker].sandbox;
        sandbox.set_time(at(self.now));
        let result = call(sandbox);
        let effects: Vec<Effect> = std::iter::from_fn(|| sandbox.next_effect()).collect();
        let releases =
            effects.iter().filter(|it| matches!(it, Effect::Resume(_) | Effect::Reply(..)));
        assert!(releases.count() <= 32, "so many at once would overflow V8's stack");
        effects.into_iter().for_each(|effect| self.carry_out(worker, effect));
        result
    }

    /// Envoy tells a replaced root nothing until its last request has ended.
    pub fn retire_if_due(&mut self, (worker, id): Place) {
        let Worker { roots, current, .. } = &mut self.workers[worker];
        let is_due = |root: &&mut Root| root.open_requests == 0 && current[&root.policy] != id;
        if roots
            .get_mut(&id)
            .filter(is_due)
            .is_some_and(|it| !std::mem::replace(&mut it.is_retiring, true))
            && self.on(worker, |sandbox| sandbox.finish(id))
        {
            self.workers[worker].roots.remove(&id);
        }
    }

    fn configure(&mut self, worker: usize, policy: usize) {
        let Worker { sandbox, roots, current, .. } = &mut self.workers[worker];
        sandbox.set_time(at(self.now));
        let root = sandbox.start(&self.policies[policy], &self.texts[policy]);
        roots.insert(root, Root { policy, ..Root::default() });
        let replaced = current.insert(policy, root);
        self.on(worker, |_| ());
        replaced.into_iter().for_each(|old| self.retire_if_due((worker, old)));
    }

    fn plan(&mut self) {
        for (place, arrival) in
            traffic::plan(&self.scenario, &mut self.random).into_iter().enumerate()
        {
            let time = arrival.time;
            self.requests.push(Request::new(arrival, &self.policies));
            self.schedule(time, Event::Enter(place));
            if self.is_unlucky(20) {
                let patience = self.random.i64(1..5 * MILLISECOND);
                self.schedule(time + patience, Event::Leave(place));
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

    fn root(&mut self, (worker, root): Place) -> Option<&mut Root> {
        self.workers[worker].roots.get_mut(&root)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Enter(place) => self.enter(place),
            Event::Answer(place) => self.answer(place),
            Event::Leave(place) => self.end(place),
            Event::Wake((worker, root), queue) => {
                self.on(worker, |sandbox| sandbox.with_limiter(root, |it| it.on_woken(queue)));
            }
            Event::Tick(place @ (worker, root), count) => {
                if let Some((period, _)) =
                    self.root(place).map(|it| it.timer).filter(|it| it.1 == count)
                {
                    self.set_timer(place, period);
                    self.on(worker, |sandbox| sandbox.tick(root));
                }
            }
            Event::Reach(place, policy, stream, message) => {
                self.reach_redis(place, policy, stream, message)
            }
            Event::Reply((worker, root), stream, message, answered) => {
                let is_heard =
                    self.workers[worker].sandbox.with_limiter(root, |it| it.has_stream(stream));
                answered
                    .filter(|_| is_heard == Some(true))
                    .and_then(|id| self.unanswered_items.remove(&id));
                *self.workers[worker].unanswered.get_mut(&stream).unwrap() -= 1;
                self.on(worker, |sandbox| {
                    sandbox.with_limiter(root, |limiter| match message {
                        Some(message) => limiter.on_message(stream, &message),
                        None => limiter.on_stream_closed(stream),
                    })
                });
            }
            Event::FlushScripts => self.redis.borrow_mut().flush_scripts(MAIN),
            // It ends one microsecond behind, to leave a trace.
            Event::StepClock(lag) => self.lag = lag.max(1),
            Event::ReplacePolicy => (0..self.workers.len()).for_each(|it| self.configure(it, MAIN)),
        }
    }

    fn carry_out(&mut self, worker: usize, effect: Effect) {
        match effect {
            Effect::Resume(context) => self.on_resumed(worker, context),
            Effect::Reply(context, _) => self.on_refused(worker, context),
            Effect::SetTick(root, period) => {
                self.set_timer((worker, root), period.unwrap_or_default().0)
            }
            Effect::Wake(root, queue) => {
                self.schedule(self.now + 10, Event::Wake((worker, root), queue))
            }
            Effect::Send(root, stream, message) => {
                let time = self.now + self.hop();
                let last = &mut self.root((worker, root)).unwrap().last_arrival;
                *last = time.max(*last);
                let (time, place) = (*last, (worker, root));
                let unanswered = self.workers[worker].unanswered.entry(stream).or_default();
                *unanswered += 1;
                self.most_unanswered = self.most_unanswered.max(*unanswered);
                let policy = self.root(place).unwrap().policy;
                self.schedule(time, Event::Reach(place, policy, stream, message));
            }
            Effect::FinishRoot(root) => drop(self.workers[worker].roots.remove(&root)),
            Effect::Count(..) => {}
        }
    }

    /// Ticks come up to 4 ms late.
    fn set_timer(&mut self, place: Place, period: Micros) {
        let time = self.now + period + self.random.i64(0..4 * MILLISECOND);
        let Some(root) = self.root(place) else { return };
        root.timer = (period, root.timer.1 + 1);
        let tick = Event::Tick(place, root.timer.1);
        if period > 0 {
            self.schedule(time, tick);
        }
    }

    fn reach_redis(&mut self, place: Place, policy: usize, stream: StreamId, message: Vec<u8>) {
        let commands = commands(&message);
        let (is_lost, is_cut) = (self.is_unlucky(60), self.is_unlucky(60));
        let server = if policy == SECOND_FILTER { MAIN } else { policy };
        let (replies, fate, is_clear) = match self.scenario.outage_at(policy, self.now) {
            Some((span, Failure::Frozen)) => {
                return self.schedule(span.end, Event::Reach(place, policy, stream, message));
            }
            Some((_, Failure::Refusing)) => {
                (b"-upstream failure\r\n".repeat(commands.len()), Fate::NeverRan, false)
            }
            Some((_, Failure::ReadOnly)) => {
                (b"-READONLY replica\r\n".repeat(commands.len()), Fate::NeverRan, true)
            }
            None if is_lost => (Vec::new(), Fate::NeverRan, false),
            None => {
                for keys in commands.iter().map(|command| &command[3..command.len() - 1]) {
                    let is_in_one_slot =
                        keys.iter().all(|key| hash_slot(key) == hash_slot(keys[0]));
                    assert!(
                        is_in_one_slot || !self.policies[policy].redis.sharded,
                        "a call spans slots"
                    );
                    self.busy_until[server] =
                        self.busy_until[server].max(self.now) + keys.len() as Micros * SERVICE_TIME;
                }
                (
                    self.redis.borrow_mut().run(server, &message, START + self.now - self.lag),
                    Fate::Ran,
                    true,
                )
            }
        };
        let fate_of = |command: &Vec<&[u8]>| {
            if self.redis.borrow_mut().has_script(server, command) { fate } else { Fate::NeverRan }
        };
        let items = commands
            .iter()
            .flat_map(|it| wire::items(it).into_iter().zip(std::iter::repeat(fate_of(it))));
        self.scheduled += 1;
        let id = self.scheduled;
        self.unanswered_items.insert(id, items.collect());
        let time = self.busy_until[server].max(self.now) + self.hop();
        if let Some(Root { last_reply, .. }) = self.root(place) {
            *last_reply = time.max(*last_reply);
            let (time, replies) = (*last_reply, (!is_lost && !is_cut).then_some(replies));
            let answered = (is_clear && replies.is_some()).then_some(id);
            self.schedule(time, Event::Reply(place, stream, replies, answered));
        }
    }
}
