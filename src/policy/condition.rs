//! Conditions, and the tests that they are made of.

use std::net::IpAddr;

use ipnet::IpNet;
use regex_lite::{Regex, RegexBuilder};

use super::node::Node;
use super::{Attribute, fields};
use crate::uri;

const MAX_REGEXES: usize = 1_000;
const MAX_REGEX_BYTES: usize = 1_024;
/// Matching takes time in proportion to this, and never backtracks.
const MAX_COMPILED_REGEX_BYTES: usize = 32 * 1_024;

/// Holds when all the clauses of any one alternative do.
pub struct Condition {
    pub alternatives: Vec<Vec<Clause>>,
}

/// Holds when any of its tests does.
pub struct Clause {
    pub attribute: Attribute,
    pub tests: Vec<Test>,
}

pub enum Test {
    Text {
        place: Place,
        text: Vec<u8>,
        ignore_case: bool,
    },
    /// An exact path or a template. `None` stands for any one segment.
    Path {
        written: String,
        segments: Vec<Option<Vec<u8>>>,
        ignore_case: bool,
    },
    Regex(Regex),
    Network(IpNet),
    Present(bool),
}

#[derive(Clone, Copy)]
pub enum Place {
    Whole,
    Start,
    End,
}

impl Test {
    /// For an attribute that is present. An address is given as [`address_bytes`].
    pub fn passes(&self, value: &[u8]) -> bool {
        let folded;
        let value = match self {
            Self::Text { ignore_case: true, .. } | Self::Path { ignore_case: true, .. } => {
                folded = fold_case(value);
                &folded
            }
            _ => value,
        };
        match self {
            Self::Text { place: Place::Whole, text, .. } => value == text,
            Self::Text { place: Place::Start, text, .. } => value.starts_with(text),
            Self::Text { place: Place::End, text, .. } => value.ends_with(text),
            Self::Path { segments, .. } => {
                let mut given = uri::segments(uri::without_final_slash(value));
                let fits = |wanted: &Option<Vec<u8>>| match (wanted, given.next()) {
                    (Some(wanted), Some(segment)) => wanted == segment,
                    (None, Some(segment)) => !segment.is_empty(),
                    (_, None) => false,
                };
                segments.iter().all(fits) && given.next().is_none()
            }
            Self::Regex(regex) => regex.is_match(&String::from_utf8_lossy(value)),
            Self::Network(network) => address_from(value).is_some_and(|it| network.contains(&it)),
            Self::Present(wanted) => *wanted,
        }
    }

    /// Bytes that every value which passes must begin with.
    pub(super) fn required_start(&self) -> Option<Vec<u8>> {
        match self {
            Self::Text { place: Place::Whole | Place::Start, text, ignore_case: false } => {
                Some(text.clone())
            }
            Self::Path { segments, ignore_case: false, .. } => {
                Some(segments.iter().map_while(Option::as_deref).collect::<Vec<_>>().join(&b'/'))
            }
            Self::Network(network) => {
                let mut bytes = address_bytes(network.network());
                bytes.truncate(usize::from(network.prefix_len() / 8));
                Some(bytes)
            }
            _ => None,
        }
    }
}

pub fn address_bytes(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn fold_case(text: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(text).chars().flat_map(char::to_lowercase).collect::<String>().into()
}

impl Condition {
    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.alternatives.iter().flatten()
    }

    pub(super) fn always() -> Self {
        Self { alternatives: vec![Vec::new()] }
    }

    pub(super) fn never() -> Self {
        Self { alternatives: Vec::new() }
    }

    pub(super) fn holds_always(&self) -> bool {
        self.alternatives.iter().any(Vec::is_empty)
    }

    pub(super) fn read(node: &Node) -> Option<Self> {
        Some(Self { alternatives: node.each(read_clauses)? })
    }
}

fn read_clauses(map: &Node) -> Option<Vec<Clause>> {
    let entries = map.entries()?;
    let mut seen = rustc_hash::FxHashSet::default();
    let read_clause = |(name, tests): &(&str, Node)| {
        let attribute: Attribute =
            name.parse().map_or_else(|why: String| tests.fault(why), Some)?;
        if !seen.insert(attribute.clone()) {
            return tests.fault(format!("duplicate key: this map already tests `{attribute}`"));
        }
        Some(Clause { tests: tests.each(|test| read_test(test, &attribute))?, attribute })
    };
    entries.iter().map(read_clause).collect::<Vec<_>>().into_iter().collect()
}

