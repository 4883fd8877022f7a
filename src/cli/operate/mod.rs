//! Operating a policy: the commands that look into Redis, or change what is there.

mod changes;
mod client;
mod fleet;
mod look;
mod redis;

pub mod ban;
pub mod credit;
pub mod inspect;
pub mod pause;
pub mod reset;
pub mod set_limit;
pub mod settle;
pub mod status;
pub mod top;
pub mod usage;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use weir_core::limit::MAX_AMOUNT;
use weir_core::policy::{Capability, Policy, Rule, Store, Window, shown};
use weir_core::time::{MILLISECOND, Span, YEAR};

use self::fleet::Fleet;
use self::redis::Redis;
use crate::input::load;
use crate::input::redis_target::RedisFlags;

/// Where the counters are.
#[derive(clap::Args)]
struct Deployment {
    /// The policy that the proxies run, a folder of its files, or the configuration that holds it
    policy: PathBuf,
    #[command(flatten)]
    redis: RedisFlags,
    /// How long to wait for any one node
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_term)]
    timeout: Span,
}

/// For a command that writes.
#[derive(clap::Args)]
struct Force {
    /// Go on even if no running proxy would follow, or Redis could lose it
    #[arg(long)]
    force: bool,
}

impl Deployment {
    fn policy(&self) -> Result<Policy> {
        let policy = self.redis.complete(load::policy(&self.policy)?)?.policy;
        ensure!(
            policy.store == Store::Redis,
            "the policy has `store: local`, so no command reaches its proxies; change the policy, as with `shadow: true`, and give it to `weir apply`"
        );
        Ok(policy)
    }

    fn connect(&self, policy: &Policy) -> Result<Redis> {
        Redis::open(&self.redis, policy, Duration::from_micros(self.timeout.0 as u64))
    }
}

impl Force {
    /// A fleet that cannot be read is no reason to refuse. Its shard may be down, and the client's up.
    fn require(
        &self,
        redis: &mut Redis,
        policy: &Policy,
        any_of: &[Capability],
        lacking: &str,
    ) -> Result<()> {
        Fleet::read(redis, &policy.domain)
            .map_or(Ok(()), |it| it.require(any_of, lacking, self.force))
    }
}

/// The one that is named, or all.
fn rules<'a>(policy: &'a Policy, name: Option<&str>) -> Result<Vec<&'a Rc<Rule>>> {
    name.map_or_else(
        || Ok(policy.rules.iter().collect()),
        |name| Ok(vec![load::rule(policy, name)?]),
    )
}

fn billing_window(rule: &Rule) -> Result<&Rc<Window>> {
    rule.billing_window().with_context(|| {
        format!(
            "`{}` has no calendar to bill by; it needs `algorithm: fixedWindow` and a `timeZone`",
            rule.name
        )
    })
}

/// For `--for`.
fn parse_term(text: &str) -> Result<Span> {
    let span = weir_core::policy::parse_term(text.trim())
        .filter(|span| (MILLISECOND..=YEAR).contains(span));
    span.map(Span).context("must be a duration of up to 366d, such as 15m or 1w")
}

/// In the rule's units. It has no sign, which could be taken for a change.
fn parse_amount(rule: &Rule, text: &str, least: i64) -> Result<i64> {
    rule.unit.parse(text).filter(|units| *units >= least).with_context(|| {
        format!(
            "must be {} with no sign, not `{}`",
            rule.unit.range(least..=MAX_AMOUNT),
            shown(text)
        )
    })
}
