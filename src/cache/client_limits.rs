//! The limits of single clients that this proxy has seen, to keep through an outage.

use super::{Shared, Table};
use crate::limit::Quota;
use crate::redis::values::ClientLimit;
use crate::request::{Counter, CounterId};
use crate::time::{Now, RedisTime};

/// Sets these entries' IDs apart from their counters'.
const SALT: u128 = 0x6c69_6d69_7473_2121;

/// The counter's quota, or its client's own.
pub fn quota(table: &Table<impl Shared>, counter: &Counter, now: Now) -> Quota {
    let own = || {
        table.edit(id(counter), now, |entry| {
            let &[limit, capacity, _] = entry.state.as_slice() else { return None };
            Some((false, Quota { limit, capacity, ..counter.quota }))
        })
    };
    counter.rule.adjustable.then(own).flatten().unwrap_or(counter.quota)
}

/// Notes a limit, or that there is none. Its entry expires with it.
pub fn set(
    table: &Table<impl Shared>,
    counter: &Counter,
    limit: Option<ClientLimit>,
    reported_at: RedisTime,
    now: Now,
) {
    let state = limit.map_or(Vec::new(), |it| vec![it.limit, it.capacity, it.ends.0]);
    table.edit(id(counter), now, |entry| {
        // Workers can come to their replies out of order.
        if entry.state == state || reported_at <= entry.reported_at {
            return None;
        }
        (entry.state, entry.reported_at) = (state.clone(), reported_at);
        entry.keep_for(limit.map(|it| it.ends - reported_at).unwrap_or_default());
        Some((true, ()))
    });
}

fn id(counter: &Counter) -> CounterId {
    CounterId(counter.id().0 ^ SALT)
}
