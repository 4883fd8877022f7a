//! The headers that describe an allowance.

use std::borrow::Cow;

use crate::engine::Allowance;
use crate::policy::{HeaderStyle, Policy};
use crate::time::whole_seconds;

pub type Headers<'a> = Vec<(&'a str, Cow<'a, str>)>;

pub fn allowance_headers(policy: &Policy, allowance: &Allowance) -> Headers<'static> {
    let Allowance { rule, reading, limit, cost } = *allowance;
    let numbers: &[(&str, i64)] = match policy.rules.get(rule).map(|rule| rule.response_headers) {
        Some(HeaderStyle::XRateLimit) => &[
            ("x-ratelimit-limit", reading.capacity),
            ("x-ratelimit-remaining", reading.remaining),
            ("x-ratelimit-reset", whole_seconds(reading.reset)),
        ],
        Some(HeaderStyle::SpringCloudGateway) => &[
            ("x-ratelimit-remaining", reading.remaining),
            ("x-ratelimit-replenish-rate", limit),
            ("x-ratelimit-burst-capacity", reading.capacity),
            ("x-ratelimit-requested-tokens", cost),
        ],
        Some(HeaderStyle::None) | None => &[],
    };
    numbers.iter().map(|(name, number)| (*name, number.to_string().into())).collect()
}
