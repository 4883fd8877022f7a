//! The core without Envoy: policies, requests, the algorithms in Rust and on real Redis, the wire,
//! and whole fleets in virtual time.

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod algorithms;
mod bodies;
mod cache;
mod fixtures;
mod formats;
mod models;
mod patterns;
mod policies;
mod requests;
mod simulation;
mod usage;
mod wire;
