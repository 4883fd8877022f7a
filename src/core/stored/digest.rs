//! The digest of a key's values.
//!
//! SHA-256 is a sixth of the module's own work for a request, and clients come back. So each thread
//! remembers the digests of some short keys.

use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use sha2::{Digest, Sha256};

const SETS: usize = 2_048;
const MAX_REMEMBERED_BYTES: usize = 55;

/// A length, and then the bytes. In words, since Wasm compares bytes one at a time.
type Input = [u64; (1 + MAX_REMEMBERED_BYTES) / 8];
/// The two keys that came last, of those with one hash.
type Set = [(Input, u128); 2];

thread_local! {
    static REMEMBERED: RefCell<Vec<Set>> = const { RefCell::new(Vec::new()) };
}

/// Gives what [`of_parts`] does, for parts that come a few at a time.
#[derive(Clone, Default)]
pub struct PartsHasher(Sha256);

impl PartsHasher {
    pub fn with(mut self, parts: &[(u8, impl AsRef<[u8]>)]) -> Self {
        self.0.update(encode(parts));
        self
    }

    /// The first 128 bits.
    pub fn finish(self) -> u128 {
        u128::from_be_bytes(self.0.finalize().first_chunk().copied().unwrap_or_default())
    }
}

fn of(bytes: &[u8]) -> u128 {
    PartsHasher(Sha256::new_with_prefix(bytes)).finish()
}

/// `parts` has, for each part of a rule's key, which of its choices was present and its value.
pub fn of_parts(parts: &[(u8, impl AsRef<[u8]>)]) -> u128 {
    of_key(&encode(parts))
}

fn encode(parts: &[(u8, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    for (choice, value) in parts {
        let [a, b, c, d] = (value.as_ref().len() as u32).to_be_bytes();
        bytes.extend([*choice, a, b, c, d]);
        bytes.extend_from_slice(value.as_ref());
    }
    bytes
}

pub fn of_key(bytes: &[u8]) -> u128 {
    let mut padded = [0; 1 + MAX_REMEMBERED_BYTES];
    let Some([length, rest @ ..]) = padded.get_mut(..=bytes.len()) else { return of(bytes) };
    // One more, so that no key looks like an empty place.
    *length = bytes.len() as u8 + 1;
    rest.copy_from_slice(bytes);
    let mut words = padded.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let input: Input = std::array::from_fn(|_| words.next().unwrap_or_default());
    REMEMBERED.with_borrow_mut(|sets| {
        if sets.is_empty() {
            *sets = vec![[([0; _], 0); 2]; SETS];
        }
        match sets.get_mut(FxBuildHasher.hash_one(bytes) as usize % SETS) {
            Some([(known, digest), _] | [_, (known, digest)]) if known.iter().eq(&input) => *digest,
            Some([newer, older]) => {
                *older = std::mem::replace(newer, (input, of(bytes)));
                newer.1
            }
            None => of(bytes),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_remembered_is_right_however_sets_are_shared() {
        let keys = (0..3 * SETS)
            .map(|number| [number.to_le_bytes().to_vec(), vec![0; number % 60]].concat());
        for key in keys.clone().chain(keys).chain([Vec::new(), vec![0]]) {
            assert_eq!(of_key(&key), of(&key));
        }
    }
}
