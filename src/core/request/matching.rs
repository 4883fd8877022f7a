//! Whether a condition holds for a request.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Request;
use super::body::Record;
use crate::policy::{
    Attribute, Clause, Condition, Index, Literal, Matcher, MatcherId, PatternId, Places, Tests,
};
use crate::sort;
use crate::uri;

/// A set of an attribute's readings, one bit for each. The last bit stands for all from there on.
type Readings = u64;

/// What an attribute can depend on, besides the request.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// The template or exact path that the rule's `match` hit.
    pub endpoint: Option<&'a Literal>,
    /// The body, or one element of a batch.
    pub record: Option<Record<'a>>,
}

/// How to treat a request that can be read in several ways. The choice is never in the client's favour.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    AnyReading,
    AllReadings,
}

/// The patterns that an attribute matches.
#[derive(Default)]
pub(super) struct Hits {
    by_pattern: FxHashMap<PatternId, Readings>,
    all: Readings,
    /// There were too many readings to tell apart.
    is_blurred: bool,
}

pub(super) type KnownHits = FxHashMap<MatcherId, Rc<Hits>>;

impl Hits {
    fn of(matcher: &Matcher, request: &Request, scope: Scope) -> Self {
        let mut values = request.values(&matcher.attribute, scope);
        // A path's readings are few and distinct already, and their order matters.
        if matcher.attribute != Attribute::Path {
            sort::ascending(&mut values);
            values.dedup();
        }
        let last_bit =
            if matcher.attribute.has_elements() { 0 } else { Readings::BITS as usize - 1 };
        let mut hits =
            Self { is_blurred: last_bit > 0 && values.len() > last_bit + 1, ..Self::default() };
        for (place, value) in values.iter().enumerate() {
            let reading = 1 << place.min(last_bit);
            hits.all |= reading;
            matcher.find(value, &mut |pattern| {
                *hits.by_pattern.entry(pattern).or_default() |= reading
            });
        }
        hits
    }

    fn readings(&self, pattern: PatternId) -> Readings {
        self.by_pattern.get(&pattern).copied().unwrap_or(0)
    }

    /// The readings that pass. An absent attribute has one.
    fn passing(&self, tests: &Tests) -> Readings {
        let all = self.all.max(1);
        if if self.all == 0 { tests.if_absent } else { tests.if_present } {
            return all;
        }
        let matching = match tests.patterns.len() <= self.by_pattern.len() {
            true => tests.patterns.iter().fold(0, |set, pattern| set | self.readings(*pattern)),
            false => {
                let hits = self
                    .by_pattern
                    .iter()
                    .filter(|(pattern, _)| tests.patterns.binary_search(pattern).is_ok());
                hits.fold(0, |set, (_, readings)| set | readings)
            }
        };
        tests.negated.iter().fold(matching, |set, negated| set | (all & !self.passing(negated)))
    }

    fn satisfy(&self, tests: &Tests, needs: Needs) -> bool {
        match needs {
            Needs::AnyReading => {
                self.passing(tests) != 0 || (self.is_blurred && !tests.negated.is_empty())
            }
            Needs::AllReadings => {
                self.passing(tests) == self.all.max(1) && (!self.is_blurred || tests.if_present)
            }
        }
    }
}

