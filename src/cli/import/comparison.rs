//! One of a policy's tests, and what can be known of how two of them relate.

use ipnet::IpNet;
use regex_lite::Regex;
use serde_json::{Value, json};

#[derive(Clone, PartialEq)]
pub enum Comparison {
    Present,
    Network(IpNet),
    Text {
        kind: Kind,
        text: String,
        ignore_case: bool,
    },
    /// Something that Weir cannot test, with its place and the reason.
    Unknown(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Exact,
    Prefix,
    Suffix,
    Contains,
    Regex,
    Template,
}

impl Kind {
    pub const OF_ENVOY: [(&str, Self); 5] = [
        ("exact", Self::Exact),
        ("prefix", Self::Prefix),
        ("suffix", Self::Suffix),
        ("contains", Self::Contains),
        ("safe_regex", Self::Regex),
    ];

    pub fn of(self, text: impl Into<String>) -> Comparison {
        Comparison::Text { kind: self, text: text.into(), ignore_case: false }
    }
}

impl Comparison {
    /// Text in which each `*` stands for anything.
    pub fn glob(pattern: &str) -> Self {
        match pattern.split('*').collect::<Vec<_>>().as_slice() {
            [whole] => Kind::Exact.of(*whole),
            ["", ""] => Self::Present,
            [start, ""] => Kind::Prefix.of(*start),
            ["", end] => Kind::Suffix.of(*end),
            ["", middle, ""] => Kind::Contains.of(*middle),
            parts => Kind::Regex.of(parts
                .iter()
                .map(|part| regex_lite::escape(part))
                .collect::<Vec<_>>()
                .join(".*")),
        }
    }

    pub fn ignoring_case(mut self, ignores: bool) -> Self {
        if let Self::Text { ignore_case, .. } = &mut self {
            *ignore_case |= ignores;
        }
        self
    }

    /// `None` if that is not known here.
    pub fn passes(&self, value: &str) -> Option<bool> {
        let Self::Text { kind, text, ignore_case } = self else {
            return (*self == Self::Present).then_some(true);
        };
        let fold = |text: &str| if *ignore_case { text.to_lowercase() } else { text.to_owned() };
        let (folded, value) = (fold(text), fold(value));
        Some(match kind {
            Kind::Exact => value == folded,
            Kind::Prefix => value.starts_with(&folded),
            Kind::Suffix => value.ends_with(&folded),
            Kind::Contains => value.contains(&folded),
            Kind::Regex => {
                Regex::new(&format!("^(?{}:{text})$", if *ignore_case { "i" } else { "" }))
                    .ok()?
                    .is_match(&value)
            }
            Kind::Template if text.contains('{') => return None,
            Kind::Template => format!("{value}/").starts_with(folded.trim_end_matches('*')),
        })
    }

    /// Whether every value that passes this passes the other.
    pub fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::Unknown(_), _) => false,
            (_, Self::Present) => true,
            (Self::Network(own), Self::Network(other)) => other.contains(own),
            (
                Self::Text { kind, text, ignore_case },
                Self::Text { kind: other_kind, ignore_case: other_ignores_case, .. },
            ) if *other_ignores_case || !ignore_case => match (kind, other_kind) {
                (Kind::Exact, _) | (Kind::Suffix, Kind::Suffix) => other.passes(text) == Some(true),
                (_, Kind::Prefix) => other.passes(self.start()) == Some(true),
                (Kind::Template, Kind::Template) => {
                    other.passes(self.start()) == Some(true)
                        && text[self.start().len()..].starts_with('/')
                }
                _ => false,
            },
            _ => false,
        }
    }

    /// Whether no value passes both.
    pub fn excludes(&self, other: &Self) -> bool {
        let rules_out = |one: &Self, other: &Self| match one {
            Self::Text { kind: Kind::Exact, text, ignore_case: false } => {
                other.passes(text) == Some(false)
            }
            _ => false,
        };
        let (start, other_start) = (self.start().to_lowercase(), other.start().to_lowercase());
        match (self, other) {
            (Self::Network(own), Self::Network(other)) => {
                !own.contains(other) && !other.contains(own)
            }
            (
                Self::Text { kind: Kind::Suffix, text, .. },
                Self::Text { kind: Kind::Suffix, text: end, .. },
            ) => {
                let (text, end) = (text.to_lowercase(), end.to_lowercase());
                !text.ends_with(&end) && !end.ends_with(&text)
            }
            _ => {
                rules_out(self, other)
                    || rules_out(other, self)
                    || !(start.starts_with(&other_start) || other_start.starts_with(&start))
            }
        }
    }

    /// What every value that passes begins with.
    pub fn start(&self) -> &str {
        match self {
            Self::Text { kind: Kind::Exact | Kind::Prefix, text, .. } => text,
            Self::Text { kind: Kind::Template, text, .. } => {
                text.split(['{', '*']).next().unwrap_or_default().trim_end_matches('/')
            }
            Self::Text { kind: Kind::Regex, text, .. } if !text.contains('|') => {
                let text = text.trim_start_matches('^');
                let end = text
                    .find(|it: char| !it.is_ascii_alphanumeric() && !"/-_".contains(it))
                    .unwrap_or(text.len());
                // A repetition may leave the last character out.
                &text[..end.saturating_sub(text[end..].starts_with(['?', '*', '{']).into())]
            }
            _ => "",
        }
    }

    /// As a policy writes it. Fails with the reason why it cannot.
    pub fn written(&self) -> Result<Value, String> {
        Ok(match self {
            Self::Unknown(reason) => return Err(reason.clone()),
            Self::Present => json!({"present": true}),
            Self::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                json!(network.addr().to_string())
            }
            Self::Network(network) => json!(network.to_string()),
            Self::Text { kind: Kind::Exact, text, ignore_case: false } => json!(text),
            Self::Text { kind, text, ignore_case } => {
                let mut test = json!({["exact", "prefix", "suffix", "contains", "regex", "template"][*kind as usize]: text});
                if *ignore_case {
                    test["ignoreCase"] = json!(true);
                }
                test
            }
        })
    }
}
