//! An attribute's regexes, as one lazy DFA.
//!
//! `regex-lite` defines what a pattern means: `.` is a character, and classes and letter case cover
//! only ASCII. A pattern that is itself ASCII cannot tell other characters apart, so the DFA is shown
//! one byte for each, and needs no Unicode tables. Any other pattern is run by itself.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_lite::RegexBuilder;
use regex_syntax::hir::{Hir, Look};

use super::PatternId;

/// Matching takes time in proportion to this, and never backtracks.
const MAX_COMPILED_BYTES: usize = 32 * 1_024;
const CACHE_BYTES_PER_REGEX: usize = 128 * 1_024;
const MAX_CACHE_BYTES: usize = 8 << 20;
/// What the DFA sees of a character outside ASCII.
const OTHER: u8 = 0xff;

/// It must match the whole of a value.
#[derive(Clone)]
pub struct Regex {
    alone: regex_lite::Regex,
    ignore_case: bool,
    /// `None` if it cannot join the DFA.
    syntax: Option<Hir>,
}

#[derive(Default)]
pub(super) struct Regexes {
    together: Option<Box<Together>>,
    alone: Vec<(regex_lite::Regex, PatternId)>,
}

struct Together {
    dfa: DFA,
    cache: RefCell<Cache>,
    ids: Vec<PatternId>,
}

impl Regex {
    pub(in crate::policy) fn new(
        pattern: &str,
        ignore_case: bool,
    ) -> Result<Self, regex_lite::Error> {
        let build = |pattern: &str| {
            RegexBuilder::new(pattern)
                .case_insensitive(ignore_case)
                // Without this, an escaped line break would slip past `.*`.
                .dot_matches_new_line(true)
                .size_limit(MAX_COMPILED_BYTES)
                .build()
        };
        // Built alone first, so that `a)|(b` cannot break out of the anchors.
        let alone = build(pattern).and_then(|_| build(&format!(r"\A(?:{pattern})\z")))?;

        // The two parsers differ over white space under `x`, and `u` means nothing to `regex-lite`.
        let sets_flag = |group: &str| {
            group.chars().take_while(|it| "imsRUux-".contains(*it)).any(|it| "ux".contains(it))
        };
        let is_ascii = pattern.is_ascii()
            && ![r"\x", r"\u", r"\U"].iter().any(|escape| pattern.contains(escape));
        let mut parser = regex_syntax::ParserBuilder::new();
        parser.unicode(false).utf8(false).case_insensitive(ignore_case).dot_matches_new_line(true);
        let syntax = (is_ascii && !pattern.split("(?").skip(1).any(sets_flag))
            .then(|| parser.build().parse(pattern).ok());
        Ok(Self {
            alone,
            ignore_case,
            syntax: syntax.flatten().map(|hir| Hir::concat(vec![hir, Hir::look(Look::End)])),
        })
    }

    /// Why a long value can make it slow, if it can.
    pub(in crate::policy) fn costliness(&self) -> Option<&'static str> {
        match &self.syntax {
            None => Some(
                r"it has a character outside ASCII, a \x or \u escape, or the flag x or u, and so runs by itself",
            ),
            Some(syntax) if compile(&[syntax]).is_none_or(|nfa| overflows(&nfa)) => {
                Some("it has too many states, as `.*a.{30}` has")
            }
            Some(_) => None,
        }
    }
}

impl PartialEq for Regex {
    fn eq(&self, other: &Self) -> bool {
        (self.alone.as_str(), self.ignore_case) == (other.alone.as_str(), other.ignore_case)
    }
}

impl Eq for Regex {}

impl Hash for Regex {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.alone.as_str().hash(hasher);
    }
}

impl Regexes {
    pub fn new(regexes: Vec<(Regex, PatternId)>) -> Self {
        let (syntaxes, ids): (Vec<&Hir>, _) =
            regexes.iter().filter_map(|(it, id)| Some((it.syntax.as_ref()?, *id))).unzip();
        let together = compile(&syntaxes).filter(|_| !syntaxes.is_empty()).and_then(|nfa| {
            let config = DFA::config()
                .match_kind(MatchKind::All)
                .cache_capacity(cache_bytes(&nfa))
                .skip_cache_capacity_check(true);
            let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
            Some(Box::new(Together { cache: dfa.create_cache().into(), dfa, ids }))
        });
        let alone =
            regexes.into_iter().filter(|(regex, _)| regex.syntax.is_none() || together.is_none());
        Self { alone: alone.map(|(regex, id)| (regex.alone, id)).collect(), together }
    }

    pub fn find(&self, value: &[u8], found: &mut impl FnMut(PatternId)) {
        if let Some(together) = &self.together {
            together.find(value, found);
        }
        if !self.alone.is_empty() {
            let text = String::from_utf8_lossy(value);
            self.alone
                .iter()
                .filter(|(regex, _)| regex.is_match(&text))
                .for_each(|(_, id)| found(*id));
        }
    }

    pub fn are_costly(&self) -> bool {
        self.together.as_ref().is_some_and(|it| it.ids.len() > 1 && overflows(it.dfa.get_nfa()))
    }
}

impl Together {
    /// The DFA is built never to give up, so `None` only means that nothing matches.
    fn find(&self, value: &[u8], found: &mut impl FnMut(PatternId)) -> Option<()> {
        let (dfa, cache) = (&self.dfa, &mut *self.cache.try_borrow_mut().ok()?);
        let mut state =
            dfa.start_state(cache, &start::Config::new().anchored(Anchored::Yes)).ok()?;
        let mut step = |byte| {
            state = dfa.next_state(cache, state, byte).ok()?;
            (!state.is_dead()).then_some(())
        };
        for chunk in value.utf8_chunks() {
            let first_bytes = chunk.valid().bytes().filter(|byte| !(0x80..0xc0).contains(byte));
            first_bytes
                .map(|byte| if byte.is_ascii() { byte } else { OTHER })
                .try_for_each(&mut step)?;
            if !chunk.invalid().is_empty() {
                step(OTHER)?;
            }
        }
        let end = dfa.next_eoi_state(cache, state).ok().filter(|end| end.is_match())?;
        let matches =
            (0..dfa.match_len(cache, end)).map(|place| dfa.match_pattern(cache, end, place));
        matches.filter_map(|pattern| self.ids.get(pattern.as_usize())).for_each(|id| found(*id));
        Some(())
    }
}

fn compile(syntaxes: &[&Hir]) -> Option<NFA> {
    let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
    thompson::Compiler::new().configure(config).build_many_from_hir(syntaxes).ok()
}

fn cache_bytes(nfa: &NFA) -> usize {
    (CACHE_BYTES_PER_REGEX * (nfa.pattern_len() + 3)).min(MAX_CACHE_BYTES)
}

/// Whether the whole DFA is too large for the cache, so that a value can keep making new states.
#[cfg(feature = "lint")]
fn overflows(nfa: &NFA) -> bool {
    use regex_automata::dfa::{StartKind, dense};
    let limit = Some(cache_bytes(nfa) / 2);
    let config = dense::Config::new()
        .match_kind(MatchKind::All)
        .start_kind(StartKind::Anchored)
        .accelerate(false);
    dense::Builder::new()
        .configure(config.dfa_size_limit(limit).determinize_size_limit(limit))
        .build_from_nfa(nfa)
        .is_err()
}

/// Only the command shows warnings.
#[cfg(not(feature = "lint"))]
fn overflows(_nfa: &NFA) -> bool {
    false
}
