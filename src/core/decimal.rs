//! Figures and prices, which are exact decimals so that 0.1 times 30 is not rounded up to 4.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

/// Above any amount, and low enough for the product of two.
const MAX: i64 = 100_000_000_000_000;

/// A number that is not negative, with or without a fraction or an exponent.
pub fn parse(text: &[u8]) -> Option<Decimal> {
    let text = str::from_utf8(text.trim_ascii())
        .ok()
        .filter(|text| text.starts_with(|it: char| it.is_ascii_digit() || it == '.'))?;
    let roughly: f64 = text.parse().ok()?;
    if roughly >= MAX as f64 {
        return Some(MAX.into());
    }
    // What has too many digits to be held is as good as its nearest float.
    let exact = if text.contains(['e', 'E']) {
        Decimal::from_scientific(text)
    } else {
        Decimal::from_str_exact(text)
    };
    exact.ok().or_else(|| Decimal::from_f64_retain(roughly))
}

/// The same, if it has no fraction.
pub fn whole(text: &[u8]) -> Option<i64> {
    parse(text).filter(|number| number.fract().is_zero())?.to_i64()
}

pub fn parse_signed(text: &[u8]) -> Option<Decimal> {
    text.trim_ascii().strip_prefix(b"-").map_or_else(|| parse(text), |rest| Some(-parse(rest)?))
}

/// The sum of the products, rounded up and never below 0. `None` if there are none.
pub fn total(products: impl Iterator<Item = (Decimal, Decimal)>) -> Option<i64> {
    let sum = products
        .map(|(figure, times)| figure.saturating_mul(times))
        .reduce(Decimal::saturating_add)?;
    Some(sum.max(Decimal::ZERO).ceil().to_i64().unwrap_or(i64::MAX))
}
