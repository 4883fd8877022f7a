//! Finds the few conditions that may hold among many, so that a request does not pay for every
//! rule or override. Most conditions cannot hold unless some pattern has matched.

use rustc_hash::FxHashMap;

use super::patterns::{MatcherId, PatternId};
use super::{Clause, Condition};
use crate::sort;

pub type Places = smallvec::SmallVec<[usize; 4]>;

type Table = FxHashMap<PatternId, Vec<usize>>;

#[derive(Default)]
pub struct Index {
    tables: Vec<(MatcherId, Table)>,
    /// The conditions that no table can rule out.
    unindexed: Vec<usize>,
}

impl Index {
    pub(super) fn new<'a>(conditions: impl Iterator<Item = &'a Condition> + Clone) -> Self {
        let mut uses: FxHashMap<(MatcherId, PatternId), usize> = FxHashMap::default();
        for clause in conditions.clone().flat_map(Condition::clauses) {
            clause
                .tests
                .patterns
                .iter()
                .for_each(|pattern| *uses.entry((clause.matcher, *pattern)).or_default() += 1);
        }
        let commonness = |clause: &&Clause| {
            clause.tests.patterns.iter().filter_map(|it| uses.get(&(clause.matcher, *it))).max()
        };
        let is_usable = |clause: &&Clause| {
            clause.tests.needs_a_pattern() && clause.attribute.is_known_at_once()
        };

        let (mut tables, mut unindexed) = (FxHashMap::<MatcherId, Table>::default(), Vec::new());
        for (place, condition) in conditions.enumerate() {
            for clauses in &condition.alternatives {
                match clauses.iter().filter(is_usable).min_by_key(commonness) {
                    Some(clause) => {
                        let table = tables.entry(clause.matcher).or_default();
                        clause
                            .tests
                            .patterns
                            .iter()
                            .for_each(|pattern| table.entry(*pattern).or_default().push(place));
                    }
                    None => unindexed.push(place),
                }
            }
        }
        Self { tables: tables.into_iter().collect(), unindexed }
    }

    /// The places of the conditions that may hold, in order. `matched` shows each pattern of a
    /// matcher that the request matches.
    pub fn candidates(&self, matched: impl Fn(MatcherId, &mut dyn FnMut(PatternId))) -> Places {
        let mut places: Places = Places::from_slice(&self.unindexed);
        for (matcher, table) in &self.tables {
            matched(*matcher, &mut |pattern| {
                table.get(&pattern).into_iter().flatten().for_each(|place| places.push(*place))
            });
        }
        sort::ascending(&mut places);
        places.dedup();
        places
    }
}
