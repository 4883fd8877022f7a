//! The counters that a client's request has been charged to. They are noted on the request when it
//! may meet a limiter again, so that each is charged once, however often the chain runs and however
//! many filters share it.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Host;
use crate::engine::{RequestId, Verdict};
use crate::policy::{Policy, Store};
use crate::request::{Claim, Payment};

pub(super) const NOTE: &str = "weir.charges";

/// Tells one limiter's charges from another's.
#[derive(Clone, Copy)]
pub(super) struct Charger {
    /// Limiters that count in one place have the same number here.
    store: u64,
    limiter: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Charges(Vec<Charge>);

#[derive(Serialize, Deserialize)]
struct Charge {
    /// Names a rule's period in one store. It leaves out the client, since a redirect can change its key.
    counter: u64,
    limiter: u64,
    request: RequestId,
    limit: i64,
    capacity: i64,
    /// What the counter had used just after this charge.
    used: i64,
}

/// What a request's claims would add to the note.
pub(super) struct OwnCharges(SmallVec<[OwnCharge; 1]>);

struct OwnCharge {
    identity: u64,
    limit: i64,
    capacity: i64,
}

impl Charger {
    pub fn new(policy: &Policy, random: u64) -> Self {
        let redis = (policy.store == Store::Redis).then(|| policy.redis.address());
        Self { store: FxBuildHasher.hash_one(redis), limiter: random }
    }
}

impl Charges {
    pub fn read(host: &impl Host) -> Self {
        host.note(NOTE).and_then(|note| postcard::from_bytes(&note).ok()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The requests under which this limiter made any of them.
    pub fn made_by(&self, charger: Charger) -> impl Iterator<Item = RequestId> {
        self.0.iter().filter(move |it| it.limiter == charger.limiter).map(|it| it.request)
    }

    /// Leaves out the claims that these charges have met. One with a tighter quota than its charge had
    /// is not charged again, but is still checked.
    pub fn discount(&self, charger: Charger, claims: &mut Vec<Claim>) {
        claims.retain_mut(|claim| {
            let (counter, quota) =
                (claim.counter.identity().hash as u64 ^ charger.store, claim.counter.quota);
            let mut same = self.0.iter().filter(|charge| charge.counter == counter);
            if let Some(first) = same.clone().next() {
                claim.waive(if first.used <= quota.capacity {
                    Payment::Made
                } else {
                    Payment::Excessive
                });
            }
            !same.any(|charge| charge.limit <= quota.limit && charge.capacity <= quota.capacity)
        });
    }
}

impl OwnCharges {
    pub fn of(claims: &[Claim]) -> Self {
        let charge = |Claim { counter, .. }: &Claim| OwnCharge {
            identity: counter.identity().hash as u64,
            limit: counter.quota.limit,
            capacity: counter.quota.capacity,
        };
        Self(claims.iter().map(charge).collect())
    }

    /// Adds them to the note of a request that has passed, unless they are in it.
    pub fn note(
        &mut self,
        host: &impl Host,
        charger: Charger,
        request: RequestId,
        verdict: &Verdict,
    ) {
        if self.0.is_empty() {
            return;
        }
        let Charges(mut all) = Charges::read(host);
        all.extend(self.0.drain(..).map(|OwnCharge { identity, limit, capacity }| {
            let own =
                verdict.allowances.iter().find(|it| it.window.identity.hash as u64 == identity);
            let used = own.map_or(0, |it| it.reading.capacity - it.reading.remaining);
            Charge {
                counter: identity ^ charger.store,
                limiter: charger.limiter,
                request,
                limit,
                capacity,
                used,
            }
        }));
        host.set_note(NOTE, &postcard::to_allocvec(&Charges(all)).unwrap_or_default());
    }
}
