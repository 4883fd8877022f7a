//! What the cache knows of one counter. The fields and their order are a stored format.

use serde::{Deserialize, Serialize};

use super::bills::Bills;
use super::{Liability, Report, Terms, Weight, varint};
use crate::limit::{MAX_USED, Receipt, State, Tally, Units};
use crate::request::{Counter, CounterId};
use crate::time::{Micros, Monotonic, Now, RedisTime, SECOND, Span};

/// A longer value in Spring's keys is not kept, and so not charged.
const MAX_PLAIN_KEY_BYTES: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Entry {
    /// First, so that it can be decoded alone.
    pub priority: Priority,
    /// The algorithm's state, on the clock of whoever began it: Redis's, or this proxy's wall clock.
    /// For an entry that is no counter, its [`Kind`] says what this holds.
    pub state: State,
    /// That clock less the monotonic one.
    pub skew: Micros,
    /// When Redis reported the state, on its own clock. A state that began here has a negative
    /// number, which tells it from earlier ones.
    pub reported_at: RedisTime,
    pub unpaid: Option<Box<Unpaid>>,
    /// These two follow the rest, and only if either has units or there are bills.
    pub lead: Lead,
    /// Doubted units that the state may count twice, since Redis reported it after they were sent.
    pub recounted: Units,
}

/// What an entry's state is. Each kind has IDs of its own, which are a stored format.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A counter of the units that responses have confirmed.
    Confirmations,
    /// When the client's ban ends, for all of a rule's periods.
    Ban,
    /// The client's own limit, its capacity, and when they end.
    ClientLimit,
    /// This proxy's part of the counter's requests.
    Traffic,
}

impl Kind {
    pub fn id(self, counter: &Counter) -> CounterId {
        let (id, salt) = match self {
            Self::Confirmations => (counter.id().0, b"confirm!"),
            Self::Ban => (counter.key.digest ^ counter.rule.clients.hash, b"banned!!"),
            Self::ClientLimit => (counter.id().0, b"limits!!"),
            Self::Traffic => (counter.id().0, b"traffic!"),
        };
        CounterId(id ^ u128::from(u64::from_be_bytes(*salt)))
    }
}

/// Tells an entry's state from those that it replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Version(RedisTime, Micros);

/// What was admitted under a `tolerance`, and is on its way to Redis.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Lead {
    pub units: Units,
    pub lapses: Monotonic,
}

/// How much would be lost by evicting an entry.
#[derive(Clone, Copy, Default)]
pub(super) struct Priority {
    pub refused: bool,
    /// The part of the capacity that was used when the entry was written, out of `u16::MAX`.
    pub spent: u16,
    /// How long that was to last.
    pub life: Micros,
}

/// What was admitted without Redis, and what it takes to charge it there later.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Unpaid {
    /// Units that Redis has certainly not seen.
    pub owed: i64,
    /// Units whose calls Redis may have run.
    pub doubted: i64,
    pub doubted_at: Monotonic,
    /// The low bits of the rule's identity.
    pub rule: u64,
    pub limit: i64,
    pub capacity: i64,
    pub weight: i64,
    pub plain_key: Vec<u8>,
    /// What an account owes, in place of `owed`. They are stored last of all.
    #[serde(skip)]
    pub bills: Bills,
}

impl Entry {
    pub fn fresh(now: Now) -> Self {
        let (skew, reported_at) = (now.wall.0 - now.monotonic.0, RedisTime(-now.monotonic.0));
        Self { skew, reported_at, ..Self::default() }
    }

    pub fn decode(bytes: &[u8], now: Monotonic) -> Option<Self> {
        let mut reader = varint::Reader(bytes);
        let priority = Priority::decode(&mut reader)?;
        let mut state = State::new();
        for _ in 0..reader.unsigned()? {
            state.push(reader.signed()?);
        }
        let (skew, reported_at) = (reader.signed()?, RedisTime(reader.signed()?));
        let mut entry = Self { priority, state, skew, reported_at, ..Self::default() };
        if reader.0 != [0] {
            let rest;
            (entry.unpaid, rest) = postcard::take_from_bytes(reader.0).ok()?;
            let bills;
            ((entry.lead, entry.recounted), bills) =
                postcard::take_from_bytes(rest).unwrap_or_default();
            if let Some(unpaid) = entry.unpaid.as_mut().filter(|_| !bills.is_empty()) {
                unpaid.bills = postcard::from_bytes(bills).unwrap_or_default();
            }
            entry.lead = if now < entry.lead.lapses { entry.lead } else { Lead::default() };
        }
        Some(entry)
    }

