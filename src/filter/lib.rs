//! Weir's HTTP filter: Envoy as a [`Host`](weir_core::lifecycle::Host), on the proxy-wasm SDK. Nothing is
//! decided here.

// A panic kills the VM and strands its paused requests.
#![deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod abi;
mod clock;
mod contexts;
mod heap;
mod host;
mod request;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(contexts::Root(id)));
    proxy_wasm::set_http_context(|id, root| Box::new(contexts::Http::new(id, root)));
}}
