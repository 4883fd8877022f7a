//! The only code that knows about Envoy. One module plays two roles: the HTTP filter, and the
//! network filter that bridges its gRPC stream to `redis_proxy`.

mod bridge;
mod clock;
mod errors;
mod exchange;
mod filter;
mod metrics;
mod residency;
mod root;
mod shared;
mod source;
mod stream;
mod waker;
mod worker;

// The SDK's macro exports the module's entry point.
#[allow(unsafe_code)]
mod entry {
    proxy_wasm::main! {{
        proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
        proxy_wasm::set_root_context(|id| Box::new(super::root::Root::new(id)));
    }}
}
