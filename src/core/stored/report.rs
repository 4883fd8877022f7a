//! A counter's state as Redis reported it, and as the reply buffer holds it.

use super::entry::Priority;
use super::names::CounterId;
use crate::limit::{State, Tally};
use crate::time::{Monotonic, Now, RedisTime, SECOND, Span};

pub struct Report<S = State> {
    pub(crate) state: S,
    pub(crate) spent: u16,
    pub(crate) life: Span,
    pub(crate) refused: bool,
    pub(crate) reported_at: RedisTime,
    pub(crate) received_at: Monotonic,
}

impl Report {
    pub fn new(tally: &Tally, refused: bool, reported_at: RedisTime, now: Now) -> Self {
        let Priority { spent, life, .. } = Priority::of(tally);
        Self {
            state: tally.state(),
            spent,
            life: Span(life),
            refused,
            reported_at,
            received_at: now.monotonic,
        }
    }
}

/// A state as the reply buffer holds it.
pub(crate) type Packed<'a> = &'a [[u8; 8]];

impl<S> Report<S> {
    pub(crate) fn expires(&self) -> Monotonic {
        self.received_at + self.life
    }

    /// Workers can come to their replies out of order. A longer step back is Redis's clock.
    pub(crate) fn is_stale_beside(&self, other: RedisTime) -> bool {
        (1..SECOND).contains(&(other - self.reported_at).0)
    }
}

impl Report {
    /// As little-endian 64-bit numbers: the ID's two halves, three times, the rest packed into one, and
    /// then the state.
    pub(crate) fn write(&self, CounterId(id): CounterId, out: &mut Vec<[u8; 8]>) {
        let packed =
            (self.state.len() as i64) << 32 | i64::from(self.refused) << 16 | i64::from(self.spent);
        let head = [
            id as i64,
            (id >> 64) as i64,
            self.reported_at.0,
            self.received_at.0,
            self.life.0,
            packed,
        ];
        out.extend(head.map(i64::to_le_bytes));
        out.extend(self.state.iter().map(|number| number.to_le_bytes()));
    }
}

impl<'a> Report<Packed<'a>> {
    pub(crate) fn unpack(&self) -> Report {
        let Self { state, spent, life, refused, reported_at, received_at } = *self;
        let state = state.iter().map(|number| i64::from_le_bytes(*number)).collect();
        Report { state, spent, life, refused, reported_at, received_at }
    }

    pub(crate) fn read_all(bytes: &'a [u8]) -> impl Iterator<Item = (CounterId, Self)> {
        let (mut numbers, _) = bytes.as_chunks::<8>();
        std::iter::from_fn(move || {
            let (head, rest) = numbers.split_first_chunk::<6>()?;
            let [low, high, reported_at, received_at, life, packed] = head.map(i64::from_le_bytes);
            let state;
            (state, numbers) = rest.split_at_checked((packed >> 32) as usize)?;
            let report = Self {
                state,
                spent: packed as u16,
                life: Span(life),
                refused: packed >> 16 & 1 == 1,
                reported_at: RedisTime(reported_at),
                received_at: Monotonic(received_at),
            };
            Some((CounterId(u128::from(high as u64) << 64 | u128::from(low as u64)), report))
        })
    }
}
