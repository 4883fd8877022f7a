//! A place in the document. Reading one records any fault and gives `None`, so that the rest is
//! still read and every fault is reported at once.
//!
//! Its functions are never inlined. Copies of them in every field's reader would make the module larger, and
//! one function that V8 takes tens of MB to compile.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::fields::Field;
use super::patterns::Registry;
use crate::limit::Algorithm;

const MAX_FINDINGS: usize = 200;
/// Of a user's text, this much is shown in a message.
const MAX_SHOWN: usize = 80;

/// A fault or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Such as `rules[0].limit`. Empty for the document as a whole.
    pub path: String,
    pub message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.path.as_str() {
            "" => write!(formatter, "the policy {}", self.message),
            path => write!(formatter, "{path}: {}", self.message),
        }
    }
}

/// What reading a document has come across so far.
#[derive(Default)]
pub(super) struct Findings {
    pub faults: RefCell<Vec<Finding>>,
    pub warnings: RefCell<Vec<Finding>>,
    pub regexes: Cell<usize>,
    pub overrides: Cell<usize>,
    pub patterns: RefCell<Registry>,
}

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub value: &'a Value,
    pub path: String,
    pub findings: &'a Findings,
}

/// A map whose field names have been checked.
pub(super) struct Fields<'a>(pub Node<'a>);

impl<'a> Node<'a> {
    pub fn fault<T>(&self, message: impl Into<String>) -> Option<T> {
        self.record(&self.findings.faults, message.into());
        None
    }

    pub fn reject(&self, message: impl Into<String>) {
        self.record(&self.findings.faults, message.into());
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.record(&self.findings.warnings, message.into());
    }

    #[inline(never)]
    fn record(&self, list: &RefCell<Vec<Finding>>, message: String) {
        let mut list = list.borrow_mut();
        if list.len() < MAX_FINDINGS {
            list.push(Finding { path: self.path.clone(), message });
        }
    }

    #[inline(never)]
    pub fn child(&self, name: &str) -> Self {
        let separator = if self.path.is_empty() { "" } else { "." };
        let path = format!("{}{separator}{}", self.path, shown(name));
        Self { value: self.value.get(name).unwrap_or(&Value::Null), path, findings: self.findings }
    }

    /// One value stands for a list of one.
    #[inline(never)]
    pub fn list(&self) -> Vec<Self> {
        let Value::Array(items) = self.value else { return vec![self.clone()] };
        let item =
            |(place, value)| Self { value, path: format!("{}[{place}]", self.path), ..*self };
        items.iter().enumerate().map(item).collect()
    }

    /// Reads every item of a list that must have some.
    pub fn each<T>(&self, read: impl FnMut(&Self) -> Option<T>) -> Option<Vec<T>> {
        if self.value.as_array().is_some_and(Vec::is_empty) {
            return self.fault("must not be an empty list");
        }
        self.list().iter().map(read).collect::<Vec<_>>().into_iter().collect()
    }

    pub fn entries(&self) -> Option<Vec<(&'a str, Self)>> {
        let Value::Object(map) = self.value else { return self.fault("must be a map") };
        Some(map.keys().map(|name| (name.as_str(), self.child(name))).collect())
    }

    pub fn fields(&self, declared: &[Field]) -> Option<Fields<'a>> {
        for (name, field) in self.entries()? {
            if !declared.iter().any(|known| known.name == name) {
                let known: Vec<&str> = declared.iter().map(|known| known.name).collect();
                field.reject(format!("unknown field; {}", advice(name, &known)));
            }
        }
        Some(Fields(self.clone()))
    }
}

impl<'a> Fields<'a> {
    /// A null, which is what a template leaves of an unset value, is no field.
    #[inline(never)]
    pub fn get(&self, name: &str) -> Option<Node<'a>> {
        self.0.value.get(name).filter(|value| !value.is_null()).map(|_| self.0.child(name))
    }

    #[inline(never)]
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    #[inline(never)]
    pub fn optional<T>(&self, name: &str, read: impl FnOnce(&Node<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(name)?)
    }

    #[inline(never)]
    pub fn required<T>(&self, name: &str, read: impl FnOnce(&Node<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(name).or_else(|| self.0.child(name).fault("is required"))?)
    }

    /// A list that may be absent or empty.
    #[inline(never)]
    pub fn list<T>(&self, name: &str, read: impl FnMut(&Node<'a>) -> Option<T>) -> Vec<T> {
        self.get(name).map_or_else(Vec::new, |list| list.list()).iter().filter_map(read).collect()
    }

    /// Rejects the fields that mean nothing to an algorithm.
    pub fn reject_ignored(&self, declared: &[Field], algorithm: Algorithm) {
        for field in declared
            .iter()
            .filter(|field| !field.algorithms.contains(&algorithm) && self.has(field.name))
        {
            let users: Vec<&str> = field.algorithms.iter().map(|user| user.name()).collect();
            self.0.child(field.name).reject(format!(
                "is ignored by {}; it is for {}",
                algorithm.name(),
                users.join(", ")
            ));
        }
    }

    /// A map of settings that all have defaults.
    pub fn section(&self, name: &str, known: &[Field]) -> Self {
        self.optional(name, |map| map.fields(known)).unwrap_or_else(|| Self(self.0.child(name)))
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = shown(word).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    let best = candidates.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.copied().filter(|best| likeness(best) > 0.78)
}

pub(super) fn advice(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates) {
        Some(candidate) => format!("did you mean `{candidate}`?"),
        None => format!("expected one of {}", candidates.join(", ")),
    }
}

/// A user's text, short and on one line.
pub fn shown(text: &str) -> String {
    let mut shown: String = text.chars().take(MAX_SHOWN).flat_map(char::escape_debug).collect();
    if text.chars().nth(MAX_SHOWN).is_some() {
        shown.push('…');
    }
    shown
}

pub(super) fn quoted(text: &str) -> String {
    format!("`{}`", shown(text))
}
