//! Shared data, for the workers of one process.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::cache::Shared;

#[derive(Clone, Default)]
pub struct Memory(Rc<RefCell<FxHashMap<String, Versioned>>>);

type Versioned = (Vec<u8>, u32);

impl Shared for Memory {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        let cells = self.0.borrow();
        cells
            .get(cell)
            .map_or((Vec::new(), None), |(bytes, version)| (bytes.clone(), Some(*version)))
    }

    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool {
        let mut cells = self.0.borrow_mut();
        match cells.get_mut(cell) {
            Some((_, current)) if version != Some(*current) => return false,
            Some((stored, current)) => {
                bytes.clone_into(stored);
                *current = current.wrapping_add(1);
            }
            None => _ = cells.insert(cell.to_owned(), (bytes.to_vec(), 0)),
        }
        true
    }
}
