//! A Redis that runs the script's Rust twin on the engine's real bytes.

use std::collections::BTreeMap;

use weir::limit::{Algorithm, Op, Owner, Quota, Receipt, Tally, Units};
use weir::redis::resp::{self, Value};
use weir::time::{Micros, Span};

#[derive(Default)]
pub struct Redis {
    pub states: BTreeMap<Vec<u8>, Vec<i64>>,
    pub has_script: bool,
    /// It runs one call at a time.
    pub busy_until: Micros,
}

struct Item<'a> {
    key: &'a [u8],
    leases: bool,
    shadow: bool,
    op: Op,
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
        for (bytes, key) in items.chunks(85).zip(keys) {
            group.push(self.read_item(bytes, key, now));
            if bytes[4] == 1 {
                self.commit(std::mem::take(&mut group), now, &mut reply);
            }
        }
        let mut bulk = Vec::new();
        resp::write_bulk(&mut bulk, &[&reply]);
        bulk
    }

    fn read_item<'a>(&self, bytes: &[u8], key: &'a [u8], now: Micros) -> Item<'a> {
        let [limit, capacity, period, max_delay, units, mark, ceiling] =
            std::array::from_fn(|place| f64::from_le_bytes(bytes[5..].as_chunks().0[place]) as i64);
        let op = match bytes[0] {
            1 => Op::Take { cost: Units(units), owner: Owner(mark) },
            2 => Op::Refund { units: Units(units), receipt: Receipt(mark) },
            3 => Op::Charge { units: Units(units), ceiling: Units(ceiling), life: Span(mark) },
            _ => Op::Renew { units: Units(units), owner: Owner(mark) },
        };
        let (algorithm, quota) = (
            Algorithm::ALL[usize::from(bytes[1]) - 1],
            Quota { limit, capacity, period, max_delay, calendar: None },
        );
        let tally =
            Tally::open(algorithm, self.states.get(key).map_or(&[], Vec::as_slice), &quota, now)
                .unwrap();
        Item { key, leases: algorithm.leases(), shadow: bytes[3] == 1, op, tally }
    }

    fn commit(&mut self, group: Vec<Item>, now: Micros, reply: &mut Vec<u8>) {
        let fits =
            |item: &Item| !matches!(item.op, Op::Take { cost, .. } if !item.tally.fits(cost));
        let all_fit = group.iter().all(|item| item.shadow || fits(item));
        for mut item in group {
            let status = u8::from(fits(&item)) * if all_fit { 1 } else { 2 };
            if status == 1 {
                item.tally.apply(item.op);
                self.states.insert(item.key.to_vec(), item.tally.state());
            }
            let is_summarised = item.leases && item.tally.used() > 0;
            let state = if is_summarised {
                vec![0, item.tally.used(), now + item.tally.until_full()]
            } else {
                item.tally.state()
            };
            reply.push(status);
            reply.extend((state.len() as u16 * 8).to_le_bytes());
            reply.extend(state.iter().flat_map(|number| (*number as f64).to_le_bytes()));
        }
    }
}
