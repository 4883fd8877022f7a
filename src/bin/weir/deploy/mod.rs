//! Deploying a policy: the module, and the configuration that loads it.

mod access_log;
pub mod envoy;
pub mod image;
pub mod istio;
pub mod module;
mod wiring;
