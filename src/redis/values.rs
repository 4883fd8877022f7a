//! What keys in Redis hold: whole numbers, as little-endian doubles. This is a stored format.

use crate::limit::{Quota, State};
use crate::time::RedisTime;

/// A limit that `weir set-limit` has given one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientLimit {
    pub limit: i64,
    pub capacity: i64,
    pub ends: RedisTime,
}

pub fn pack(numbers: &[i64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| (*number as f64).to_le_bytes()).collect()
}

pub fn unpack(bytes: &[u8]) -> Option<State> {
    let (numbers, []) = bytes.as_chunks() else { return None };
    let mut state = State::with_capacity(numbers.len());
    numbers.iter().try_for_each(|bytes| number(bytes).map(|number| state.push(number)))?;
    Some(state)
}

pub(super) fn number(bytes: &[u8; 8]) -> Option<i64> {
    let number = f64::from_le_bytes(*bytes);
    (number.abs() < (1_i64 << 53) as f64).then_some(number as i64)
}

impl ClientLimit {
    /// In its key, the client's label may follow these bytes.
    pub const BYTES: usize = 24;

    pub fn pack(self) -> Vec<u8> {
        pack(&[self.limit, self.capacity, self.ends.0])
    }

    /// Takes it off the end of a state, where zeros stand for none.
    pub fn pop(state: &mut State, now: RedisTime) -> Option<Self> {
        let (ends, capacity, limit) = (RedisTime(state.pop()?), state.pop()?, state.pop()?);
        (now < ends && limit >= 0 && capacity >= 0).then_some(Self { limit, capacity, ends })
    }

    pub fn over(self, quota: Quota) -> Quota {
        Quota { limit: self.limit, capacity: self.capacity, ..quota }
    }
}
