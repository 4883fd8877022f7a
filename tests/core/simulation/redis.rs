//! A Redis that runs the script's Rust twin on the engine's real bytes.

use std::collections::BTreeMap;

use weir::limit::{Algorithm, Op, Owner, Quota, Receipt, Tally, Units};
use weir::redis::resp::{self, Value};
use weir::time::{Micros, Span, Wall};

const SHAPE_BYTES: usize = 4 + 11 * 8;

#[derive(Default)]
pub struct Redis {
    pub states: BTreeMap<Vec<u8>, Vec<i64>>,
    pub has_script: bool,
    /// It runs one call at a time.
    pub busy_until: Micros,
}

struct Item<'a> {
    /// The counter's, then any companion's, then any ban's.
    keys: &'a [&'a [u8]],
    leases: bool,
    shadow: bool,
    ends_group: bool,
    op: Op,
    tally: Tally,
    /// Its length, and whether a refusal starts it.
    ban: Option<(Micros, bool)>,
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

impl Redis {
    pub fn run(&mut self, command: &[&[u8]], now: Micros, sharded: bool) -> Vec<u8> {
        self.has_script |= command[0] == b"EVAL";
        if !self.has_script {
            return b"-NOSCRIPT No matching script\r\n".to_vec();
        }
        let (items, keys) = command[3..].split_last().unwrap();
        let tag = |key: &[u8]| key.split(|byte| b"{}".contains(byte)).nth(1).map(<[u8]>::to_vec);
        assert!(!sharded || keys.iter().all(|key| tag(key) == tag(keys[0])), "a call spans slots");

        let (mut reply, mut group) = ((now as f64).to_le_bytes().to_vec(), Vec::new());
        let (mut items, mut keys) = (*items, keys);
        let mut shapes = Vec::new();
        while let Some(&head) = items.split_off_first() {
            let known = usize::from(head / 2).checked_sub(1).map(|place| shapes[place]);
            let shape = known.unwrap_or_else(|| items.split_off(..SHAPE_BYTES).unwrap());
            shapes.extend(known.is_none().then_some(shape));
            group.push(self.read_item(shape, head % 2 == 1, &mut keys, now));
            if group.last().unwrap().ends_group {
                self.commit(std::mem::take(&mut group), now, &mut reply);
            }
        }
        let mut bulk = Vec::new();
        resp::write_bulk(&mut bulk, &[&reply]);
        bulk
    }

    fn read_item<'a>(
        &self,
        mut shape: &[u8],
        ends_group: bool,
        keys: &mut &'a [&'a [u8]],
        now: Micros,
    ) -> Item<'a> {
        let [op, algorithm, key_count, flags] = shape.split_off(..4).unwrap().try_into().unwrap();
        let [limit, capacity, period, max_delay, units, mark, ceiling, ban_for] = [(); 8]
            .map(|()| f64::from_le_bytes(shape.split_off(..8).unwrap().try_into().unwrap()) as i64);
        let (ban, units) = ((flags & 2 != 0).then_some((ban_for, flags & 4 != 0)), Units(units));
        let op = match op {
            1 => Op::Take { cost: units, owner: Owner(mark) },
            2 => Op::Refund { units, receipt: Receipt(mark) },
            3 => Op::Charge { units, ceiling: Units(ceiling), life: Span(mark) },
            4 => Op::Renew { units, owner: Owner(mark) },
            6 => Op::Reset,
            7 => Op::Confirm { units },
            _ => Op::Ban { until: Wall(mark) },
        };
        let (algorithm, keys) = (
            Algorithm::ALL[usize::from(algorithm) - 1],
            keys.split_off(..key_count.into()).unwrap(),
        );
        let quota = Quota { limit, capacity, period, max_delay, calendar: None };
        let tally = Tally::open(
            algorithm,
            self.states.get(keys[0]).map_or(&[], Vec::as_slice),
            &quota,
            now,
        )
        .unwrap();
        Item {
            keys,
            leases: algorithm.leases(),
            shadow: flags % 2 == 1,
            ends_group,
            op,
            tally,
            ban,
        }
    }

    fn ban_of(&self, item: &Item, now: Micros) -> Option<Vec<i64>> {
        item.ban.and(self.states.get(*item.keys.last()?)).filter(|ends| now < ends[0]).cloned()
    }

    fn commit(&mut self, group: Vec<Item>, now: Micros, reply: &mut Vec<u8>) {
        let fits =
            |item: &Item| !matches!(item.op, Op::Take { cost, .. } if !item.tally.fits(cost));
        let all_fit = group
            .iter()
            .all(|item| item.shadow || (fits(item) && self.ban_of(item, now).is_none()));
        for mut item in group {
            let status = u8::from(fits(&item)) * if all_fit { 1 } else { 2 };
            if self.ban_of(&item, now).is_none() {
                self.apply(&mut item, status, now);
            }
            let (status, state) = match self.ban_of(&item, now) {
                Some(ends) => (4, ends),
                None if item.leases && item.tally.used() > 0 => {
                    (status, vec![0, item.tally.used(), now + item.tally.until_full()])
                }
                None => (status, item.tally.state().to_vec()),
            };
            reply.push(status);
            reply.extend((state.len() as u16 * 8).to_le_bytes());
            reply.extend(state.iter().flat_map(|number| (*number as f64).to_le_bytes()));
        }
    }

    fn apply(&mut self, item: &mut Item, status: u8, now: Micros) {
        if status == 1 {
            item.tally.apply(item.op);
            self.states.insert(item.keys[0].to_vec(), item.tally.state().to_vec());
        }
        let ends = match (item.op, item.ban) {
            (Op::Take { .. }, Some((span, true))) if status == 0 => Some(now + span),
            (Op::Confirm { .. }, Some((span, _))) if !item.tally.fits(Units::ONE) => {
                Some(now + span)
            }
            (Op::Ban { until }, Some((span, _))) => Some(until.0.min(now + span)),
            _ => None,
        };
        if ends.is_some() || item.op == Op::Reset {
            item.keys.iter().for_each(|key| drop(self.states.remove(*key)));
        }
        self.states.extend(ends.map(|ends| (item.keys.last().unwrap().to_vec(), vec![ends])));
    }
}
