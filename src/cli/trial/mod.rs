//! The commands that try a policy on the filter's own code, with no Envoy or Redis.

mod cases;
mod proxy;

pub mod replay;
pub mod test;
