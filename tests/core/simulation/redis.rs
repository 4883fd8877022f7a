//! A Redis that runs the scripts' Rust twins on the engine's real bytes.

use std::collections::BTreeMap;

use weir_core::limit::{
    AccountTerms, Algorithm, Detail, Op, Overage, Owner, Quota, Receipt, Sources, Tally, Units,
};
use weir_core::redis::resp::{self, Value};
use weir_core::redis::values;
use weir_core::time::{Micros, SECOND, Span, Wall};

use super::books::Books;

const SHADOW: u16 = 1;
const HAS_BAN: u16 = 2;
const BANS_ON_REFUSAL: u16 = 4;
const HAS_LIMIT: u16 = 8;
const LOCKS_OUT: u16 = 32;

#[derive(Default)]
pub struct Redis {
    pub states: BTreeMap<Vec<u8>, Vec<i64>>,
    pub books: BTreeMap<Vec<u8>, Books>,
    /// For counters, and for the heartbeat.
    pub has_scripts: [bool; 2],
    /// It runs one call at a time.
    pub busy_until: Micros,
    /// With when each lapses.
    proxies: BTreeMap<i64, Micros>,
}

#[derive(Clone)]
struct Shape {
    algorithm: Algorithm,
    key_count: usize,
    flags: u16,
    quota: Quota,
    op: Op,
    ban_for: Micros,
}

struct Item<'a> {
    /// The counter's is the first, and any ban's the last.
    keys: &'a [&'a [u8]],
    shape: Shape,
    tally: Tally,
}

/// The arguments of each command in a message.
pub fn commands(mut message: &[u8]) -> Vec<Vec<&[u8]>> {
    let mut commands = Vec::new();
    while !message.is_empty() {
        let after = resp::read(message).unwrap().1;
        let mut rest = &message[message.iter().position(|byte| *byte == b'\n').unwrap() + 1
            ..message.len() - after.len()];
        let mut arguments = Vec::new();
        while let Ok((Value::Bulk(argument), tail)) = resp::read(rest) {
            arguments.push(argument);
            rest = tail;
        }
        commands.push(arguments);
        message = after;
    }
    commands
}

pub fn is_heartbeat(command: &[&[u8]]) -> bool {
    command[3].windows(6).any(|it| it == b":mark{")
}

fn numbers(bytes: &mut &[u8], count: usize) -> Vec<i64> {
    values::unpack(bytes.split_off(..8 * count).unwrap()).unwrap().to_vec()
}

fn push_result(reply: &mut Vec<u8>, status: u8, state: &[i64]) {
    reply.push(status);
    reply.extend((state.len() as u16 * 8).to_le_bytes());
    reply.extend(values::pack(state));
}

impl Shape {
    fn read(bytes: &mut &[u8]) -> Self {
        let [op, algorithm, key_count, low, high, detail_count] =
            bytes.split_off(..6).unwrap().try_into().unwrap();
        let [limit, capacity, period, units, mark, ceiling, ban_for] =
            numbers(bytes, 7).try_into().unwrap();
        let (algorithm, units) = (Algorithm::ALL[usize::from(algorithm) - 1], Units(units));
        let detail = match (algorithm, numbers(bytes, detail_count.into()).as_slice()) {
            (Algorithm::LeakyBucket, &[delay]) => Detail::MaxDelay(delay),
            (Algorithm::BoundedBucket, [1]) => Detail::Bounded,
            (
                _,
                &[start, end, next_end, before, last, month_start, keep, overage, spends_credit],
            ) => {
                let seconds = |time| (time / SECOND) as u32;
                Detail::Account(AccountTerms {
                    edges: [before, start, end, next_end, last].map(seconds),
                    month_start: seconds(month_start),
                    keep: seconds(keep),
                    overage: Overage(overage),
                    spends_credit: spends_credit == 1,
                })
            }
            _ => Detail::None,
        };
        let op = match op {
            1 => Op::Take { cost: units, owner: Owner(mark) },
            2 if algorithm == Algorithm::Account => {
                let sources = Sources { credit: ceiling, overage: ban_for, overdraft: 0 };
                Op::Return { units, sources, at: Receipt(mark) }
            }
            3 if algorithm == Algorithm::Account => Op::Record {
                units,
                ceiling: (ban_for == 0).then_some(Units(ceiling)),
                at: Receipt(mark),
            },
            2 => Op::Refund { units, receipt: Receipt(mark) },
            3 => Op::Charge { units, ceiling: Units(ceiling), life: Span(mark) },
            4 => Op::Renew { units, owner: Owner(mark) },
            6 => Op::Reset,
            7 => Op::Confirm { units },
            _ => Op::Ban { until: Wall(mark) },
        };
        let (flags, quota) =
            (u16::from_le_bytes([low, high]), Quota { limit, capacity, period, detail });
        Self { algorithm, key_count: key_count.into(), flags, quota, op, ban_for }
    }

    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

impl Redis {
    pub fn run(&mut self, command: &[&[u8]], now: Micros, sharded: bool) -> Vec<u8> {
        let has_script = &mut self.has_scripts[usize::from(is_heartbeat(command))];
        *has_script |= command[0] == b"EVAL";
        if !*has_script {
            return b"-NOSCRIPT No matching script\r\n".to_vec();
        }
        let (argument, keys) = command[3..].split_last().unwrap();
        let slot = |key: &&[u8]| weir_core::policy::hash_slot(key);
        assert!(
            !sharded || keys.iter().all(|key| slot(key) == slot(&keys[0])),
            "a call spans slots"
        );

        let (mut reply, mut bulk) = (values::pack(&[now]), Vec::new());
        match is_heartbeat(command) {
            true => self.beat(argument, now, &mut reply),
            false => self.count(argument, keys, now, &mut reply),
        }
        resp::write_bulk(&mut bulk, &[&reply]);
        bulk
    }

