//! What is kept of a body, for the body reader to hand to the filter.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{Found, Sink};
use crate::policy::body_fields::{BATCH, ID, PROSE, STREAM_OPTIONS};
use crate::stored::cells::Values;
pub use crate::stored::cells::{Summary, Unreadable};
use crate::text;

pub(super) const MAX_VALUE_BYTES: usize = 64 * 1_024;
const MAX_TOTAL_BYTES: usize = 1 << 20;
/// Elements of a batch that agree in every field that is read count as one here.
const MAX_RECORDS: usize = 1_024;

/// A body, or those elements of a batch that look alike.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(in crate::request) place: usize,
    fields: &'a [Vec<String>],
    values: &'a Values,
    repeats: u32,
}

impl Summary {
    pub const NOT_READ: Self = Self { fields: Vec::new(), records: Err(Unreadable::NotRead) };

    /// For a body that is described by its fields.
    pub fn of(fields: Vec<(Vec<String>, Option<Vec<u8>>)>) -> Self {
        let (fields, values) = fields.into_iter().unzip();
        Self { fields, records: Ok(vec![(values, 1)]) }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let records = self.records.iter().flatten().enumerate();
        records.map(|(place, (values, repeats))| Record {
            place,
            fields: &self.fields,
            values,
            repeats: *repeats,
        })
    }

    pub(in crate::request) fn has(&self, field: &str) -> bool {
        place_of(&self.fields, field).is_some()
    }

    pub(in crate::request) fn is_batch(&self) -> bool {
        self.has(BATCH)
    }

    /// Why these fields cannot be had.
    pub(in crate::request) fn fault(&self, wanted: &[Vec<String>]) -> Option<Unreadable> {
        let lacks = || {
            wanted.iter().any(|field| !self.fields.contains(field)).then_some(Unreadable::NotRead)
        };
        self.records.as_ref().err().copied().or_else(lacks)
    }
}

impl<'a> Record<'a> {
    pub(in crate::request) fn get(self, field: &[String]) -> Option<&'a [u8]> {
        self.values.get(self.fields.iter().position(|known| known == field)?)?.as_deref()
    }

    /// One of those that Weir reads for its own ends.
    pub(in crate::request) fn own(self, field: &str) -> Option<&'a [u8]> {
        self.values.get(place_of(self.fields, field)?)?.as_deref()
    }

    pub(in crate::request) fn repeats(self) -> i64 {
        self.repeats.into()
    }
}

pub(super) fn place_of(fields: &[Vec<String>], field: &str) -> Option<usize> {
    fields.iter().position(|steps| steps.iter().eq(field.split('/')))
}

/// Takes the values that a parser finds.
pub(super) struct Collector {
    fields: Vec<Vec<String>>,
    /// The outer `None` is a field that has not come, and the inner one a null.
    current: Vec<Option<Option<Vec<u8>>>>,
    records: BTreeMap<Values, u32>,
    bytes: usize,
    documents: usize,
    /// The bytes of text in the current record.
    prose: usize,
    fault: Option<Unreadable>,
    /// The places of the fields that no name in a form stands for.
    pub ignored: Vec<usize>,
}

impl Collector {
    pub fn new(fields: Vec<Vec<String>>) -> Self {
        Self {
            current: vec![None; fields.len()],
            fields,
            records: BTreeMap::new(),
            bytes: 0,
            documents: 0,
            prose: 0,
            fault: None,
            ignored: Vec::new(),
        }
    }

    pub fn fail(&mut self, fault: Unreadable) {
        self.fault.get_or_insert(fault);
    }

    pub fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    pub fn documents(&self) -> usize {
        self.documents
    }

    /// The places of the fields that a form's field of this name could be taken for.
    pub fn named(&self, name: &[u8]) -> Vec<usize> {
        // PHP drops leading spaces and what follows a zero byte, and ASP.NET ignores case.
        let name = text::fold_and_trim(crate::uri::split_at(name, 0).0);
        // Rails, PHP and Express nest fields by brackets, and Spring and ASP.NET by dots.
        let steps = name.split(|byte| b"[].".contains(byte)).filter(|step| !step.is_empty());
        let is_it = |field: &Vec<String>| {
            let wanted = field.iter().map(|step| text::fold_and_trim(step.as_bytes()));
            if field.len() == 1 { wanted.eq([name.as_slice()]) } else { wanted.eq(steps.clone()) }
        };
        self.fields
            .iter()
            .enumerate()
            .filter(|(place, field)| is_it(field) && !self.ignored.contains(place))
            .map(|(place, _)| place)
            .collect()
    }

