//! The bans that this proxy has seen or begun, and the confirmed units that lead to one.

use super::{Kind, Shared, Table, Weight};
use crate::limit::{Op, Units};
use crate::request::{Counter, CounterId};
use crate::stored::entry::Entry;
use crate::time::{Now, RedisTime, Span};

pub fn confirmed_id(counter: &Counter) -> CounterId {
    Kind::Confirmations.id(counter)
}

fn ban_id(counter: &Counter) -> Option<CounterId> {
    counter.rule.has_bans().then(|| Kind::Ban.id(counter))
}

/// How long the counter's client is still banned.
pub fn left(table: &Table<impl Shared>, counter: &Counter, now: Now) -> Option<Span> {
    table.edit(ban_id(counter)?, now, |entry| {
        Some((false, Span(entry.state.first()? - now.monotonic.0)))
    })
}

/// Notes a ban, or that there is none. A lock-out that is news empties the counter.
pub fn set(
    table: &Table<impl Shared>,
    counter: &Counter,
    left: Option<Span>,
    reported_at: RedisTime,
    now: Now,
) {
    let Some(id) = ban_id(counter) else { return };
    let is_news = table.edit(id, now, |entry| {
        // Workers can come to their replies out of order.
        if left.is_none() && reported_at <= entry.reported_at {
            return None;
        }
        entry.reported_at = entry.reported_at.max(reported_at);
        let is_news = entry.state.is_empty() == left.is_some();
        entry.state = left.iter().map(|left| (now.monotonic + *left).0).collect();
        entry.keep_for(left.unwrap_or_default());
        Some((is_news || left.is_some(), is_news))
    });
    if is_news == Some(true) && left.is_some() && counter.rule.counts_confirmations() {
        clear(table, counter, now);
    }
}

/// Starts a ban unless one is running, and gives its length.
pub fn begin(table: &Table<impl Shared>, counter: &Counter, now: Now) -> Option<Span> {
    let span = counter.rule.ban_for.filter(|_| left(table, counter, now).is_none())?;
    set(table, counter, Some(span), RedisTime::default(), now);
    Some(span)
}

/// Gives the length of the ban, if these units were the last.
pub fn confirm(
    table: &Table<impl Shared>,
    counter: &Counter,
    units: Units,
    now: Now,
) -> Option<Span> {
    if left(table, counter, now).is_some() {
        return None;
    }
    let is_spent = table.edit(confirmed_id(counter), now, |entry| {
        let mut tally = entry.open(counter, Weight::ONE, now)?;
        tally.apply(Op::Confirm { units });
        entry.record(&tally);
        Some((true, tally.used() >= counter.quota.capacity))
    });
    is_spent?.then(|| begin(table, counter, now)).flatten()
}

/// Empties a counter, with its debt and its confirmed units.
pub fn clear(table: &Table<impl Shared>, counter: &Counter, now: Now) {
    for id in [counter.id()]
        .into_iter()
        .chain(counter.rule.counts_confirmations().then(|| confirmed_id(counter)))
    {
        table.edit(id, now, |entry| {
            Some((!std::mem::replace(entry, Entry::fresh(now)).state.is_empty(), ()))
        });
    }
}
