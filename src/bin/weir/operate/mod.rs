//! The commands that look at the counters in Redis, or change them.

mod client;
mod connection;
mod scan;

pub mod ban;
pub mod inspect;
pub mod reset;
pub mod set_limit;
pub mod top;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use weir::policy::{Policy, Store, parse_duration};
use weir::time::{MILLISECOND, Span, YEAR};

use self::connection::Connection;
use crate::input::load;
use crate::input::redis_target::RedisFlags;

/// Where the counters are.
#[derive(clap::Args)]
struct Deployment {
    /// The policy that the proxies run, or a folder of its files
    policy: PathBuf,
    #[command(flatten)]
    redis: RedisFlags,
}

impl Deployment {
    fn policy(&self) -> Result<Policy> {
        let policy = self.redis.complete(load::policy(&self.policy)?)?.policy;
        ensure!(
            policy.store == Store::Redis,
            "the policy has `store: local`, so its counters are inside each proxy"
        );
        Ok(policy)
    }

    fn connect(&self, policy: &Policy) -> Result<Connection> {
        Connection::open(&self.redis, policy)
    }
}

/// For `--for`.
fn parse_term(text: &str) -> Result<Span> {
    let span = parse_duration(text.trim()).filter(|span| (MILLISECOND..=YEAR).contains(span));
    span.map(Span).ok_or(anyhow::anyhow!("must be a duration of up to 366d, such as 15m or 1w"))
}
