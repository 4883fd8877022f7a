//! Conditions, and the tests that they are made of.

use super::Attribute;
use super::patterns::{Matcher, MatcherId, PatternId};

/// Holds when all the clauses of any one alternative do.
pub struct Condition {
    pub alternatives: Vec<Vec<Clause>>,
}

pub struct Clause {
    pub attribute: Attribute,
    pub matcher: MatcherId,
    pub tests: Tests,
}

/// The tests of one attribute. It is enough that one holds.
#[derive(Default)]
pub struct Tests {
    /// In order of number.
    pub patterns: Vec<PatternId>,
    pub if_present: bool,
    pub if_absent: bool,
    pub negated: Vec<Tests>,
    /// The exact texts, paths and templates among the patterns, in the order in which they were given.
    pub literals: Vec<Literal>,
    /// What the values of its first few patterns begin with, where that is known.
    pub(super) starts: Vec<Start>,
}

pub(super) struct Start {
    pub pattern: PatternId,
    pub text: String,
    pub is_whole: bool,
    /// Whether every such value matches.
    pub is_prefix: bool,
}

pub struct Literal {
    pub matcher: MatcherId,
    pub pattern: PatternId,
    pub written: String,
    pub is_template: bool,
}

impl Condition {
    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.alternatives.iter().flatten()
    }

    /// The exact paths and templates that it looks for.
    pub fn endpoints(&self) -> impl Iterator<Item = &Literal> {
        self.clauses()
            .filter(|clause| clause.attribute == Attribute::Path)
            .flat_map(|clause| &clause.tests.literals)
    }

    /// For a condition on one attribute, whose value is no request's.
    pub(super) fn holds_for(&self, value: Option<&[u8]>, matchers: &[Matcher]) -> bool {
        self.clauses().all(|Clause { matcher, tests, .. }| {
            let mut hits = Vec::new();
            if let Some((value, matcher)) = value.zip(matchers.get(*matcher)) {
                matcher.find(value, &mut |hit| hits.push(hit));
            }
            tests.pass(value.is_some(), &hits)
        })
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
}

impl Tests {
    fn pass(&self, is_present: bool, hits: &[PatternId]) -> bool {
        (if is_present { self.if_present } else { self.if_absent })
            || hits.iter().any(|hit| self.patterns.contains(hit))
            || self.negated.iter().any(|negated| !negated.pass(is_present, hits))
    }

    /// Whether only a value that matches one of the patterns can pass.
    pub(super) fn needs_a_pattern(&self) -> bool {
        !self.if_present && !self.if_absent && self.negated.is_empty()
    }
}

impl Literal {
    /// The place of `{name}` among a path's segments.
    pub fn variable(&self, name: &str) -> Option<usize> {
        let is_it = |segment: &str| {
            segment.strip_prefix('{').and_then(|it| it.strip_suffix('}')) == Some(name)
        };
        self.written.split('/').position(is_it).filter(|_| self.is_template)
    }
}
