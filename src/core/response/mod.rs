//! What Weir writes into responses, and what it reads from them.

mod dialects;
mod grpc;
pub mod headers;
mod reply;
mod statement;
pub mod usage;
mod watch;

pub use reply::{Caller, LocalReply};
pub use watch::{CostSource, Observation, Watch};