// A test's value may be an API key, so no message here repeats it.
fn read_test(node: &Node, attribute: &Attribute) -> Option<Test> {
    if !node.value.is_object() {
        return read_literal(node, "exact", attribute, false);
    }
    let fields = node.fields(fields::TEST)?;
    let kinds = fields::TEST.iter().map(|field| field.name).filter(|name| *name != "ignoreCase");
    let mut given = kinds.clone().filter_map(|kind| Some((kind, fields.get(kind)?)));
    let (Some((kind, value)), None) = (given.next(), given.next()) else {
        return node
            .fault(format!("needs exactly one of {}", kinds.collect::<Vec<_>>().join(", ")));
    };
    let ignore_case = fields.optional("ignoreCase", Node::flag).unwrap_or(false);
    match (kind, attribute) {
        ("present", _) | (_, Attribute::Ip) if ignore_case => {
            node.child("ignoreCase").fault("has no meaning in this test")
        }
        ("present", _) => value.flag().map(Test::Present),
        ("exact", _) | ("template", Attribute::Path) => {
            read_literal(&value, kind, attribute, ignore_case)
        }
        ("template", _) => value.fault("is only for `path`"),
        (_, Attribute::Ip) => value.fault("is not for `ip`; give an address or a CIDR"),
        ("regex", Attribute::Host | Attribute::Method) => read_regex(&value, true),
        ("regex", _) => read_regex(&value, ignore_case),
        _ => read_literal(&value, kind, attribute, ignore_case),
    }
}

fn read_literal(node: &Node, kind: &str, attribute: &Attribute, ignore_case: bool) -> Option<Test> {
    if *attribute == Attribute::Ip {
        return node.network().map(Test::Network);
    }
    let written = node.text()?;
    super::lint::literal(node, kind, attribute, &written);
    let spell = |text: &[u8]| {
        let text = match attribute {
            Attribute::Path => uri::normalise_escapes(text),
            Attribute::Method => text.to_ascii_uppercase(),
            Attribute::Host if kind == "prefix" => text.to_ascii_lowercase(),
            Attribute::Host => uri::normalise_host(text),
            _ => text.to_vec(),
        };
        if ignore_case { fold_case(&text) } else { text }
    };
    let place = match kind {
        "prefix" => Place::Start,
        "suffix" => Place::End,
        _ if *attribute != Attribute::Path => Place::Whole,
        _ => {
            let read_segment = |segment: &[u8]| match segment {
                _ if kind == "exact" || !segment.iter().any(is_brace) => Some(Some(spell(segment))),
                [b'{', name @ .., b'}'] if is_variable_name(name) => Some(None),
                _ => node.fault("a variable must be a name and a whole segment, as in /users/{id}"),
            };
            let segments = uri::segments(uri::without_final_slash(written.as_bytes()));
            let segments = segments.map(read_segment).collect::<Option<_>>()?;
            return Some(Test::Path { written, segments, ignore_case });
        }
    };
    Some(Test::Text { place, text: spell(written.as_bytes()), ignore_case })
}

fn is_brace(byte: &u8) -> bool {
    matches!(byte, b'{' | b'}')
}

/// Other routers give a meaning to `{rest=**}`, `{id:[0-9]+}` and `{rest...}`.
fn is_variable_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| !byte.is_ascii_punctuation() || b"_-".contains(byte);
    !name.is_empty() && name.iter().all(is_plain)
}

fn read_regex(node: &Node, ignore_case: bool) -> Option<Test> {
    let pattern = node.text()?;
    let count = node.findings.regexes.get() + 1;
    node.findings.regexes.set(count);
    if count > MAX_REGEXES {
        return node.fault(format!("a policy may have at most {MAX_REGEXES} regexes"));
    }
    if pattern.len() > MAX_REGEX_BYTES {
        return node.fault(format!("a regex may be at most {MAX_REGEX_BYTES} bytes long"));
    }
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .case_insensitive(ignore_case)
            // Or an escaped line break would slip past `.*`.
            .dot_matches_new_line(true)
            .size_limit(MAX_COMPILED_REGEX_BYTES)
            .build()
    };
    // Built alone first, so that `a)|(b` cannot break out of the anchors.
    match build(&pattern).and_then(|_| build(&format!(r"\A(?:{pattern})\z"))) {
        Ok(regex) => Some(Test::Regex(regex)),
        Err(error) => node.fault(format!("is not a usable regex: {error}")),
    }
}
