//! The arguments and the reply of one call of the script. `driver.lua` is the other end.
//!
//! Numbers travel as packed doubles in a single argument, since both Envoy and Redis pay for each
//! argument and Lua is slow to parse text. An item is one byte: twice the number of its shape, or 0 if
//! a new shape follows, plus 1 if it ends its group.

use super::resp::{self, Value};
use super::{Cause, Failure, Item, Script};
use crate::limit::{Algorithm, MAX_USED, Op, Quota, State};
use crate::stored::debts::Total;
use crate::stored::values;
use crate::time::RedisTime;

/// How many shapes a call can name. The script has the same number.
const MAX_SHAPES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    NoRoom,
    Done,
    /// Nothing was taken, because another item of its group does not fit or the client has no limit.
    Unused,
    BadKey,
    /// The time at which the ban ends follows the state.
    Banned,
    /// Redis has a later version of the item's total, and did nothing.
    Superseded,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Ran {
        now: RedisTime,
        /// For each item, with its counter's state as Redis now holds it.
        results: Vec<(Status, State)>,
    },
    /// Nothing ran. The call must be sent again with the script's source.
    NoScript,
    Failed(Failure),
}

#[derive(Default)]
pub struct Call {
    key_count: usize,
    keys: Vec<u8>,
    items: Vec<u8>,
    /// Each shape is sent once, and later items name it by its place here.
    shapes: Vec<Shape>,
    padding: usize,
}

/// What the items of one rule mostly have in common.
#[derive(PartialEq)]
struct Shape {
    op: u8,
    algorithm: Algorithm,
    key_count: u8,
    flags: u16,
    quota: Quota,
    /// The units, the receipt, the ceiling, and the length of a ban. An account's receipt is its `TotalOp`.
    numbers: [i64; 4],
}

impl Call {
    pub fn with_room_for(items: usize) -> Self {
        Self {
            keys: Vec::with_capacity(80 * items),
            items: Vec::with_capacity(100 + items),
            ..Self::default()
        }
    }

    /// For another script, which takes its keys and one argument too.
    pub(super) fn of(keys: &[String], argument: Vec<u8>) -> Self {
        let mut call = Self { items: argument, ..Self::default() };
        keys.iter().for_each(|key| call.push_key(key.as_bytes(), ""));
        call
    }

    /// The takes of a group succeed together or not at all.
    pub fn push(&mut self, item: Item, ends_group: bool) {
        let keys_before = self.key_count;
        let (flags, label) = item.keys(|name, suffix| self.push_key(name, suffix));
        let shape = Shape::of(item, flags, (self.key_count - keys_before) as u8);
        let last = u8::from(ends_group);
        match self.shapes.iter().position(|known| *known == shape) {
            Some(place) => self.items.push((place as u8 + 1) << 1 | last),
            None => {
                self.items.push(last);
                shape.write(&mut self.items);
                self.shapes.extend((self.shapes.len() < MAX_SHAPES).then_some(shape));
            }
        }
        if let Some(text) = label {
            self.items.extend((text.len() as u16).to_le_bytes());
            self.items.extend_from_slice(text);
        }
        if let Some((&Total { id, sequence, at, settled, held }, _)) = item.total {
            self.items.extend(values::pack(&[id, sequence, at.0, settled.0, held.0]));
        }
    }

    fn push_key(&mut self, name: &[u8], suffix: &str) {
        resp::write_bulk(&mut self.keys, &[name, suffix.as_bytes()]);
        self.key_count += 1;
    }

    /// Envoy sends `AUTH` only when it connects, so a connection that failed it stays useless after
    /// the password is put right. Redis hangs up on a stranger who sends more than ten arguments.
    pub(super) fn hang_up_if_unauthenticated(&mut self) {
        self.padding = 10;
    }

