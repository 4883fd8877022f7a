//! The forms in which results are printed.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use serde_json::Value;
use weir::limit::{CalendarUnit, Quota};
use weir::policy::{Window, duration_text};
use weir::redis::keys;
use weir::request::Counter;
use weir::time::{DAY, MILLISECOND, Micros, SECOND, Wall, whole_seconds};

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
        _ if quota.is_unlimited() => {
            format!("{algorithm}, unlimited unless the client has a limit of its own")
        }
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
    // Spring's keys hold a client's text.
    keys::all(counter)
        .iter()
        .map(|key| String::from_utf8_lossy(key).replace(char::is_control, "\u{fffd}"))
        .collect()
}

pub fn wall_clock() -> Wall {
    Wall(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as Micros)
}

/// Such as `1 rule` and `2 rules`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// To the second, rounded up.
pub fn instant(micros: Micros) -> String {
    jiff::Timestamp::from_second(whole_seconds(micros))
        .map_or(String::new(), |time| time.to_string())
}

/// A window's `per`, as a policy writes it.
pub fn period(window: &Window) -> String {
    match window.calendar.as_ref().map(|calendar| calendar.unit) {
        Some(CalendarUnit::Month) => "1mo".to_owned(),
        Some(CalendarUnit::Year) => "1y".to_owned(),
        _ => duration_text(window.period),
    }
}

/// Lines up the columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes beside the file and renames, so that a reader sees all of the old or all of the new.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let draft = path.with_added_extension(std::process::id().to_string());
    std::fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| std::fs::write(&draft, content))
        .and_then(|()| std::fs::rename(&draft, path))
        .inspect_err(|_| _ = std::fs::remove_file(&draft))
        .with_context(|| path.display().to_string())
}

pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}
