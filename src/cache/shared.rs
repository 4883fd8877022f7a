//! Memory that all the workers of a process share.

/// Each failed attempt means that another worker got through, so this is never reached in practice.
const MAX_ATTEMPTS: usize = 1_000;

/// Slots of bytes with compare-and-swap. A slot can never be deleted, so their names are a fixed set.
pub trait Shared {
    /// A slot's bytes, and its version if it has ever been written.
    fn get(&self, slot: &str) -> (Vec<u8>, Option<u32>);

    /// Writes unless the slot has changed since `version` was read.
    fn swap(&self, slot: &str, bytes: &[u8], version: Option<u32>) -> bool;

    /// Runs `change` until the bytes that it gives, if any, are written over those that it saw.
    fn update<T>(
        &self,
        slot: &str,
        mut change: impl FnMut(&[u8]) -> (Option<Vec<u8>>, T),
    ) -> Option<T> {
        (0..MAX_ATTEMPTS).find_map(|_| {
            let (bytes, version) = self.get(slot);
            let (changed, result) = change(&bytes);
            changed.is_none_or(|changed| self.swap(slot, &changed, version)).then_some(result)
        })
    }
}
