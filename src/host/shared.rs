//! Envoy's shared data.

use proxy_wasm::hostcalls;

use super::errors::Reported;
use crate::cache::Shared;

#[derive(Clone)]
pub(super) struct SharedData;

impl Shared for SharedData {
    fn get(&self, cell: &str) -> (Vec<u8>, Option<u32>) {
        let (bytes, version) =
            hostcalls::get_shared_data(cell).or_report("read shared data").unwrap_or_default();
        (bytes.unwrap_or_default(), version)
    }

    fn swap(&self, cell: &str, bytes: &[u8], version: Option<u32>) -> bool {
        // No version would overwrite. Any other passes on a missing cell, and fails on one that
        // another worker has just created.
        hostcalls::set_shared_data(cell, Some(bytes), version.or(Some(u32::MAX))).is_ok()
    }
}
