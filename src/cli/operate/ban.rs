//! `weir ban`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weir_core::policy::{Capability, Policy};
use weir_core::redis::keys;
use weir_core::request::Counter;
use weir_core::stored::names::suffix;
use weir_core::stored::values;
use weir_core::time::{RedisTime, Span};

use super::changes::{self, Change};
use super::client::{ClientFlags, any_request};
use super::{Deployment, Force, look, parse_term};
use crate::input::load;
use crate::output;

const MAX_REASON_BYTES: usize = 1_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A rule with `adjustable` or `banFor`
    #[arg(long, value_name = "NAME", required_unless_present = "list")]
    rule: Option<String>,
    /// How long, from now; this replaces a ban that is running
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_term, required_unless_present = "list")]
    term: Option<Span>,
    /// Why, for whoever lists the bans
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    /// Show the clients that are banned
    #[arg(long, conflicts_with_all = ["term", "reason", "values", "client"])]
    list: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    client: ClientFlags,
}

/// What is kept beside an operator's ban, as JSON. It is a stored format.
#[derive(Serialize, Deserialize)]
struct Note {
    /// Tells it from the note of an earlier ban.
    ends: RedisTime,
    reason: Option<String>,
    label: String,
}

#[derive(Serialize)]
struct Listed {
    rule: String,
    client: String,
    until: String,
    reason: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let Some(life) = arguments.term else { return list(arguments, &policy) };
    let rule = load::rule(&policy, arguments.rule.as_deref().context("a ban needs --rule")?)?;
    ensure!(
        rule.has_bans(),
        "proxies look for no ban under `{}`; give the rule `adjustable: true`, and deploy it",
        rule.name
    );
    let reason = arguments.reason.clone();
    ensure!(
        reason.as_ref().map_or(0, String::len) <= MAX_REASON_BYTES,
        "--reason may be at most {MAX_REASON_BYTES} bytes"
    );
    let counters = arguments.client.counters(&policy, rule, any_request())?;
    let mut redis = arguments.deployment.connect(&policy)?;
    let lacking = format!("looks for no such ban under `{}`", rule.name);
    arguments.force.require(&mut redis, &policy, &[Capability::Ban(rule)], &lacking)?;
    redis.durability().check_eviction("the ban", false)?;

    let ends = redis.time(keys::ban_name(&counters[0]))? + life;
    let ban = |counter: &Counter| {
        let (mut change, stamp) = (Change::default(), values::pack(&[ends.0]));
        let label = keys::label_name(counter).filter(|_| !counter.key.plain.is_empty());
        let text = label.as_ref().map_or(String::new(), |_| counter.client());
        label.into_iter().for_each(|key| change.set(key, [&stamp, text.as_bytes()].concat(), life));
        change.set_lasting(keys::ban_name(counter), keys::ban_copy_name(counter), stamp, life);
        let note = Note { ends, reason: reason.clone(), label: text };
        change.set(keys::reason_name(counter), json!(note).to_string().into(), life);
        change
    };
    changes::make_all(&mut redis, counters.iter().map(ban).collect())?;
    if rule.shadow {
        output::warn(format!("`{}` is a shadow rule, so it refuses nobody", rule.name));
    }
    let (client, until) = (counters[0].client(), output::instant(ends.0));
    Ok(match arguments.json {
        true => output::json(&json!(Listed { rule: rule.name.clone(), client, until, reason })),
        false => format!(
            "Banned {client} under {} until {until}. Proxies follow within a second, and `weir reset` lifts it.\n",
            rule.name
        ),
    })
}

fn list(arguments: &Arguments, policy: &Policy) -> Result<String> {
    let (rules, mut bans) = (super::rules(policy, arguments.rule.as_deref())?, BTreeMap::new());
    let mut redis = arguments.deployment.connect(policy)?;
    redis.scan(
        (policy, &rules),
        suffix::BAN,
        |name| name.rule.has_bans(),
        |redis, mut counters| {
            look::label(redis, counters.iter_mut())?;
            let notes = redis.get_all(counters.iter().map(keys::reason_name))?;
            let states = look::look_at_each(redis, &counters)?;
            for ((mut counter, note), state) in counters.into_iter().zip(notes).zip(states) {
                let Some(ends) = state.and_then(|it| Some(it.redis_time + it.ban?)) else {
                    continue;
                };
                let note =
                    serde_json::from_slice::<Note>(&note).ok().filter(|note| note.ends == ends);
                if counter.key.plain.is_empty() {
                    counter.key.plain.extend(note.iter().flat_map(|note| note.label.bytes()));
                }
                let (rule, client) = (counter.rule.name.clone(), counter.client());
                let (until, reason) = (output::instant(ends.0), note.and_then(|note| note.reason));
                bans.insert(
                    (counter.rule.id.0, client.clone()),
                    Listed { rule, client, until, reason },
                );
            }
            Ok(())
        },
    )?;
    let row = |it: Listed| vec![it.rule, it.until, it.client, it.reason.unwrap_or_default()];
    Ok(match bans.len() {
        _ if arguments.json => output::json(&json!(bans.into_values().collect::<Vec<_>>())),
        0 => "No client is banned.\n".to_owned(),
        _ => output::table(&["RULE", "UNTIL", "CLIENT", "REASON"], bans.into_values().map(row)),
    })
}
