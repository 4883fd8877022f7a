//! The forms in which results are printed.

use std::fmt::Display;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use jiff::SignedDuration;
use serde_json::Value;
use weir::limit::{CalendarUnit, Quota};
use weir::redis::keys;
use weir::request::Counter;
use weir::time::{DAY, MILLISECOND, Micros, SECOND, Wall};

pub fn json(value: &Value) -> String {
    format!("{value:#}\n")
}

pub fn yaml(value: &Value) -> Result<String> {
    let options =
        serde_saphyr::ser_options! { min_fold_chars: usize::MAX, folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

pub fn warn(message: impl Display) {
    eprintln!("warning: {message}");
}

/// Such as `31d 1h 30m`, to the millisecond.
pub fn span(micros: Micros) -> String {
    let millis = (micros + MILLISECOND - 1) / MILLISECOND;
    let (days, rest) =
        (millis / (DAY / MILLISECOND), SignedDuration::from_millis(millis % (DAY / MILLISECOND)));
    match (days, rest.is_zero()) {
        (0, _) => format!("{rest:#}"),
        (_, true) => format!("{days}d"),
        _ => format!("{days}d {rest:#}"),
    }
}

pub fn seconds(micros: Micros) -> f64 {
    micros as f64 / SECOND as f64
}

pub fn allowance(Counter { rule, window, quota, .. }: &Counter) -> String {
    let Quota { limit, capacity, period, .. } = *quota;
    let algorithm = rule.algorithm().name();
    match &window.calendar {
        _ if rule.algorithm().leases() => format!("{algorithm}, {limit} in flight"),
        Some(calendar) => {
            let (unit, zone) = match calendar.unit {
                CalendarUnit::PartOfDay(period) => (span(period), calendar.zone.iana_name()),
                unit => (format!("{unit:?}").to_lowercase(), calendar.zone.iana_name()),
            };
            format!("{algorithm}, {limit} per calendar {unit} in {}", zone.unwrap_or_default())
        }
        None if capacity != limit => {
            format!("{algorithm}, {limit} per {}, {capacity} at once", span(period))
        }
        None => format!("{algorithm}, {limit} per {}", span(period)),
    }
}

pub fn redis_keys(counter: &Counter) -> Vec<String> {
    keys::all(counter).iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect()
}

pub fn wall_clock() -> Wall {
    Wall(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as Micros)
}
