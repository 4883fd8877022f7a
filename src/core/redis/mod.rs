//! Talking to Redis: RESP, and calls of the script.

pub mod books;
pub mod call;
mod failure;
pub mod heartbeat;
pub mod keys;
mod question;
pub mod resp;
mod script;
pub mod values;

pub use failure::{Cause, Failure};
pub use question::{Occasion, Question, Standing};
pub use script::Script;