    fn beat(&mut self, mut argument: &[u8], now: Micros, reply: &mut Vec<u8>) {
        let mut state = vec![1, now];
        numbers(&mut argument, 2);
        if !argument.is_empty() {
            self.proxies.insert(numbers(&mut argument, 1)[0], now + 4 * SECOND);
            self.proxies.retain(|_, lapses| now < *lapses);
            state.extend([self.proxies.len() as i64, 1]);
        }
        push_result(reply, 1, &state);
    }

    fn count(&mut self, mut items: &[u8], mut keys: &[&[u8]], now: Micros, reply: &mut Vec<u8>) {
        let (mut shapes, mut group) = (Vec::<Shape>::new(), Vec::new());
        while let Some(&head) = items.split_off_first() {
            let known = usize::from(head / 2).checked_sub(1).map(|place| shapes[place].clone());
            let shape = known.unwrap_or_else(|| shapes.push_mut(Shape::read(&mut items)).clone());
            let keys = keys.split_off(..shape.key_count).unwrap();
            let state = self.states.get(keys[0]).map_or(&[][..], Vec::as_slice);
            let tally = match shape.algorithm {
                Algorithm::Account => self.books.entry(keys[0].to_vec()).or_default().open(
                    &shape.quota,
                    shape.op,
                    now,
                ),
                algorithm => Tally::open(algorithm, state, &shape.quota, now).unwrap(),
            };
            group.push(Item { keys, shape, tally });
            if head % 2 == 1 {
                self.commit(std::mem::take(&mut group), now, reply);
            }
        }
    }

    fn ban_of(&self, item: &Item, now: Micros) -> Option<Micros> {
        let stored = self.states.get(*item.keys.last()?).filter(|_| item.shape.has(HAS_BAN));
        stored.map(|ends| ends[0]).filter(|ends| now < *ends)
    }

    fn commit(&mut self, group: Vec<Item>, now: Micros, reply: &mut Vec<u8>) {
        let fits =
            |item: &Item| !matches!(item.shape.op, Op::Take { cost, .. } if !item.tally.fits(cost));
        let all_fit = group
            .iter()
            .all(|item| item.shape.has(SHADOW) || (fits(item) && self.ban_of(item, now).is_none()));
        for mut item in group {
            let status = u8::from(fits(&item)) * if all_fit { 1 } else { 2 };
            if self.ban_of(&item, now).is_none() {
                self.apply(&mut item, status, now);
            }
            let mut state = match item.tally.used() {
                used @ 1.. if item.shape.algorithm.leases() => {
                    vec![0, used, now + item.tally.until_full()]
                }
                _ if let Some(books) = self.books.get_mut(item.keys[0]) => books.close(&item.tally),
                _ => item.tally.state().to_vec(),
            };
            let ban = self.ban_of(&item, now);
            state.extend(ban);
            state.extend([0; 3].iter().filter(|_| item.shape.has(HAS_LIMIT)));
            push_result(reply, if ban.is_some() { 4 } else { status }, &state);
        }
    }

    fn apply(&mut self, Item { keys, shape, tally }: &mut Item, status: u8, now: Micros) {
        if status == 1 {
            tally.apply(shape.op);
            self.states.insert(keys[0].to_vec(), tally.state().to_vec());
        }
        let ends = match shape.op {
            Op::Take { .. } if status == 0 && shape.has(BANS_ON_REFUSAL) => {
                Some(now + shape.ban_for)
            }
            Op::Confirm { .. } if !tally.fits(Units::ONE) => Some(now + shape.ban_for),
            Op::Ban { until } => Some(until.0.min(now + shape.ban_for)),
            _ => None,
        };
        if (ends.is_some() && shape.has(LOCKS_OUT)) || shape.op == Op::Reset {
            keys.iter().for_each(|key| drop(self.states.remove(*key)));
            tally.apply(Op::Reset);
        }
        self.states.extend(ends.map(|ends| (keys.last().unwrap().to_vec(), vec![ends])));
    }
}
