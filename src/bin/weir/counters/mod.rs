//! `weir inspect` and `weir reset`.

mod connection;

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use weir::limit::{Op, Quota, Tally, Units, Wait};
use weir::policy::{Attribute, KeyPart, Policy, Rule, Store, Test, nearest};
use weir::redis::call::{Call, Item, Reply, Status};
use weir::redis::{Script, keys, resp};
use weir::request::{Claim, Counter, Judgement, Request};

use crate::described::{Described, RequestFlags, parse_attribute};
use crate::redis_target::RedisFlags;
use crate::{load, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy that the proxies run
    policy: PathBuf,
    /// The rule's name
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// One for each part of the rule's key, in order; '' for an absent one. For a firstOf, write
    /// ATTRIBUTE=VALUE unless it is the first
    #[arg(value_name = "VALUE", allow_negative_numbers = true)]
    values: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    redis: RedisFlags,
    // These choose among the rule's overrides.
    #[command(flatten)]
    request: RequestFlags,
}

pub fn inspect(arguments: &Arguments) -> Result<String> {
    let policy = load::policy(&arguments.policy)?.policy;
    let (rule, Claim { counter, cost }) = claim(arguments, &policy)?;
    // No algorithm runs with a limit of 0, but what was used under an earlier one can be read.
    let quota = Quota { limit: counter.quota.limit.max(1), ..counter.quota };
    let (name, mut call, mut command) = (keys::counter_name(&counter), Call::default(), Vec::new());
    call.push(&Item::alone(rule.algorithm(), &name, &quota, Op::Look));
    call.write(&mut command, &Script::assemble(), true);

    let reply: Vec<u8> = connection::open(&arguments.redis, &policy)?.run(&command)?;
    let Reply::Ran { now, results } = Reply::read(&resp::Value::Bulk(&reply), 1) else {
        bail!("Redis gave an unexpected reply");
    };
    let outcome = results.first().filter(|outcome| outcome.status != Status::BadKey);
    let tally =
        outcome.and_then(|outcome| Tally::open(rule.algorithm(), &outcome.state, &quota, now.0));
    let tally =
        tally.context("the key has the wrong type or a corrupt value; `weir reset` clears it")?;

    let (reading, keys) = (tally.reading(cost), output::redis_keys(&counter));
    let (next, retry_after) = match reading.wait {
        Wait::None => ("passes".to_owned(), None),
        Wait::For(wait) => {
            (format!("is refused for {}", output::span(wait)), Some(output::seconds(wait)))
        }
        Wait::Never => ("is refused, and can never fit".to_owned(), None),
    };
    if arguments.json {
        return Ok(output::json(&json!({
            "rule": rule.name,
            "algorithm": rule.algorithm().name(),
            "redisKeys": keys,
            "limit": counter.quota.limit,
            "capacity": reading.capacity,
            "used": tally.used(),
            "remaining": reading.remaining,
            "resetSeconds": output::seconds(reading.reset),
            "refused": reading.wait != Wait::None,
            "retryAfterSeconds": retry_after,
        })));
    }
    let lines = [
        format!("rule:       {} ({})", rule.name, output::allowance(rule, &counter.quota)),
        format!("Redis key:  {}", keys.join(", ")),
        format!("used:       {}", tally.used()),
        format!("remaining:  {}", reading.remaining),
        format!("full in:    {}", output::span(reading.reset)),
        format!("The next request {next}.\n"),
    ];
    Ok(lines.join("\n"))
}

pub fn reset(arguments: &Arguments) -> Result<String> {
    let policy = load::policy(&arguments.policy)?.policy;
    let (rule, claim) = claim(arguments, &policy)?;
    let keys = output::redis_keys(&claim.counter);
    let command = redis::cmd("DEL").arg(&keys).get_packed_command();
    let deleted: u32 = connection::open(&arguments.redis, &policy)?.run(&command)?;
    Ok(match deleted {
        _ if arguments.json => {
            output::json(&json!({"rule": rule.name, "redisKeys": keys, "cleared": deleted > 0}))
        }
        0 => format!("Nothing to clear: that client has used nothing of {}.\n", rule.name),
        _ => format!("Cleared {}. Proxies follow within a second.\n", keys.join(", ")),
    })
}

/// What a request with the given values would claim of the rule.
fn claim<'a>(arguments: &Arguments, policy: &'a Policy) -> Result<(&'a Rule, Claim)> {
    ensure!(
        policy.store == Store::Redis,
        "the policy has `store: local`, so its counters are inside each proxy"
    );
    let place =
        policy.rules.iter().position(|rule| rule.name == arguments.rule).ok_or_else(|| {
            let names: Vec<&str> = policy.rules.iter().map(|rule| rule.name.as_str()).collect();
            let advice =
                nearest(&arguments.rule, &names).map(|name| format!("did you mean `{name}`?"));
            anyhow!(
                "unknown rule `{}`; {}",
                arguments.rule,
                advice.unwrap_or(format!("the policy has {}", names.join(", ")))
            )
        })?;
    let rule = &policy.rules[place];
    let names = rule
        .key
        .iter()
        .map(|part| part.first_of.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "));
    ensure!(
        arguments.values.len() == rule.key.len(),
        "the key of `{}` is [{}], so it needs {} value(s), not {}",
        rule.name,
        names.collect::<Vec<_>>().join(", "),
        rule.key.len(),
        arguments.values.len()
    );

    let (mut described, mut endpoint) = (Described::new(&arguments.request, policy)?, None);
    for (part, value) in rule.key.iter().zip(&arguments.values) {
        match choose(part, value) {
            (_, "") => {}
            (Attribute::Endpoint, template) => endpoint = Some(known_endpoint(rule, template)?),
            (attribute, value) => described.set(attribute, value, policy)?,
        }
    }
    let (request, wall) = (Request::new(policy, &described), output::wall_clock());
    let objects = |objection| anyhow!("the rule counts nothing for a request that {objection}");
    if let Judgement::Applies { claim, .. } =
        request.price(rule, endpoint, wall).map_err(objects)?
    {
        return Ok((rule, claim));
    }
    // An unlimited client may still have a counter from before.
    let key = request
        .key(rule, endpoint)
        .map_err(objects)?
        .context("the rule skips requests that lack its key")?;
    let quota = rule.usual_quota(wall);
    Ok((
        rule,
        Claim {
            counter: Counter { rule: Rc::clone(rule), key, quota },
            cost: Units(rule.cost.usual()),
        },
    ))
}

fn choose<'a>(part: &'a KeyPart, text: &'a str) -> (&'a Attribute, &'a str) {
    let named =
        text.split_once('=').filter(|_| part.first_of.len() > 1).and_then(|(name, value)| {
            let attribute = parse_attribute(name).ok()?;
            Some((part.first_of.iter().find(|choice| **choice == attribute)?, value))
        });
    named.unwrap_or((&part.first_of[0], text))
}

fn known_endpoint<'a>(rule: &Rule, template: &'a str) -> Result<&'a str> {
    let tests = rule.matches.clauses().flat_map(|clause| &clause.tests);
    let known = tests.filter_map(|test| {
        if let Test::Path { written, .. } = test { Some(written.as_str()) } else { None }
    });
    let known: Vec<&str> = known.collect();
    ensure!(
        known.contains(&template),
        "`{template}` is not an endpoint of the rule, which has {}",
        known.join(", ")
    );
    Ok(template)
}
