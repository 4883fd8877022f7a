//! Envoy's shared data.

use proxy_wasm::hostcalls;

use crate::cache::Shared;

pub(super) struct SharedData;

impl Shared for SharedData {
    fn get(&self, slot: &str) -> (Vec<u8>, Option<u32>) {
        let (bytes, version) = hostcalls::get_shared_data(slot).unwrap_or_default();
        (bytes.unwrap_or_default(), version)
    }

    fn swap(&self, slot: &str, bytes: &[u8], version: Option<u32>) -> bool {
        // No version would overwrite. Any other passes on a missing slot, and fails on one that
        // another worker has just created.
        hostcalls::set_shared_data(slot, Some(bytes), version.or(Some(u32::MAX))).is_ok()
    }
}
