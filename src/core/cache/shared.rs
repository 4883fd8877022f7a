//! Memory that all the workers of a process share.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each failed attempt means that another worker got through, so this is never reached in practice.
const MAX_ATTEMPTS: usize = 1_000;

/// Named cells of bytes with compare-and-swap. A cell can never be deleted, so their names are a
/// fixed set.
pub trait Shared {
    /// A cell's bytes, and its version if it has ever been written.
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>);

    /// Writes unless the cell has changed since `version` was read.
    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool;

    /// Writes whatever the cell holds.
    fn put(&self, cell: &str, bytes: &[u8]) {
        self.update(cell, |_| (Some(bytes.to_vec()), ()));
    }

    /// Runs `change` until the bytes that it gives, if any, are written over those that it saw.
    fn update<T>(
        &self,
        cell: &str,
        mut change: impl FnMut(&[u8]) -> (Option<Vec<u8>>, T),
    ) -> Option<T> {
        (0..MAX_ATTEMPTS).find_map(|_| {
            let (bytes, version) = self.get(cell);
            let (changed, result) = change(&bytes);
            changed.is_none_or(|changed| self.swap(cell, &changed, version)).then_some(result)
        })
    }

    /// The same, for a cell that holds one value. It writes only if `change` changed that.
    fn edit<V, T>(&self, cell: &str, mut change: impl FnMut(&mut V) -> T) -> Option<T>
    where
        V: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        self.update(cell, |bytes| {
            let before: V = postcard::from_bytes(bytes).unwrap_or_default();
            let mut value = before.clone();
            let result = change(&mut value);
            ((value != before).then(|| postcard::to_allocvec(&value).unwrap_or_default()), result)
        })
    }
}
