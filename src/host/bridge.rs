//! The network filter in front of `redis_proxy`.

use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::Action;

use crate::redis::bridge::{Bridge, Broken};

#[derive(Default)]
pub(super) struct BridgeFilter {
    bridge: Bridge,
    is_broken: bool,
}

impl BridgeFilter {
    /// Once anything is amiss, nothing more passes in either direction.
    fn convert(&mut self, convert: impl FnOnce(&mut Bridge) -> Result<Vec<u8>, Broken>) -> Vec<u8> {
        if self.is_broken {
            return Vec::new();
        }
        convert(&mut self.bridge).unwrap_or_else(|Broken| {
            self.is_broken = true;
            self.close_downstream();
            Vec::new()
        })
    }
}

impl Context for BridgeFilter {}

impl StreamContext for BridgeFilter {
    fn on_downstream_data(&mut self, size: usize, _end_of_stream: bool) -> Action {
        let bytes = self.get_downstream_data(0, size).unwrap_or_default();
        let commands = self.convert(|bridge| bridge.unframe(&bytes));
        self.set_downstream_data(0, size, &commands);
        Action::Continue
    }

    fn on_upstream_data(&mut self, size: usize, _end_of_stream: bool) -> Action {
        let bytes = self.get_upstream_data(0, size).unwrap_or_default();
        let messages = self.convert(|bridge| bridge.frame(&bytes));
        self.set_upstream_data(0, size, &messages);
        Action::Continue
    }
}
