//! The digest of a key's values, which is part of the stored format.
//!
//! SHA-256 is a sixth of the module's own work for a request, and clients come back. So each thread
//! remembers the digests of some short keys.

use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use sha2::{Digest, Sha256};

const SLOTS: usize = 4_096;
const MAX_REMEMBERED_BYTES: usize = 55;

/// A length, and then the bytes.
type Input = [u8; 1 + MAX_REMEMBERED_BYTES];

thread_local! {
    static REMEMBERED: RefCell<Vec<(Input, u128)>> = const { RefCell::new(Vec::new()) };
}

/// The first 128 bits.
pub fn of(bytes: &[u8]) -> u128 {
    u128::from_be_bytes(Sha256::digest(bytes).first_chunk().copied().unwrap_or_default())
}

pub fn of_key(bytes: &[u8]) -> u128 {
    let mut input: Input = [0; _];
    let Some([length, rest @ ..]) = input.get_mut(..=bytes.len()) else { return of(bytes) };
    // One more, so that no key looks like an empty slot.
    *length = bytes.len() as u8 + 1;
    rest.copy_from_slice(bytes);
    REMEMBERED.with_borrow_mut(|slots| {
        slots.resize(SLOTS, ([0; _], 0));
        match slots.get_mut(FxBuildHasher.hash_one(bytes) as usize % SLOTS) {
            Some(slot) => {
                if slot.0 != input {
                    *slot = (input, of(bytes));
                }
                slot.1
            }
            None => of(bytes),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_remembered_is_right_however_slots_are_shared() {
        let keys = (0..3 * SLOTS)
            .map(|number| [number.to_le_bytes().to_vec(), vec![0; number % 60]].concat());
        for key in keys.clone().chain(keys).chain([Vec::new(), vec![0]]) {
            assert_eq!(of_key(&key), of(&key));
        }
    }
}
