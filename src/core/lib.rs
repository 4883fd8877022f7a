//! Weir's core: plain Rust, with no SDK, clock or I/O.
//!
//! **This crate offers no Rust API.** Items are public only where the filter, the command or the tests
//! need them, and any release may change them. The interface is the policy, the command line, the
//! headers and the metrics, all described in `docs/`.
//!
//! Each module imports only those declared above it.

// Nothing that a request, a policy or Redis sends may panic the module.
#![deny(
    unsafe_code,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::todo,
    clippy::unimplemented,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod time;

mod sort;

mod uri;

mod text;

pub mod decimal;

mod json;

pub mod limit;

pub mod stored;

pub mod policy;

pub mod request;

pub mod redis;

pub mod cache;

pub mod engine;

pub mod response;

pub mod lifecycle;

pub mod sandbox;
