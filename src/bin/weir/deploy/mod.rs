//! Deploying a policy: the module, and the configuration that loads it.

mod access_log;
pub mod envoy;
pub mod envoy_gateway;
pub mod image;
pub mod istio;
mod kubernetes;
pub mod module;
mod wiring;
