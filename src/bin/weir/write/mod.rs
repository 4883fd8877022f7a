//! Writing a policy.

pub mod check;
pub mod explain;
pub mod schema;
