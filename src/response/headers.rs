//! The headers that describe an allowance.

use std::borrow::Cow;

use crate::engine::Allowance;
use crate::policy::HeaderStyle;
use crate::time::whole_seconds;

pub type Headers<'a> = Vec<(&'a str, Cow<'a, str>)>;

pub fn allowance_headers(allowance: &Allowance) -> Headers<'static> {
    let Allowance { ref rule, reading, limit, cost } = *allowance;
    let numbers: &[(&str, i64)] = match rule.response_headers {
        HeaderStyle::XRateLimit => &[
            ("x-ratelimit-limit", reading.capacity),
            ("x-ratelimit-remaining", reading.remaining),
            ("x-ratelimit-reset", whole_seconds(reading.reset)),
        ],
        HeaderStyle::SpringCloudGateway => &[
            ("x-ratelimit-remaining", reading.remaining),
            ("x-ratelimit-replenish-rate", limit),
            ("x-ratelimit-burst-capacity", reading.capacity),
            ("x-ratelimit-requested-tokens", cost.0),
        ],
        HeaderStyle::None => &[],
    };
    numbers.iter().map(|(name, number)| (*name, number.to_string().into())).collect()
}
