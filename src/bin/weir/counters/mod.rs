//! `weir inspect` and `weir reset`.

mod connection;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use weir::limit::{Op, Quota, Reading, Tally, Wait};
use weir::policy::{Attribute, KeyPart, Literal, Policy, Rule, Store, nearest};
use weir::redis::call::{BanTerms, Call, Item, Reply, Status};
use weir::redis::{Script, keys, resp};
use weir::request::{Claim, Counter, Request, Scope, Source};
use weir::time::{Micros, RedisTime, Span, whole_seconds};

use self::connection::Connection;
use crate::described::{Described, RequestFlags, parse_attribute};
use crate::redis_target::RedisFlags;
use crate::wiring::merged;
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

/// How one counter stands.
struct Standing {
    counter: Counter,
    used: i64,
    reading: Reading,
    is_banned: bool,
    now: Micros,
}

pub fn inspect(arguments: &Arguments) -> Result<String> {
    let policy = arguments.redis.complete(load::policy(&arguments.policy)?)?.policy;
    let claims = claims(arguments, &policy)?;
    let mut connection = connection::open(&arguments.redis, &policy)?;
    let standings = claims
        .into_iter()
        .map(|claim| look(&mut connection, &policy, claim))
        .collect::<Result<Vec<_>>>()?;
    if arguments.json {
        // The limit that binds stands at the top too.
        let tightest = standings
            .iter()
            .max_by_key(|it| (it.reading.wait, -it.reading.remaining))
            .context("the rule has no limit")?;
        let limits: Vec<Value> = standings.iter().map(Standing::to_json).collect();
        return Ok(output::json(&merged(tightest.to_json(), json!({"limits": limits}))));
    }
    Ok(standings.iter().map(Standing::to_text).collect::<Result<Vec<_>>>()?.join("\n"))
}

fn look(
    connection: &mut Connection,
    policy: &Policy,
    Claim { counter, cost, .. }: Claim,
) -> Result<Standing> {
    // No algorithm runs with a limit of 0, but what was used under an earlier one can be read.
    let (quota, algorithm) =
        (Quota { limit: counter.quota.limit.max(1), ..counter.quota }, counter.rule.algorithm());
    let (name, ban_name) = (keys::counter_name(&counter), keys::ban_name(&counter));
    let ban =
        ban_name.as_deref().map(|name| BanTerms { name, span: Span::ZERO, follows_refusal: false });
    let (mut call, mut command) = (Call::default(), Vec::new());
    call.push(&Item { ban, ..Item::alone(algorithm, &name, &quota, Op::Look) });
    call.write(&mut command, &Script::assemble(policy.redis.database), true);

    let reply: Vec<u8> = connection.run(&command)?;
    let Reply::Ran { now, results } = Reply::read(&resp::Value::Bulk(&reply), 1) else {
        bail!("Redis gave an unexpected reply");
    };
    let (used, reading, is_banned) =
        match results.first().map(|result| (result.status, result.state.as_slice())) {
            Some((Status::Banned, [ends])) => {
                (0, Reading::banned(quota.capacity, RedisTime(*ends) - now), true)
            }
            Some((Status::Done, state))
                if let Some(tally) = Tally::open(algorithm, state, &quota, now.0) =>
            {
                (tally.used(), tally.reading(cost), false)
            }
            _ => bail!("the key has the wrong type or a corrupt value; `weir reset` clears it"),
        };
    Ok(Standing { counter, used, reading, is_banned, now: now.0 })
}

impl Standing {
    fn to_json(&self) -> Value {
        let Self { counter, reading, .. } = self;
        json!({
            "rule": counter.rule.name,
            "algorithm": counter.rule.algorithm().name(),
            "redisKeys": output::redis_keys(counter),
            "limit": counter.quota.limit,
            "capacity": reading.capacity,
            "used": self.used,
            "remaining": reading.remaining,
            "resetSeconds": output::seconds(reading.reset),
            "refused": reading.wait != Wait::None,
            "banned": self.is_banned,
            "retryAfterSeconds": if let Wait::For(wait) = reading.wait { Some(output::seconds(wait)) } else { None },
        })
    }

