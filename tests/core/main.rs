//! The core without Envoy: policies, requests, the algorithms in Rust and on real Redis, the wire,
//! and whole fleets in virtual time.

/// The parts that need neither Envoy nor the command, and so no Wasm build.
#[allow(dead_code)]
#[path = "../support"]
mod support {
    pub mod documents;
    pub mod http;
    pub mod process;
    pub mod providers;
    pub mod redis;

    pub use self::documents::yaml;
    pub use self::process::project;
    pub use self::redis::Redis;
}

mod addresses;
mod algorithms;
mod bodies;
mod cache;
mod fixtures;
mod formats;
mod models;
mod patterns;
mod policies;
mod prices;
mod requests;
mod simulation;
mod usage;
mod virtual_redis;
mod wire;
