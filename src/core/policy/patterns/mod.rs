//! All of a policy's patterns for one attribute, compiled to be matched in one pass over a value.

mod literals;
mod regexes;
mod templates;

pub(super) use regexes::Regex;

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use rustc_hash::FxHashMap;

use self::literals::Literals;
use self::regexes::Regexes;
use self::templates::Templates;
use super::Attribute;
use crate::sort;

/// A pattern's place among its attribute's.
pub type PatternId = u32;

/// An attribute's place among those that the policy tests.
pub type MatcherId = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// With `ignore_case`, the text is already in lower case, here and in a template.
    Text {
        place: Place,
        text: Vec<u8>,
        ignore_case: bool,
    },
    /// An exact path is one too. `None` stands for any one segment.
    Template {
        segments: Vec<Option<Vec<u8>>>,
        is_open_ended: bool,
        ignore_case: bool,
    },
    Regex(Regex),
    Network(IpNet),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Whole,
    Start,
    End,
    Anywhere,
}

/// Numbers the patterns as a policy is read. Equal ones get one number.
#[derive(Default)]
pub(super) struct Registry {
    matchers: FxHashMap<Attribute, MatcherId>,
    patterns: Vec<(Attribute, FxHashMap<Pattern, PatternId>)>,
}

pub struct Matcher {
    pub attribute: Attribute,
    literals: Vec<(Case, Literals)>,
    templates: Vec<(Case, Templates)>,
    regexes: Regexes,
    networks: FxHashMap<IpNet, PatternId>,
    prefix_lengths: Vec<u8>,
}

impl Registry {
    pub fn matcher(&mut self, attribute: &Attribute) -> MatcherId {
        *self.matchers.entry(attribute.clone()).or_insert_with(|| {
            self.patterns.push((attribute.clone(), FxHashMap::default()));
            self.patterns.len() - 1
        })
    }

    pub fn add(&mut self, matcher: MatcherId, pattern: Pattern) -> PatternId {
        let Some((_, known)) = self.patterns.get_mut(matcher) else { return 0 };
        let next = known.len() as PatternId;
        *known.entry(pattern).or_insert(next)
    }

    pub fn compile(self) -> Vec<Matcher> {
        self.patterns
            .into_iter()
            .map(|(attribute, patterns)| Matcher::new(attribute, patterns))
            .collect()
    }
}

impl Matcher {
    fn new(attribute: Attribute, patterns: FxHashMap<Pattern, PatternId>) -> Self {
        let [mut cased, mut folded]: [(Vec<_>, Templates); 2] = Default::default();
        let (mut regexes, mut networks) = (Vec::new(), FxHashMap::default());
        for (pattern, id) in patterns {
            match pattern {
                Pattern::Text { place, text, ignore_case } => {
                    if ignore_case { &mut folded } else { &mut cased }.0.push((place, text, id))
                }
                Pattern::Template { segments, is_open_ended, ignore_case } => {
                    if ignore_case { &mut folded } else { &mut cased }.1.insert(
                        segments,
                        is_open_ended,
                        id,
                    )
                }
                Pattern::Regex(regex) => regexes.push((regex, id)),
                Pattern::Network(network) => networks.extend([(network, id)]),
            }
        }
        let mut prefix_lengths: Vec<u8> = networks.keys().map(IpNet::prefix_len).collect();
        sort::ascending(&mut prefix_lengths);
        prefix_lengths.dedup();
        let texts = [(Case::Kept, cased.0), (Case::Folded, folded.0)].into_iter();
        let templates = [(Case::Kept, cased.1), (Case::Folded, folded.1)].into_iter();
        Self {
            attribute,
            literals: texts
                .filter(|(_, it)| !it.is_empty())
                .map(|(case, it)| (case, Literals::new(it)))
                .collect(),
            templates: templates.filter(|(_, it)| !it.is_empty()).collect(),
            regexes: Regexes::new(regexes),
            networks,
            prefix_lengths,
        }
    }

    /// Reports each pattern that `value` matches. An address is given as [`address_bytes`].
    pub fn find(&self, value: &[u8], found: &mut impl FnMut(PatternId)) {
        self.literals.iter().for_each(|(case, literals)| literals.find(value, *case, found));
        self.templates.iter().for_each(|(case, templates)| templates.find(value, *case, found));
        self.regexes.find(value, found);
        for length in &self.prefix_lengths {
            let network = address_from(value).and_then(|address| IpNet::new(address, *length).ok());
            network
                .and_then(|it| self.networks.get(&it.trunc()))
                .into_iter()
                .for_each(|id| found(*id));
        }
    }

    /// Whether its regexes together have too many states to be kept.
    pub(super) fn has_costly_regexes(&self) -> bool {
        self.regexes.are_costly()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Kept,
    Folded,
}

impl Case {
    fn apply(self, text: &[u8]) -> Cow<'_, [u8]> {
        let is_folded = || text.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
        if self == Self::Kept || is_folded() { text.into() } else { fold_case(text).into() }
    }

    /// The most bytes of a value that can bear on a pattern of this length.
    fn reach(self, length: usize) -> usize {
        if self == Self::Kept { length } else { 4 * length + 4 }
    }
}

pub(super) fn fold_case(text: &[u8]) -> Vec<u8> {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    String::from_utf8_lossy(text).chars().flat_map(char::to_lowercase).collect::<String>().into()
}

pub fn address_bytes(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

pub fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