    fn to_text(&self) -> Result<String> {
        let Self { counter, reading, .. } = self;
        let next = match reading.wait {
            Wait::None => "passes".to_owned(),
            Wait::For(wait) if self.is_banned => {
                format!("is refused: the client is banned for {}", output::span(wait))
            }
            Wait::For(wait) => format!("is refused for {}", output::span(wait)),
            Wait::Never => "is refused, and can never fit".to_owned(),
        };
        let full_at = jiff::Timestamp::from_second(whole_seconds(self.now + reading.reset))?;
        let lines = [
            format!("rule:       {} ({})", counter.rule.name, output::allowance(counter)),
            format!("Redis key:  {}", output::redis_keys(counter).join(", ")),
            format!("used:       {}", self.used),
            format!("remaining:  {}", reading.remaining),
            format!("full in:    {}, at {full_at}", output::span(reading.reset)),
            format!("The next request {next}.\n"),
        ];
        Ok(lines.join("\n"))
    }
}

pub fn reset(arguments: &Arguments) -> Result<String> {
    let policy = arguments.redis.complete(load::policy(&arguments.policy)?)?.policy;
    let Counter { rule, key, quota, .. } = claims(arguments, &policy)?.swap_remove(0).counter;
    let mut connection = connection::open(&arguments.redis, &policy)?;
    let (mut keys, mut deleted) = (Vec::new(), 0);
    // Every period's, whichever override the client was under. Without a key, each has its own hash slot.
    for window in &rule.windows {
        let own = output::redis_keys(&Counter::new(&rule, window, &key, quota));
        deleted += connection.run::<u32>(&redis::cmd("DEL").arg(&own).get_packed_command())?;
        keys.extend(own.into_iter().filter(|key| !keys.contains(key)).collect::<Vec<_>>());
    }
    Ok(match deleted {
        _ if arguments.json => {
            output::json(&json!({"rule": rule.name, "redisKeys": keys, "cleared": deleted > 0}))
        }
        0 => format!("Nothing to clear: that client has used nothing of {}.\n", rule.name),
        _ => format!("Cleared {}. Proxies follow within a second.\n", keys.join(", ")),
    })
}

/// What a request with the given values would claim of the rule.
fn claims(arguments: &Arguments, policy: &Policy) -> Result<Vec<Claim>> {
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

    let (mut described, mut endpoint, mut variables) =
        (Described::new(&arguments.request, policy)?, None, Vec::new());
    for (part, value) in rule.key.iter().zip(&arguments.values) {
        match choose(part, value) {
            (_, "") => {}
            (Attribute::Endpoint, template) => endpoint = Some(known_endpoint(rule, template)?),
            (Attribute::PathVariable(name), value) => variables.push((name.as_str(), value)),
            (attribute, value) => described.set(attribute, value, policy)?,
        }
    }
    if !variables.is_empty() {
        let has_all = |it: &&Literal| variables.iter().all(|(name, _)| it.variable(name).is_some());
        let template = endpoint
            .or(rule.matches.endpoints().find(has_all))
            .context("no one template of the rule has all those variables")?;
        described.set(&Attribute::Path, &filled(template, &variables), policy)?;
        endpoint = Some(template);
    }
    let scope = Scope { endpoint, record: described.body().and_then(|body| body.records().next()) };
    Request::new(policy, &described)
        .claims_under(rule, scope, output::wall_clock())
        .map_err(|objection| anyhow!("the rule counts nothing for a request that {objection}"))?
        .context("the rule skips requests that lack its key")
}

/// A path that fits the template, and gives its variables these values.
fn filled(template: &Literal, variables: &[(&str, &str)]) -> String {
    let fill = |path: String, (name, value): &(&str, &str)| {
        path.replace(
            &format!("{{{name}}}"),
            &utf8_percent_encode(value, NON_ALPHANUMERIC).to_string(),
        )
    };
    variables.iter().fold(template.written.clone(), fill)
}

fn choose<'a>(part: &'a KeyPart, text: &'a str) -> (&'a Attribute, &'a str) {
    let named =
        text.split_once('=').filter(|_| part.first_of.len() > 1).and_then(|(name, value)| {
            let attribute = parse_attribute(name).ok()?;
            Some((part.first_of.iter().find(|choice| **choice == attribute)?, value))
        });
    named.unwrap_or((&part.first_of[0], text))
}

fn known_endpoint<'a>(rule: &'a Rule, template: &str) -> Result<&'a Literal> {
    rule.matches.endpoints().find(|it| it.written == template).with_context(|| {
        let known: Vec<&str> = rule.matches.endpoints().map(|it| it.written.as_str()).collect();
        format!("`{template}` is not an endpoint of the rule, which has {}", known.join(", "))
    })
}
