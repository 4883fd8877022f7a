//! Sets of requests. Other limiters say "the first route that matches", and Weir's rules stand each
//! by itself, so an importer intersects and subtracts. What is plainly empty or redundant is dropped.

use super::comparison::{Comparison, Kind};

/// Past this, a region is given up, since each subtraction can multiply its terms.
pub const MAX_TERMS: usize = 500;

/// A test of one attribute, which holds if any of these does.
#[derive(Clone, PartialEq)]
pub struct Clause {
    pub attribute: String,
    pub tests: Vec<Comparison>,
}

/// The requests for which all these clauses hold, and no exception's all do.
#[derive(Clone, Default, PartialEq)]
pub struct Term {
    pub clauses: Vec<Clause>,
    pub exceptions: Vec<Vec<Clause>>,
}

/// The requests in any of its terms.
#[derive(Clone, Default, PartialEq)]
pub struct Region(pub Vec<Term>);

impl Clause {
    fn implies(&self, other: &Self) -> bool {
        self.attribute == other.attribute
            && self.tests.iter().all(|own| other.tests.iter().any(|test| own.implies(test)))
    }

    fn rules_out(&self, attribute: &str, test: &Comparison) -> bool {
        self.attribute == attribute && self.tests.iter().all(|own| own.excludes(test))
    }

    fn holds_always(&self) -> bool {
        match self.attribute.as_str() {
            "path" => self.tests.iter().any(|test| {
                Kind::Prefix.of("/").implies(test) || *test == Kind::Template.of("/**")
            }),
            "ip" | "method" | "host" => self.tests.contains(&Comparison::Present),
            _ => false,
        }
    }
}

fn all_imply(clauses: &[Clause], others: &[Clause]) -> bool {
    others.iter().all(|other| clauses.iter().any(|clause| clause.implies(other)))
}

impl Term {
    /// Without the tests that cannot pass here. `None` if that is all of them.
    fn possible_part(&self, clause: &Clause) -> Option<Clause> {
        let is_no_path =
            |test: &Comparison| clause.attribute == "path" && test.excludes(&Kind::Prefix.of("/"));
        let is_possible = |test: &&Comparison| {
            !is_no_path(test)
                && !self.clauses.iter().any(|own| own.rules_out(&clause.attribute, test))
        };
        let tests: Vec<Comparison> = clause.tests.iter().filter(is_possible).cloned().collect();
        (!tests.is_empty()).then(|| Clause { attribute: clause.attribute.clone(), tests })
    }

    fn implies(&self, clause: &Clause) -> bool {
        clause.holds_always() || self.clauses.iter().any(|own| own.implies(clause))
    }

    pub fn with(&self, clauses: &[Clause]) -> Option<Self> {
        let mut term = Self { clauses: self.clauses.clone(), exceptions: Vec::new() };
        for clause in clauses {
            if !term.implies(clause) {
                let clause = term.possible_part(clause)?;
                term.clauses.retain(|own| !clause.implies(own));
                term.clauses.push(clause);
            }
        }
        self.exceptions.iter().try_fold(term, |term, exception| term.without(exception))
    }

    fn without(mut self, exception: &[Clause]) -> Option<Self> {
        let open = exception
            .iter()
            .filter(|clause| !self.implies(clause))
            .map(|clause| self.possible_part(clause));
        let Some(exception) = open.collect::<Option<Vec<Clause>>>() else { return Some(self) };
        if exception.is_empty() {
            return None;
        } else if !self.exceptions.iter().any(|known| all_imply(&exception, known)) {
            self.exceptions.retain(|known| !all_imply(known, &exception));
            self.exceptions.push(exception);
        }
        Some(self)
    }

    fn and(&self, other: &Self) -> Option<Self> {
        other
            .exceptions
            .iter()
            .try_fold(self.with(&other.clauses)?, |term, exception| term.without(exception))
    }

    fn is_within(&self, other: &Self) -> bool {
        all_imply(&self.clauses, &other.clauses)
            && other.exceptions.iter().all(|exception| self.with(exception).is_none())
    }
}

impl Region {
    pub fn all() -> Self {
        Self(vec![Term::default()])
    }

    pub fn of(attribute: &str, tests: impl IntoIterator<Item = Comparison>) -> Self {
        let clause = Clause { attribute: attribute.to_owned(), tests: tests.into_iter().collect() };
        Self(Term::default().with(&[clause]).into_iter().collect())
    }

    /// It is an error only if it comes to bear on a rule.
    pub fn unknown(reason: impl std::fmt::Display) -> Self {
        Self::of("", [Comparison::Unknown(reason.to_string())])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn and(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|own| other.0.iter().filter_map(|term| own.and(term))).collect()
    }

    pub fn or(self, other: Self) -> Self {
        self.0.into_iter().chain(other.0).collect()
    }

    pub fn minus(self, other: &Self) -> Self {
        other.0.iter().fold(self, |region, term| {
            let rest = |own: Term| {
                let spared: Vec<Term> = term
                    .exceptions
                    .iter()
                    .filter_map(|exception| own.with(&term.clauses)?.with(exception))
                    .collect();
                own.without(&term.clauses).into_iter().chain(spared)
            };
            region.0.into_iter().flat_map(rest).collect()
        })
    }

    /// Itself, or else all other requests.
    pub fn expected(self, is_expected: bool) -> Self {
        if is_expected { self } else { Self::all().minus(&self) }
    }
}

impl FromIterator<Term> for Region {
    fn from_iter<I: IntoIterator<Item = Term>>(terms: I) -> Self {
        let mut kept: Vec<Term> = Vec::new();
        for term in terms {
            if kept.len() > MAX_TERMS {
                return Self::unknown(format!(
                    "a limit's requests take more than {MAX_TERMS} alternatives to describe"
                ));
            } else if !kept.iter().any(|other| term.is_within(other)) {
                kept.retain(|other| !other.is_within(&term));
                kept.push(term);
            }
        }
        Self(kept)
    }
}
