//! Envoy's two clocks, for the price of reading one.

use std::cell::Cell;

use crate::time::{Micros, Now, SECOND};

thread_local! {
    /// The last moment at which both were read.
    static COMPARED: Cell<Option<Now>> = const { Cell::new(None) };
}

pub(super) fn now() -> Now {
    let steady = read(wasip1::CLOCKID_MONOTONIC);
    match COMPARED.get() {
        Some(then) if steady - then.steady < SECOND => {
            Now { steady, wall: then.wall + steady - then.steady }
        }
        _ => {
            let now = Now { steady, wall: read(wasip1::CLOCKID_REALTIME) };
            COMPARED.set(Some(now));
            now
        }
    }
}

/// `Instant` reads the same clock, but hides the number that workers must share.
#[allow(unsafe_code)]
fn read(clock: wasip1::Clockid) -> Micros {
    // SAFETY: the call only writes to a local of the wrapper's.
    let nanoseconds = unsafe { wasip1::clock_time_get(clock, 1_000) };
    (nanoseconds.unwrap_or(0) / 1_000) as Micros
}
