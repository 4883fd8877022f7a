//! `weir reset`.

use anyhow::Result;
use serde_json::json;
use weir::redis::keys;

use super::Deployment;
use super::client::ClientFlags;
use crate::input::described::RequestFlags;
use crate::input::load;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// The rule's name
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten)]
    request: RequestFlags,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let rule = load::rule(&policy, &arguments.rule)?;
    let counters = arguments.client.counters(&policy, rule, arguments.request.request(&policy)?)?;
    let mut connection = arguments.deployment.connect(&policy)?;
    let (mut names, mut deleted) = (Vec::new(), 0);
    // Without a key, each period has its own hash slot.
    for counter in &counters {
        deleted += connection.query::<u32>(redis::cmd("DEL").arg(keys::all(counter)))?;
        let own = output::redis_keys(counter);
        names.extend(own.into_iter().filter(|key| !names.contains(key)).collect::<Vec<_>>());
    }
    Ok(match deleted {
        _ if arguments.json => {
            output::json(&json!({"rule": rule.name, "redisKeys": names, "cleared": deleted > 0}))
        }
        0 => format!("Nothing to clear: that client has used nothing of {}.\n", rule.name),
        _ => format!("Cleared {}. Proxies follow within a second.\n", names.join(", ")),
    })
}
