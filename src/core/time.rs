//! Spans, and instants on each clock. The core reads no clock: the caller passes the time in.

use std::ops::{Add, Div, Mul, Sub};

use serde::{Deserialize, Serialize};

/// A bare number of microseconds: what the algorithms, their Lua twins and the stored formats use.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000 * MILLISECOND;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;
pub const WEEK: Micros = 7 * DAY;
pub const YEAR: Micros = 366 * DAY;

/// A length of time, which may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span(pub Micros);

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn milliseconds(count: i64) -> Self {
        Self(count * MILLISECOND)
    }

    pub const fn seconds(count: i64) -> Self {
        Self(count * SECOND)
    }
}

macro_rules! arithmetic {
    ($($left:ident $trait:ident::$method:ident($right:ident) -> $output:ident by $operation:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            fn $method(self, other: $right) -> $output {
                $output(self.0.$operation(other.0))
            }
        }
    )*};
}

arithmetic! {
    Span Add::add(Span) -> Span by saturating_add;
    Span Sub::sub(Span) -> Span by saturating_sub;
}

impl Mul<i64> for Span {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<i64> for Span {
    type Output = Self;

    fn div(self, divisor: i64) -> Self {
        Self(self.0 / divisor)
    }
}

macro_rules! instants {
    ($($(#[$doc:meta])* $clock:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $clock(pub Micros);

        impl $clock {
            pub const LONG_AGO: Self = Self(Micros::MIN);
        }

        arithmetic! {
            $clock Add::add(Span) -> $clock by saturating_add;
            $clock Sub::sub(Span) -> $clock by saturating_sub;
            $clock Sub::sub($clock) -> Span by saturating_sub;
        }
    )*};
}

instants! {
    /// An instant on the clock that never steps, and is the same for every worker of a process.
    Monotonic;
    /// An instant since the Unix epoch, by the proxy's clock.
    Wall;
    /// An instant since the Unix epoch, by Redis's clock.
    RedisTime;
    /// An instant on a worker's own clock, which leaves out the time that it was too busy to read
    /// Redis's replies.
    Responsive;
}

/// One moment on both of a proxy's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic: Monotonic,
    pub wall: Wall,
}

/// A span in whole seconds, rounded up.
pub fn whole_seconds(span: Micros) -> i64 {
    (span.max(0) + SECOND - 1) / SECOND
}
