//! What Weir writes into responses, and what it reads from them.

mod headers;
mod reply;
pub mod usage;
mod watch;

pub use headers::{Headers, allowance_headers};
pub use reply::{Caller, GrpcStatus, LocalReply};
pub use watch::{Settlement, Watch};
