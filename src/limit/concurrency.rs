//! At most `limit` requests in flight, each in a slot that it owns and renews.

use super::{Algorithm, Meter, Quota, Spend};
use crate::time::{Micros, SECOND};

/// Redis reports its slots as one, under this owner, so that a reply stays small.
const UNNAMED: i64 = 0;

pub(super) static ALGORITHM: Algorithm = Algorithm {
    name: "concurrency",
    fields: &["lease"],
    key_suffixes: &[""],
    lua: include_str!("concurrency.lua"),
    load: |state, quota, now| {
        let (triples, []) = state.as_chunks::<3>() else { return None };
        let slots = triples.iter().map(|&[owner, units, lapses]| Slot { owner, units, lapses });
        let slots = slots.filter(|slot| now < slot.lapses).collect();
        Some(Box::new(Slots { slots, quota: *quota, now }))
    },
};

struct Slot {
    owner: i64,
    units: i64,
    lapses: Micros,
}

struct Slots {
    slots: Vec<Slot>,
    quota: Quota,
    now: Micros,
}

impl Slots {
    /// Frees the owner's slot. One that Redis granted is among the unnamed.
    fn vacate(&mut self, units: i64, owner: i64) -> bool {
        let place = |owner| self.slots.iter().position(|slot| slot.owner == owner);
        let place = place(owner).or_else(|| place(UNNAMED));
        let Some(slot) = place.and_then(|place| self.slots.get_mut(place)) else { return false };
        slot.units = if slot.owner == UNNAMED { slot.units - units } else { 0 };
        self.slots.retain(|slot| slot.units > 0);
        true
    }
}

impl Meter for Slots {
    fn state(&self) -> Vec<i64> {
        self.slots.iter().flat_map(|slot| [slot.owner, slot.units, slot.lapses]).collect()
    }

    fn used(&self) -> i64 {
        self.slots.iter().fold(0, |used, slot| slot.units.saturating_add(used).min(1 << 60))
    }

    /// Only a hint: nobody knows when a request will end.
    fn until_room(&self, units: i64) -> Micros {
        if self.used() + units <= self.quota.capacity { 0 } else { SECOND }
    }

    fn until_full(&self) -> Micros {
        self.slots.iter().map(|slot| slot.lapses - self.now).max().unwrap_or(0)
    }

    fn take(&mut self, Spend { units, life, owner }: Spend) {
        self.slots.push(Slot { owner, units, lapses: self.now + life });
    }

    /// The owner is the receipt, and its request knows it.
    fn receipt(&self) -> i64 {
        UNNAMED
    }

    fn refund(&mut self, units: i64, owner: i64) {
        self.vacate(units, owner);
    }

    fn renew(&mut self, spend: Spend) {
        if self.vacate(spend.units, spend.owner) || self.until_room(spend.units) == 0 {
            self.take(spend);
        }
    }
}