    /// `SCRIPT LOAD` does not pass through older Envoys, so `EVAL` is what loads the script.
    pub fn write(&self, out: &mut Vec<u8>, script: &Script, with_source: bool) {
        let (command, body) =
            if with_source { ("EVAL", &script.source) } else { ("EVALSHA", &script.sha1) };
        out.reserve(64 + body.len() + self.keys.len() + self.items.len());
        resp::write_array_start(out, 4 + self.key_count + self.padding);
        for argument in [command, body, &self.key_count.to_string()] {
            resp::write_bulk(out, &[argument.as_bytes()]);
        }
        out.extend_from_slice(&self.keys);
        resp::write_bulk(out, &[&self.items]);
        (0..self.padding).for_each(|_| resp::write_bulk(out, &[]));
    }
}

impl Shape {
    fn of(item: Item, flags: u16, key_count: u8) -> Self {
        let (counter, algorithm) = (item.counter, item.algorithm());
        let total_op = item.total.map_or(0, |(_, op)| op as i64);
        let (op, units, receipt, ceiling) = match item.op {
            Op::Take { cost, owner } => (
                1,
                cost.0,
                if algorithm.leases() { owner.0 } else { total_op },
                counter.needs(cost).0.max(1),
            ),
            Op::Refund { units, receipt } => (2, units.0, receipt.0, 0),
            // An account's units are in its total. With no total, this only notes the limit in its book.
            Op::Record { .. } | Op::Return { .. } => (3, 0, total_op, 0),
            Op::Charge { units, ceiling, life } => (3, units.0, life.0, ceiling.0.min(MAX_USED)),
            Op::Renew { units, owner } => (4, units.0, owner.0, 0),
            Op::Look => (5, 0, 0, 0),
            Op::Reset => (6, 0, 0, 0),
            Op::Confirm { units } => (7, units.0, 0, 0),
            Op::Ban { until } => (8, 0, until.0, 0),
        };
        let extra = counter.rule.ban_for.unwrap_or_default().0;
        let quota = if item.op == Op::Look { item.readable(counter.quota) } else { counter.quota };
        Self { op, algorithm, key_count, flags, quota, numbers: [units, receipt, ceiling, extra] }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let Quota { limit, capacity, period, detail } = self.quota;
        let ([low, high], detail) = (self.flags.to_le_bytes(), detail.numbers());
        out.extend([self.op, self.algorithm as u8, self.key_count, low, high, detail.len() as u8]);
        out.extend(values::pack(
            &[&[limit, capacity, period][..], &self.numbers, &detail].concat(),
        ));
    }
}

impl Reply {
    pub fn read(value: &Value, item_count: usize) -> Self {
        let reply = match value {
            Value::Error(text) if text.starts_with(b"NOSCRIPT") => Some(Self::NoScript),
            Value::Error(text) => Some(Self::Failed(Failure::from_error(text))),
            Value::Bulk(bytes) => read_results(bytes, item_count),
            Value::Other => None,
        };
        reply.unwrap_or(Self::Failed(Failure::maybe_after_running(Cause::Other)))
    }
}

/// The time, and then for each item a status byte, a 16-bit length and the state.
fn read_results(bytes: &[u8], item_count: usize) -> Option<Reply> {
    let (now, mut rest) = bytes.split_first_chunk()?;
    let mut results = Vec::with_capacity(item_count);
    for _ in 0..item_count {
        let (&[status, low, high], tail) = rest.split_first_chunk()?;
        let (state, tail) = tail.split_at_checked(u16::from_le_bytes([low, high]).into())?;

        let status = *[
            Status::NoRoom,
            Status::Done,
            Status::Unused,
            Status::BadKey,
            Status::Banned,
            Status::Superseded,
        ]
        .get(usize::from(status))?;
        results.push((status, values::unpack(state)?));
        rest = tail;
    }
    let now = values::number(now).filter(|now| *now >= 0).map(RedisTime)?;
    rest.is_empty().then_some(Reply::Ran { now, results })
}
