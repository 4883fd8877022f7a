//! The bridge: the network filter in front of `redis_proxy`.
//!
//! It is on the bare ABI and without `std`, so that it is small enough to stand inline in a configuration.

#![no_std]

extern crate alloc;

#[cfg(target_family = "wasm")]
mod abi;
mod framing;
#[cfg(target_family = "wasm")]
mod heap;
// Both ends of the stream must agree on where a value ends, so they share the reader's source.
#[path = "../core/redis/resp/read.rs"]
mod resp;

pub use framing::{Bridge, Broken};
