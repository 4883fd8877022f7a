//! The figures that a `responseCost` names.

use rust_decimal::Decimal;

use super::Usage;
use crate::decimal;
use crate::json::{Found, Pointer, Root};
use crate::limit::MAX_AMOUNT;
use crate::policy::Term;

/// An element of a top-level array is an event, but a pointer may also name one.
const ROOTS: [Root; 2] = [Root::Document, Root::Record];

pub(super) struct TermFigures {
    /// For each term of the sum, how many of the pointers are its, and its factor.
    terms: Vec<(usize, Decimal)>,
    /// The last that was seen at each of those pointers.
    values: Vec<Option<Decimal>>,
}

pub(super) fn pointers(terms: &[Term]) -> impl Iterator<Item = Pointer<'_>> {
    let wanted = terms.iter().flat_map(|term| &term.first_of);
    wanted.flat_map(|steps| ROOTS.map(|root| Pointer::new(root, steps)))
}

impl TermFigures {
    pub fn new(terms: &[Term]) -> Self {
        let terms: Vec<_> = terms.iter().map(|term| (term.first_of.len(), term.times)).collect();
        Self { values: vec![None; terms.iter().map(|(size, _)| size).sum()], terms }
    }

    /// Anything but a number that is not negative leaves a figure as it was.
    pub fn found(&mut self, pointer: usize, value: Found) {
        if let (Found::Number(text), Some(value)) =
            (value, self.values.get_mut(pointer / ROOTS.len()))
        {
            *value = decimal::parse(text).or(*value);
        }
    }

    pub fn usage(&self, is_whole: bool) -> Usage {
        let mut values = self.values.iter().copied();
        let products = self.terms.iter().filter_map(|&(size, times)| {
            Some((values.by_ref().take(size).fold(None, Option::or)?, times))
        });
        match decimal::total(products).map(|total| total.min(MAX_AMOUNT)) {
            Some(total) if is_whole => Usage::Final(total),
            Some(total) => Usage::AtLeast(total),
            None => Usage::Unknown,
        }
    }
}