    pub fn set(&mut self, field: usize, value: Option<&[u8]>) {
        match self.current.get_mut(field) {
            _ if value.is_some_and(|value| value.len() > MAX_VALUE_BYTES) => {
                self.fail(Unreadable::TooLarge)
            }
            Some(Some(earlier)) if earlier.as_deref() != value => self.fail(Unreadable::Ambiguous),
            Some(unset) => *unset = Some(value.map(<[u8]>::to_vec)),
            None => {}
        }
    }

    pub fn into_form(mut self) -> Summary {
        self.end_record();
        self.into_summary()
    }

    /// Servers merge the query and any `form` with the body, each in its own order. So those must not say
    /// anything else, and they fill in what it lacks.
    pub fn into_json_beside(mut self, form: &Self) -> Summary {
        if self.records.is_empty() {
            self.end_record();
        }
        if form.current.iter().any(Option::is_some) {
            for (mut values, repeats) in std::mem::take(&mut self.records) {
                for (value, other) in values.iter_mut().zip(&form.current) {
                    let Some(other) = other.as_ref().and_then(Option::as_ref) else { continue };
                    self.bytes += other.len();
                    if self.bytes > MAX_TOTAL_BYTES {
                        self.fault.get_or_insert(Unreadable::TooLarge);
                    } else if value.get_or_insert_with(|| other.clone()) != other {
                        self.fault.get_or_insert(Unreadable::Ambiguous);
                    }
                }
                *self.records.entry(values).or_default() += repeats;
            }
        }
        self.into_summary()
    }

    fn into_summary(self) -> Summary {
        Summary {
            fields: self.fields,
            records: self.fault.map_or(Ok(self.records.into_iter().collect()), Err),
        }
    }
}

impl Sink for Collector {
    fn found(&mut self, field: usize, value: Found) {
        let is = |name| self.fields.get(field).is_some_and(|steps| *steps == [name]);
        let is_id = is(ID);
        match value {
            _ if is(PROSE) => {}
            Found::Text(text) if is_id => {
                self.set(field, Some(Value::from(text).to_string().as_bytes()))
            }
            Found::Number(number) if is_id => self.set(field, Some(number)),
            Found::Flag(_) | Found::Null | Found::Container if is_id => {
                self.set(field, Some(b"null"))
            }
            Found::Text(text) => self.set(field, Some(text.as_bytes())),
            // `1.0` and `1e0` are 1. Digits alone may be more than a float can hold.
            Found::Number(digits) if digits.iter().all(u8::is_ascii_digit) => {
                self.set(field, Some(digits))
            }
            Found::Number(number) => {
                let plain =
                    serde_json::from_slice::<f64>(number).map(|number| (number + 0.0).to_string());
                self.set(field, Some(plain.as_ref().map_or(number, String::as_bytes)))
            }
            Found::Flag(flag) => self.set(field, Some(if flag { b"true" } else { b"false" })),
            Found::Null if is(STREAM_OPTIONS) => self.set(field, Some(&[])),
            Found::Null => self.set(field, None),
            Found::Container => self.set(field, Some(&[])),
            Found::Length(_) => self.fail(Unreadable::TooLarge),
        }
    }

    fn prose(&mut self, length: usize) {
        self.prose += length;
    }

    fn end_record(&mut self) {
        if let bytes @ 1.. = std::mem::take(&mut self.prose)
            && let Some(field) = place_of(&self.fields, PROSE)
        {
            self.set(field, Some(bytes.to_string().as_bytes()));
        }
        let values: Values = self.current.iter_mut().map(|value| value.take().flatten()).collect();
        if let Some(repeats) = self.records.get_mut(&values) {
            return *repeats += 1;
        }
        self.bytes += values.iter().flatten().map(Vec::len).sum::<usize>();
        if self.bytes > MAX_TOTAL_BYTES || self.records.len() == MAX_RECORDS {
            return self.fail(Unreadable::TooLarge);
        }
        self.records.insert(values, 1);
    }

    fn end_document(&mut self, was_array: bool) {
        self.documents += 1;
        if was_array && self.documents == 1 {
            self.fields.push(vec![BATCH.to_owned()]);
        }
    }
}
