//! Envoy as a [`Host`](crate::lifecycle::Host), on the bare proxy-wasm ABI. Nothing is decided here.
//!
//! The SDK would cost each request some thirty allocations and two callbacks, and panics on a status
//! that it does not expect.

#![allow(unsafe_code)]

mod abi;
mod callbacks;
mod clock;
mod envoy;
mod heap;
mod logging;
mod request;
