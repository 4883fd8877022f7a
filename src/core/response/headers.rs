//! The headers that describe an allowance.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::decimal;
use crate::engine::{Allowance, Verdict};
use crate::policy::{HeaderStyle, Rule, Unit, duration_text};
use crate::time::{SECOND, whole_seconds};

pub type Headers<'a> = Vec<(&'a str, Cow<'a, str>)>;

pub const REMAINING: &str = "x-ratelimit-remaining";
/// All that describe one allowance, in either style.
pub const X_RATELIMIT: [&str; 6] = [
    "x-ratelimit-limit",
    REMAINING,
    "x-ratelimit-reset",
    "x-ratelimit-replenish-rate",
    "x-ratelimit-burst-capacity",
    "x-ratelimit-requested-tokens",
];

/// A structured field's string is ASCII. Escaping these too keeps two names from becoming one.
const ESCAPED_IN_NAMES: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%').add(b'/');
const MAX_LIST_MEMBERS: usize = 32;

/// One allowance, in the styles that are wanted of it.
#[derive(Clone, Copy)]
pub struct Description<'a> {
    allowance: &'a Allowance,
    is_plain: bool,
    is_spring: bool,
}

#[derive(Clone, Copy)]
pub struct Figure(i64, Unit);

impl Figure {
    /// Nearly all are whole numbers, which need no allocation.
    pub fn with_text<T>(self, write: impl FnOnce(&str) -> T) -> T {
        let (mut digits, money);
        write(match self {
            Self(number, Unit::Whole) => {
                digits = itoa::Buffer::new();
                digits.format(number)
            }
            Self(units, unit) => {
                money = unit.text(units);
                &money
            }
        })
    }
}

/// For the `X-RateLimit-*` headers of a response.
pub fn x_ratelimit(verdict: &Verdict) -> Option<Description<'_>> {
    fn describe(allowance: &Allowance) -> Option<Description<'_>> {
        let rule = &allowance.rule;
        let [is_plain, is_spring] = [HeaderStyle::XRateLimit, HeaderStyle::SpringCloudGateway]
            .map(|style| rule.response_headers.has(style));
        (is_plain || is_spring).then_some(Description { allowance, is_plain, is_spring })
    }
    // A refusal must not describe a limit that had room.
    let shown = if verdict.outcome.passes() { usize::MAX } else { 1 };
    verdict.allowances.iter().take(shown).find_map(describe)
}

/// For `requestHeaders`.
pub fn for_upstream(verdict: &Verdict) -> Option<Description<'_>> {
    let allowance = verdict.allowances.iter().find(|it| it.rule.request_headers)?;
    Some(Description { allowance, is_plain: true, is_spring: false })
}

impl Description<'_> {
    /// Whether it has less left than another limiter's header says. `None` if that is no number.
    pub fn is_below(self, remaining: &[u8]) -> Option<bool> {
        let own = self.allowance.rule.unit.decimal(self.allowance.reading.remaining);
        decimal::parse(remaining).map(|theirs| own < theirs)
    }

    pub fn headers(self) -> impl Iterator<Item = (&'static str, Figure)> {
        let Self { allowance: Allowance { rule, reading, quota, cost, .. }, is_plain, is_spring } =
            self;
        let amount = |units| Figure(units, rule.unit);
        let values = [
            is_plain.then_some(amount(reading.capacity)),
            Some(amount(reading.remaining)),
            is_plain.then(|| Figure(whole_seconds(reading.reset), Unit::Whole)),
            is_spring.then_some(amount(quota.limit)),
            is_spring.then_some(amount(reading.capacity)),
            is_spring.then_some(amount(cost.0)),
        ];
        X_RATELIMIT.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
    }
}

/// `RateLimit-Policy` and `RateLimit`. They are lists, to which other limiters may add.
pub fn ietf(verdict: &Verdict) -> Headers<'static> {
    // Their figures are whole numbers, which money is not.
    let is_shown =
        |rule: &Rule| rule.response_headers.has(HeaderStyle::Ietf) && rule.unit == Unit::Whole;
    let shown = verdict.allowances.iter().filter(|it| is_shown(&it.rule));
    if shown.clone().next().is_none() {
        return Vec::new();
    }
    let (policies, states): (Vec<String>, Vec<String>) =
        shown.take(MAX_LIST_MEMBERS).map(list_members).unzip();
    vec![("ratelimit-policy", policies.join(", ").into()), ("ratelimit", states.join(", ").into())]
}

fn list_members(Allowance { rule, reading, quota, .. }: &Allowance) -> (String, String) {
    let mut name = utf8_percent_encode(&rule.name, ESCAPED_IN_NAMES).to_string();
    if rule.windows.len() > 1 {
        name = format!("{name}/{}", duration_text(quota.period));
    }
    let policy = match quota.calendar().map_or(quota.period, |window| window.end - window.start) {
        _ if rule.algorithm().leases() => format!("q={};qu=\"concurrent-requests\"", quota.limit),
        // A window is whole seconds, so the quota is scaled to the next that is.
        period => {
            let window = whole_seconds(period);
            format!(
                "q={};w={window}",
                i128::from(quota.limit) * i128::from(window * SECOND) / i128::from(period.max(1))
            )
        }
    };
    (
        format!("\"{name}\";{policy}"),
        format!("\"{name}\";r={};t={}", reading.remaining, whole_seconds(reading.next_unit)),
    )
}
