//! Whether a condition holds for a request.

use super::{Request, has_elements};
use crate::policy::{Attribute, Clause, Condition, Test};

/// How to treat a request that can be read in several ways. Doubt always goes against it.
#[derive(Clone, Copy, PartialEq)]
enum Readings {
    Any,
    All,
}

impl Request<'_> {
    /// The alternative of a rule's `match` that holds for some reading.
    pub(super) fn matched<'c>(&self, condition: &'c Condition) -> Option<&'c [Clause]> {
        let holds = |clause| self.satisfies(clause, Readings::Any, None);
        condition.alternatives.iter().map(Vec::as_slice).find(|clauses| clauses.iter().all(holds))
    }

    /// The attribute at which each alternative of a rule's `match` fails.
    pub fn mismatches<'c>(&self, condition: &'c Condition) -> impl Iterator<Item = &'c Attribute> {
        let fails = |clause: &&Clause| !self.satisfies(clause, Readings::Any, None);
        let failed =
            condition.alternatives.iter().filter_map(move |clauses| clauses.iter().find(fails));
        failed.map(|clause| &clause.attribute)
    }

    /// Whether an `except` or an override holds for every reading.
    pub(super) fn qualifies(&self, condition: &Condition, endpoint: Option<&str>) -> bool {
        let holds = |clause| self.satisfies(clause, Readings::All, endpoint);
        condition.alternatives.iter().any(|clauses| clauses.iter().all(holds))
    }

    fn satisfies(&self, clause: &Clause, readings: Readings, endpoint: Option<&str>) -> bool {
        let values = self.values(&clause.attribute, endpoint);
        let mut results =
            values.iter().map(|value| clause.tests.iter().any(|test| test.passes(value)));
        if values.is_empty() {
            clause.tests.iter().any(|test| matches!(test, Test::Present(false)))
        } else if readings == Readings::Any || has_elements(&clause.attribute) {
            results.any(|passed| passed)
        } else {
            results.all(|passed| passed)
        }
    }

    /// The template or exact path that was hit. The normal form of the path has the first say, so
    /// that another spelling cannot choose another endpoint.
    pub(super) fn endpoint<'c>(&self, matched: &'c [Clause]) -> Option<&'c str> {
        let tests = &matched.iter().find(|clause| clause.attribute == Attribute::Path)?.tests;
        self.values(&Attribute::Path, None).iter().find_map(|path| {
            tests.iter().find_map(|test| match test {
                Test::Path { written, .. } if test.passes(path) => Some(written.as_str()),
                _ => None,
            })
        })
    }
}
