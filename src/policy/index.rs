//! Finds the few conditions that may hold among many, so that a request does not pay for every
//! rule or override. Most tests require a value to begin with certain bytes, which can be hashed.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Attribute, Clause, Condition, Test};

#[derive(Default)]
pub struct Index {
    tables: Vec<Table>,
    /// The conditions that no table can rule out.
    unindexed: Vec<usize>,
}

struct Table {
    attribute: Attribute,
    by_start: FxHashMap<Vec<u8>, Vec<usize>>,
    /// The distinct lengths of those starts.
    lengths: Vec<usize>,
}

fn required_starts(clause: &Clause) -> Option<Vec<Vec<u8>>> {
    // An endpoint is known only once a rule has matched.
    let tests = (clause.attribute != Attribute::Endpoint).then_some(&clause.tests)?;
    tests.iter().map(Test::required_start).collect()
}

impl Index {
    pub(super) fn new(conditions: &[&Condition]) -> Self {
        let mut uses: FxHashMap<(&Attribute, Vec<u8>), usize> = FxHashMap::default();
        for clause in conditions.iter().flat_map(|condition| condition.clauses()) {
            for start in required_starts(clause).unwrap_or_default() {
                *uses.entry((&clause.attribute, start)).or_default() += 1;
            }
        }
        let commonness = |(attribute, starts): &(&Attribute, Vec<Vec<u8>>)| {
            starts.iter().filter_map(|start| uses.get(&(*attribute, start.clone())).copied()).max()
        };

        let mut index = Self::default();
        for (place, condition) in conditions.iter().enumerate() {
            for clauses in &condition.alternatives {
                let usable =
                    clauses.iter().filter_map(|it| Some((&it.attribute, required_starts(it)?)));
                match usable.min_by_key(commonness) {
                    Some((attribute, starts)) => index.insert(attribute, starts, place),
                    None => index.unindexed.push(place),
                }
            }
        }
        index
    }

    fn insert(&mut self, attribute: &Attribute, starts: Vec<Vec<u8>>, place: usize) {
        if !self.tables.iter().any(|table| table.attribute == *attribute) {
            let attribute = attribute.clone();
            self.tables.push(Table { attribute, by_start: FxHashMap::default(), lengths: vec![] });
        }
        let table = self.tables.iter_mut().find(|table| table.attribute == *attribute);
        let Some(table) = table else { return };
        for start in starts {
            if !table.lengths.contains(&start.len()) {
                table.lengths.push(start.len());
            }
            table.by_start.entry(start).or_default().push(place);
        }
    }

    /// The places of the conditions that may hold, in order.
    pub fn candidates<'a>(&self, values: impl Fn(&Attribute) -> Vec<Cow<'a, [u8]>>) -> Vec<usize> {
        let mut places = self.unindexed.clone();
        for table in &self.tables {
            for value in values(&table.attribute) {
                let starts = table.lengths.iter().filter_map(|&length| value.get(..length));
                places.extend(starts.filter_map(|start| table.by_start.get(start)).flatten());
            }
            places.sort_unstable();
            places.dedup();
        }
        places.dedup();
        places
    }
}
