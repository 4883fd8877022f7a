//! Texts that a value must be, begin with, end with or contain.

use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous::NFA;
use rustc_hash::FxHashMap;

use super::{Case, PatternId, Place};
use crate::sort;

pub(super) struct Literals {
    whole: ByLength,
    starts: ByLength,
    ends: ByLength,
    anywhere: Option<(NFA, Vec<PatternId>)>,
}

/// One look-up for each distinct length.
#[derive(Default)]
struct ByLength {
    texts: FxHashMap<Vec<u8>, PatternId>,
    /// Shortest first.
    lengths: Vec<usize>,
}

impl ByLength {
    fn new<'a>(texts: impl Iterator<Item = (&'a Vec<u8>, PatternId)>) -> Self {
        let texts: FxHashMap<Vec<u8>, PatternId> =
            texts.map(|(text, id)| (text.clone(), id)).collect();
        let mut lengths: Vec<usize> = texts.keys().map(Vec::len).collect();
        sort::ascending(&mut lengths);
        lengths.dedup();
        Self { texts, lengths }
    }

    fn reach(&self, case: Case) -> Option<usize> {
        self.lengths.last().map(|longest| case.reach(*longest))
    }

    fn find<'v>(&self, cut: impl Fn(usize) -> Option<&'v [u8]>, found: &mut impl FnMut(PatternId)) {
        let pieces = self.lengths.iter().map_while(|length| cut(*length));
        pieces.filter_map(|piece| self.texts.get(piece)).for_each(|id| found(*id));
    }
}

impl Literals {
    pub fn new(texts: Vec<(Place, Vec<u8>, PatternId)>) -> Self {
        let at = |wanted| {
            texts
                .iter()
                .filter(move |(place, ..)| *place == wanted)
                .map(|(_, text, id)| (text, *id))
        };
        let (needles, ids): (Vec<_>, Vec<_>) = at(Place::Anywhere).unzip();
        let searcher = || NFA::new(needles).ok();
        Self {
            whole: ByLength::new(at(Place::Whole)),
            starts: ByLength::new(at(Place::Start)),
            ends: ByLength::new(at(Place::End)),
            anywhere: (!ids.is_empty()).then(searcher).flatten().map(|searcher| (searcher, ids)),
        }
    }

    /// Only as much of a value is folded as the longest text could cover.
    pub fn find(&self, value: &[u8], case: Case, found: &mut impl FnMut(PatternId)) {
        if self.whole.reach(case).is_some_and(|reach| value.len() <= reach) {
            self.whole.texts.get(&*case.apply(value)).into_iter().for_each(|id| found(*id));
        }
        if let Some(reach) = self.starts.reach(case) {
            let head = case.apply(value.get(..reach).unwrap_or(value));
            self.starts.find(|length| head.get(..length), found);
        }
        if let Some(reach) = self.ends.reach(case) {
            let tail = case.apply(value.get(value.len().saturating_sub(reach)..).unwrap_or(value));
            self.ends.find(|length| tail.get(tail.len().checked_sub(length)?..), found);
        }
        if let Some((searcher, ids)) = &self.anywhere {
            let value = case.apply(value);
            let hits = searcher.try_find_overlapping_iter((&*value).into()).into_iter().flatten();
            hits.filter_map(|hit| ids.get(hit.pattern().as_usize())).for_each(|id| found(*id));
        }
    }
}