    /// In postcard's encoding. What every entry has is written by hand, at a third of the cost.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let bills = self.unpaid.as_ref().map(|it| &it.bills).filter(|it| it.last().is_some());
        let Priority { refused, spent, life } =
            if bills.is_some() { Priority::last(self.priority.life) } else { self.priority };
        varint::write_unsigned(out, refused.into());
        varint::write_unsigned(out, spent.into());
        varint::write_signed(out, life);
        varint::write_unsigned(out, self.state.len() as u64);
        self.state.iter().for_each(|number| varint::write_signed(out, *number));
        varint::write_signed(out, self.skew);
        varint::write_signed(out, self.reported_at.0);
        match &self.unpaid {
            None => out.push(0),
            unpaid => out.extend(postcard::to_allocvec(unpaid).unwrap_or_default()),
        }
        if self.lead.units + self.recounted != Units::ZERO || bills.is_some() {
            [self.lead.units.0, self.lead.lapses.0, self.recounted.0]
                .into_iter()
                .for_each(|it| varint::write_signed(out, it));
            out.extend(bills.and_then(|it| postcard::to_allocvec(it).ok()).unwrap_or_default());
        }
    }

    /// `None` if there is nothing to keep.
    pub fn expires(&self, now: Monotonic) -> Option<Monotonic> {
        let by_state = (!self.state.is_empty()).then(|| now + Span(self.priority.life));
        let by_bills = self.unpaid.as_ref().and_then(|unpaid| unpaid.bills.lapse());
        by_state.max(by_bills).max((self.lead.units > Units::ZERO).then_some(self.lead.lapses))
    }

    /// For an entry that is no counter, and among the last to be evicted.
    pub fn keep_for(&mut self, Span(life): Span) {
        self.priority = Priority::last(life);
    }

    pub fn version(&self) -> Version {
        Version(self.reported_at, self.skew)
    }

    /// Whether a report from the journal is the one that the state came from, or older.
    pub fn has_seen(&self, report: &Report) -> bool {
        match (report.reported_at - self.reported_at).0 {
            ..=0 => report.received_at <= self.received_at(),
            1..SECOND => false,
            // Unless Redis's clock has stepped back between the two.
            SECOND.. => report.received_at < self.received_at(),
        }
    }

    /// When its state came from Redis.
    pub fn received_at(&self) -> Monotonic {
        Monotonic(self.reported_at.0 - self.skew)
    }

    /// Takes on Redis's state, and says whether that is worth writing. An entry with a debt knows more
    /// than Redis does, so it is left alone.
    pub fn mirror(&mut self, report: &Report, now: Now) -> bool {
        if report.is_stale_beside(self.reported_at) || self.unpaid.is_some() {
            return false;
        }
        // Two reports can bear one time. The later then moves the clock by a microsecond, to have a
        // version of its own.
        self.skew = match report.reported_at == self.reported_at {
            true => self.skew + 1,
            false => report.reported_at.0 - report.received_at.0,
        };
        (self.reported_at, self.recounted) = (report.reported_at, Units::ZERO);
        self.priority = Priority {
            refused: self.priority.refused || report.refused,
            spent: report.spent,
            life: (report.expires() - now.monotonic).0,
        };
        let before = std::mem::replace(&mut self.state, report.state.clone());
        !(before.is_empty() && self.state.is_empty())
    }

    pub fn clock(&self, now: Now) -> Micros {
        now.monotonic.0 + self.skew
    }

    /// Its state now, with its debt cut to what still counts.
    pub fn open(&mut self, counter: &Counter, weight: Weight, now: Now) -> Option<Tally> {
        let quota = weight.quota(&counter.quota);
        let open = |state: &[i64]| Tally::open(counter.algorithm(), state, &quota, self.clock(now));
        let tally = open(&self.state).or_else(|| open(&[]))?;
        if let Some(unpaid) = &mut self.unpaid {
            unpaid.fade(tally.used());
        }
        self.unpaid.take_if(|unpaid| unpaid.is_empty());
        Some(tally)
    }

    /// What Redis has certainly not seen.
    pub fn owed(&self) -> Units {
        Units(self.unpaid.as_ref().map_or(0, |unpaid| unpaid.owed + unpaid.bills.total()))
    }

    /// Adds to the debt, or takes a refund off it. `at` is the receipt that `tally` gave for the units.
    pub fn incur(
        &mut self,
        counter: &Counter,
        Terms { weight, liability }: Terms,
        (units, at): (i64, Receipt),
        tally: &Tally,
        now: Now,
    ) {
        // The level that settles a doubt counts these units too, so it must wait for their call.
        if let Some(unpaid) = self.unpaid.as_mut().filter(|_| liability == Liability::Deferred) {
            unpaid.doubted_at = now.monotonic;
        }
        // A share of the limit says nothing of the level that Redis should show.
        let is_known = liability == Liability::Owed
            || (liability == Liability::Doubted
                && weight.is_one()
                && !counter.rule.observes_share());
        if !is_known || counter.key.plain.len() > MAX_PLAIN_KEY_BYTES {
            return;
        }
        let mut unpaid = Unpaid {
            rule: counter.identity().hash as u64,
            limit: counter.quota.limit,
            capacity: counter.quota.capacity,
            plain_key: counter.key.plain.clone(),
            ..*self.unpaid.take().unwrap_or_default()
        };
        // The lightest, so that units counted at several weights never fade early.
        unpaid.weight =
            if unpaid.weight == 0 { weight.whole() } else { unpaid.weight.min(weight.whole()) };
        let (is_owed, window_end) = (liability == Liability::Owed, tally.end_of_window(at));
        if let Some(ends) = window_end {
            let closes = now.monotonic + Span(ends - self.clock(now));
            unpaid.bills.add(&counter.quota, if is_owed { units } else { 0 }, at, ends, closes);
        }
        if is_owed && window_end.is_none() {
            unpaid.owed = (unpaid.owed + units).clamp(0, MAX_USED);
        } else if !is_owed && window_end.is_none_or(|ends| self.clock(now) < ends) {
            unpaid.doubted = (unpaid.doubted + units).clamp(0, MAX_USED);
            unpaid.doubted_at = now.monotonic;
        }
        self.unpaid = (!unpaid.is_empty()).then(|| unpaid.into());
    }

    pub fn record(&mut self, tally: &Tally) {
        self.priority = Priority { refused: self.priority.refused, ..Priority::of(tally) };
        self.state = tally.state();
    }
}

