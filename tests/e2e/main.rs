//! Weir in real Envoy, with real Redis.

#[path = "../support/mod.rs"]
mod support;

mod algorithms;
mod attributes;
mod bursts;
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
mod shares;
mod sharing;
mod topologies;
mod updates;
