//! Envoy's two clocks, for the price of reading one.

use std::cell::Cell;

use weir_core::time::{Micros, Monotonic, Now, Span, Wall};

thread_local! {
    /// The last moment at which both were read.
    static COMPARED: Cell<Option<Now>> = const { Cell::new(None) };
}

pub fn now() -> Now {
    let monotonic = Monotonic(read(wasip1::CLOCKID_MONOTONIC));
    match COMPARED.get() {
        Some(then) if monotonic - then.monotonic < Span::seconds(1) => {
            Now { monotonic, wall: then.wall + (monotonic - then.monotonic) }
        }
        _ => {
            let now = Now { monotonic, wall: Wall(read(wasip1::CLOCKID_REALTIME)) };
            COMPARED.set(Some(now));
            now
        }
    }
}

/// `Instant` reads the same clock, but hides the number that workers must share. Envoy has both
/// clocks, so the call cannot fail.
fn read(clock: wasip1::Clockid) -> Micros {
    // SAFETY: the call only writes to a local of the wrapper's.
    (unsafe { wasip1::clock_time_get(clock, 1_000) }.unwrap_or(0) / 1_000) as Micros
}