impl Lead {
    /// Returns whether that changed it.
    pub fn shorten(&mut self, units: Units) -> bool {
        let units = units.min(self.units);
        self.units = self.units - units;
        units > Units::ZERO
    }
}

impl Priority {
    fn last(life: Micros) -> Self {
        Self { refused: true, spent: u16::MAX, life }
    }

    pub fn decode(reader: &mut varint::Reader) -> Option<Self> {
        let (refused, spent) = (reader.unsigned()? == 1, reader.unsigned()? as u16);
        Some(Self { refused, spent, life: reader.signed()? })
    }

    pub fn of(tally: &Tally) -> Self {
        let spent = (tally.part_used() * f64::from(u16::MAX)) as u16;
        Self { refused: false, spent, life: tally.life() }
    }

    /// Refused keys come last of all. What was spent is taken to fade evenly.
    pub fn rank(self, life_left: Micros) -> (bool, u64) {
        let fading = life_left as f64 / self.life.max(1) as f64;
        (self.refused, (f64::from(self.spent) * fading * 1e6) as u64)
    }
}

impl Unpaid {
    /// Keeps what still counts, given that `used` weighted units do. The oldest lapse first, and
    /// doubts come from the start of an outage.
    pub fn fade(&mut self, used: i64) {
        let weight = self.weight.max(1);
        let counting = (used + weight - 1) / weight;
        self.owed = self.owed.min(counting);
        self.doubted = self.doubted.min(counting - self.owed);
    }

    pub fn is_empty(&self) -> bool {
        self.owed <= 0 && self.doubted <= 0 && self.bills.total() <= 0
    }
}
