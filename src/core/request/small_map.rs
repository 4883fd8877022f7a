//! A map that holds its first entry in place, since most of a request's never have a second.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(super) struct SmallMap<K, V> {
    first: Option<(K, V)>,
    rest: FxHashMap<K, V>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self { first: None, rest: FxHashMap::default() }
    }
}

impl<K: Copy + Eq + Hash, V: Default> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        self.first.iter().len() + self.rest.len()
    }

    pub fn get(&self, key: K) -> Option<&V> {
        let (first, value) = self.first.as_ref()?;
        if *first == key { Some(value) } else { self.rest.get(&key) }
    }

    pub fn entry(&mut self, key: K) -> &mut V {
        match self.first.get_or_insert_with(|| (key, V::default())) {
            (first, value) if *first == key => value,
            _ => self.rest.entry(key).or_default(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.first.iter().map(|(key, value)| (key, value)).chain(&self.rest)
    }
}
