//! The only code that knows about Envoy. One module plays three roles: the HTTP filter, the
//! network filter that bridges its gRPC stream to `redis_proxy`, and the body reader.

mod body_filter;
mod bridge;
mod clock;
mod errors;
mod exchange;
mod filter;
mod filter_state;
mod local_reply;
mod metrics;
mod residency;
mod root;
mod shared;
mod source;
mod stream;
mod waker;
mod worker;

/// The most of a body that is copied into the VM at once.
const BODY_PIECE_BYTES: usize = 64 * 1_024;

// The SDK's macro exports the module's entry point.
#[allow(unsafe_code)]
mod entry {
    proxy_wasm::main! {{
        proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
        proxy_wasm::set_root_context(|id| Box::new(super::root::Root::new(id)));
    }}
}