impl Request<'_> {
    fn hits(&self, id: MatcherId, scope: Scope) -> Rc<Hits> {
        let Some(matcher) = self.policy.matchers.get(id) else { return Rc::default() };
        let place = match matcher.attribute {
            // Each record has its own, after all the request's.
            Attribute::Body(_) => {
                id + self.policy.matchers.len() * scope.record.map_or(0, |record| record.place + 1)
            }
            _ if matcher.attribute.comes_from_match() => {
                return Rc::new(Hits::of(matcher, self, scope));
            }
            _ => id,
        };
        let known = self.hits.borrow().get(&place).cloned();
        known.unwrap_or_else(|| {
            let hits = Rc::new(Hits::of(matcher, self, scope));
            self.hits.borrow_mut().insert(place, Rc::clone(&hits));
            hits
        })
    }

    pub(super) fn candidates(&self, index: &Index) -> Places {
        index.candidates(|matcher, matched| {
            self.hits(matcher, Scope::default())
                .by_pattern
                .iter()
                .for_each(|(pattern, _)| matched(*pattern))
        })
    }

    fn satisfies(&self, clause: &Clause, needs: Needs, scope: Scope) -> bool {
        self.hits(clause.matcher, scope).satisfy(&clause.tests, needs)
    }

    /// The alternative of a rule's `match` that holds for some reading.
    pub(super) fn matched<'c>(
        &self,
        condition: &'c Condition,
        scope: Scope,
    ) -> Option<&'c [Clause]> {
        let holds = |clause| self.satisfies(clause, Needs::AnyReading, scope);
        condition.alternatives.iter().map(Vec::as_slice).find(|clauses| clauses.iter().all(holds))
    }

    /// The clause at which each alternative of a rule's `match` fails.
    pub fn mismatches<'c>(
        &self,
        condition: &'c Condition,
        scope: Scope,
    ) -> impl Iterator<Item = &'c Clause> {
        let fails = move |clause: &&Clause| !self.satisfies(clause, Needs::AnyReading, scope);
        condition.alternatives.iter().filter_map(move |clauses| clauses.iter().find(fails))
    }

    /// Whether an `except` or an override holds for every reading.
    pub(super) fn qualifies(&self, condition: &Condition, scope: Scope) -> bool {
        let holds = |clause| self.satisfies(clause, Needs::AllReadings, scope);
        condition.alternatives.iter().any(|clauses| clauses.iter().all(holds))
    }

    /// Whether `matches` could hold and `except` not, whatever the attributes that are still open.
    pub(super) fn could_apply(
        &self,
        matches: &Condition,
        except: &Condition,
        is_open: impl Fn(&Attribute) -> bool,
    ) -> bool {
        let is_open =
            |clause: &Clause| !clause.attribute.is_known_at_once() || is_open(&clause.attribute);
        let may_hold =
            |clause| is_open(clause) || self.satisfies(clause, Needs::AnyReading, Scope::default());
        let must_hold = |clause| {
            !is_open(clause) && self.satisfies(clause, Needs::AllReadings, Scope::default())
        };
        matches.alternatives.iter().any(|clauses| clauses.iter().all(may_hold))
            && !except.alternatives.iter().any(|clauses| clauses.iter().all(must_hold))
    }

    /// The template or exact path that was hit. The normal form of the path has the first say, so
    /// that another spelling cannot choose another endpoint.
    pub(super) fn endpoint<'c>(&self, matched: &'c [Clause]) -> Option<&'c Literal> {
        let clause = matched.iter().find(|clause| {
            clause.attribute == Attribute::Path && !clause.tests.literals.is_empty()
        })?;
        let hits = self.hits(clause.matcher, Scope::default());
        let hit =
            clause.tests.literals.iter().filter(|literal| hits.readings(literal.pattern) != 0);
        hit.min_by_key(|literal| hits.readings(literal.pattern).trailing_zeros())
    }

    /// The segment that a variable took in each reading that fits the endpoint.
    pub(super) fn variable(&self, name: &str, scope: Scope) -> Vec<&[u8]> {
        let Some((endpoint, place)) = scope.endpoint.and_then(|it| Some((it, it.variable(name)?)))
        else {
            return Vec::new();
        };
        let fitting = self.hits(endpoint.matcher, Scope::default()).readings(endpoint.pattern);
        let paths =
            self.paths().iter().zip(0..Readings::BITS).filter(|(_, bit)| fitting >> bit & 1 == 1);
        paths.filter_map(|(path, _)| uri::segments(path).nth(place)).collect()
    }
}
