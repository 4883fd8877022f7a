//! Weir in real Envoy, with real Redis.

#[path = "../support/mod.rs"]
mod support;

mod algorithms;
mod attributes;
mod cluster;
mod costs;
mod examples;
mod faults;
mod istio;
mod observability;
mod operator;
mod outages;
mod protocols;
mod responses;
mod sharing;
mod topologies;
mod updates;
