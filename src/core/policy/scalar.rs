//! Text, numbers, flags and durations, as people and their templates write them.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use serde_json::Value;

use super::Unit;
use super::attribute::is_header_name;
use super::node::{Node, advice, quoted};
use crate::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND, WEEK, YEAR};

const MAX_NAME_BYTES: usize = 120;
const UNITS: [(&str, Micros); 6] =
    [("w", WEEK), ("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", MILLISECOND)];

impl Node<'_> {
    /// A number or boolean counts as its text, and `10.0` is `10`.
    pub fn text(&self) -> Option<String> {
        match self.value {
            Value::String(text) => Some(text.clone()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(number) if number.is_f64() => number.as_f64().map(|it| it.to_string()),
            Value::Number(number) => Some(number.to_string()),
            Value::Null => self.fault("needs a value"),
            Value::Array(_) => self.fault("must be one value, not a list"),
            Value::Object(_) => self.fault("must be one value, not a map"),
        }
    }

    /// Text that can go into a header or a log.
    pub fn line(&self) -> Option<String> {
        let text = self.text()?;
        if text.chars().any(char::is_control) {
            return self.fault("must not contain line breaks or other control characters");
        }
        Some(text)
    }

    pub fn name(&self) -> Option<String> {
        let name = self.line()?.trim().to_owned();
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return self.fault(format!("must be from 1 to {MAX_NAME_BYTES} bytes long"));
        }
        Some(name)
    }

    /// In lower case.
    pub fn header_name(&self) -> Option<String> {
        let name = Some(self.text()?.to_ascii_lowercase()).filter(|name| is_header_name(name));
        name.or_else(|| self.fault("is not a valid header name"))
    }

    pub fn integer(&self, range: RangeInclusive<i64>) -> Option<i64> {
        let text = self.text()?;
        match text.trim().parse::<f64>() {
            Ok(number) if number.fract() == 0.0 && range.contains(&(number as i64)) => {
                Some(number as i64)
            }
            _ => {
                let (low, high, text) = (range.start(), range.end(), quoted(&text));
                self.fault(format!("must be a whole number from {low} to {high}, not {text}"))
            }
        }
    }

    /// An amount, as it is counted.
    pub fn units(&self, unit: Unit, range: RangeInclusive<i64>) -> Option<i64> {
        if unit == Unit::Whole {
            return self.integer(range);
        }
        let text = self.text()?;
        unit.parse(&text)
            .filter(|units| range.contains(units))
            .or_else(|| self.fault(format!("must be {}, not {}", unit.range(range), quoted(&text))))
    }

    pub fn flag(&self) -> Option<bool> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "true" => Some(true),
            "false" => Some(false),
            other => self.fault(format!("must be true or false, not {}", quoted(other))),
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| *choice);
        chosen.or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.fault(format!("unknown value {}; {}", quoted(&text), advice(&text, &names)))
        })
    }

    pub fn duration(&self, range: RangeInclusive<Micros>) -> Option<Micros> {
        let text = self.text()?;
        let Some(span) = parse_duration(text.trim()) else {
            return self.fault(format!(
                "must be a number and a unit (ms, s, m, h, d or w), such as 30s, not {}",
                quoted(&text)
            ));
        };
        if !range.contains(&span) {
            let (low, high) = (duration_text(*range.start()), duration_text(*range.end()));
            return self.fault(format!("must be from {low} to {high}, not {}", quoted(&text)));
        }
        Some(span)
    }

    /// In millionths.
    pub fn percentage(&self) -> Option<i64> {
        let text = self.text()?;
        let number =
            text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        number
            .filter(|number| (0.0001..=100.0).contains(number))
            .map(|number| (number * 1e4).round() as i64)
            .or_else(|| {
                self.fault(format!(
                    "must be a percentage above 0 and up to 100, such as 2%, not {}",
                    quoted(&text)
                ))
            })
    }

    /// In bytes, as in `65536`, `64KiB` or `1.5MB`.
    pub fn byte_size(&self, range: RangeInclusive<usize>) -> Option<usize> {
        let text = self.text()?;
        let (number, unit) = text.trim().split_at_checked(
            text.trim().find(['B', 'k', 'K', 'M']).unwrap_or(text.trim().len()),
        )?;
        let factor = match unit {
            "" | "B" => 1.0,
            "kB" | "KB" => 1e3,
            "MB" => 1e6,
            "Ki" | "KiB" => 1_024.0,
            "Mi" | "MiB" => 1_048_576.0,
            _ => 0.0,
        };
        let size = number.trim().parse::<f64>().ok().map(|number| (number * factor) as usize);
        size.filter(|size| range.contains(size)).or_else(|| {
            self.fault(format!(
                "must be a size of up to {}MiB, such as 64KiB or 4MiB, not {}",
                range.end() >> 20,
                quoted(&text)
            ))
        })
    }

    /// An address or a CIDR. It may be a client's, so the message does not repeat it.
    pub fn network(&self) -> Option<IpNet> {
        let text = self.text()?;
        let text = text.trim();
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(IpNet::V6(net)) if let Some(mapped) = net.network().to_ipv4_mapped() => {
                Ipv4Net::new(mapped, net.prefix_len().saturating_sub(96)).ok().map(IpNet::V4)
            }
            Ok(net) => Some(net.trunc()),
            Err(_) => self.fault("must be an IP address or a CIDR, such as 10.0.0.0/8"),
        }
    }
}

/// Reads `30s`, `1.5h` or `1h30m`.
pub fn parse_duration(mut rest: &str) -> Option<Micros> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = 0.0;
    loop {
        let (number, tail) = rest.split_at_checked(rest.find(|it| !is_numeric(it))?)?;
        let (unit, tail) = tail.split_at_checked(tail.find(is_numeric).unwrap_or(tail.len()))?;
        let (_, length) = UNITS.iter().find(|(name, _)| *name == unit.trim())?;
        total += number.parse::<f64>().ok()? * *length as f64;
        if tail.is_empty() {
            return Some(total.round() as Micros);
        }
        rest = tail;
    }
}

/// In its largest whole unit.
pub fn duration_text(span: Micros) -> String {
    let unit = UNITS.iter().find(|(_, length)| span >= *length && span % length == 0);
    unit.map_or_else(|| "0s".to_owned(), |(name, length)| format!("{}{name}", span / length))
}

/// The same, or whole months or years, each as long as it can be.
pub fn parse_term(text: &str) -> Option<Micros> {
    let whole = |unit, length: Micros| {
        length.checked_mul(text.strip_suffix(unit)?.parse::<u16>().ok()?.into())
    };
    whole("mo", 31 * DAY).or_else(|| whole("y", YEAR)).or_else(|| parse_duration(text))
}
