//! Time as plain numbers. The core reads no clock: the caller passes the time in.

/// An instant or a span, in microseconds.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000 * MILLISECOND;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;
pub const WEEK: Micros = 7 * DAY;
pub const YEAR: Micros = 366 * DAY;

/// One moment on both of a proxy's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never steps, and is the same for every worker of a process.
    pub steady: Micros,
    /// Since the Unix epoch.
    pub wall: Micros,
}

/// A span in whole seconds, rounded up.
pub fn whole_seconds(span: Micros) -> i64 {
    (span.max(0) + SECOND - 1) / SECOND
}
