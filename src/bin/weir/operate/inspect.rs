//! `weir inspect`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weir::limit::{Op, Quota, Reading, Tally, Wait};
use weir::policy::Policy;
use weir::redis::call::{BanTerms, Call, Item, Reply, Status};
use weir::redis::values::ClientLimit;
use weir::redis::{Script, keys, resp};
use weir::request::{Claim, Counter, Request};
use weir::time::{Micros, RedisTime, Span};

use super::Deployment;
use super::client::ClientFlags;
use super::connection::Connection;
use crate::input::described::RequestFlags;
use crate::input::load;
use crate::output::{self, merged};

#[derive(clap::Args)]
pub struct Arguments {
    /// The rule's name [default: every rule that applies to the described request]
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    client: ClientFlags,
    // With a rule, these choose among its overrides.
    #[command(flatten)]
    request: RequestFlags,
}

/// How one counter stands.
struct Usage {
    counter: Counter,
    used: i64,
    reading: Reading,
    is_banned: bool,
    own_limit_ends: Option<Micros>,
    now: Micros,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let claims = claims(arguments, &policy)?;
    let mut connection = arguments.deployment.connect(&policy)?;
    let usages = claims
        .into_iter()
        .map(|claim| look(&mut connection, &policy, claim))
        .collect::<Result<Vec<_>>>()?;
    let tightest = usages
        .iter()
        .max_by_key(|it| (!it.counter.rule.shadow, it.reading.wait, -it.reading.remaining));
    Ok(match tightest {
        // The limit that binds stands at the top too.
        _ if arguments.json => {
            let limits: Vec<Value> = usages.iter().map(Usage::to_json).collect();
            output::json(&merged(
                tightest.map_or(json!({}), Usage::to_json),
                json!({"limits": limits}),
            ))
        }
        None => "No rule counts that request. `weir explain` says why.\n".to_owned(),
        Some(_) => usages.iter().map(Usage::to_text).collect::<Vec<_>>().join("\n"),
    })
}

fn claims(arguments: &Arguments, policy: &Policy) -> Result<Vec<Claim>> {
    let (request, client) = (arguments.request.request(policy)?, &arguments.client);
    if let Some(name) = &arguments.rule {
        return client.claims(policy, load::rule(policy, name)?, request);
    }
    ensure!(
        client.values.is_empty() && client.client.is_none(),
        "a client needs --rule; with none, describe a request with --path, --header and --attr"
    );
    let (claims, rejections) = Request::new(policy, &request).claims(output::wall_clock());
    for it in rejections {
        output::warn(format!(
            "`{}` cannot count the request, which {}",
            it.rule.name, it.objection
        ));
    }
    Ok(claims)
}

fn look(
    connection: &mut Connection,
    policy: &Policy,
    Claim { counter, cost, .. }: Claim,
) -> Result<Usage> {
    let mut counter = std::rc::Rc::unwrap_or_clone(counter);
    // No algorithm runs with a limit of 0, but what was used under an earlier one can be read.
    let workable = |quota: Quota| Quota { limit: quota.limit.max(1), ..quota };
    let (quota, algorithm) = (workable(counter.quota), counter.rule.algorithm());
    let (name, ban_name, limit_name) =
        (keys::counter_name(&counter), keys::ban_name(&counter), keys::limit_name(&counter));
    let ban =
        ban_name.as_deref().map(|name| BanTerms { name, span: Span::ZERO, follows_refusal: false });
    let (mut call, mut command) = (Call::default(), Vec::new());
    call.push(&Item {
        ban,
        limit_name: limit_name.as_deref(),
        ..Item::alone(algorithm, &name, &quota, Op::Look)
    });
    call.write(&mut command, &Script::assemble(policy.redis.database), true);
    let reply: Vec<u8> = connection.run(&command)?;
    let Reply::Ran { now, mut results } = Reply::read(&resp::Value::Bulk(&reply), 1) else {
        bail!("Redis gave an unexpected reply");
    };
    let mut result = results.pop().context("Redis gave an empty reply")?;
    let own = limit_name.and_then(|_| ClientLimit::pop(&mut result.state, now));
    counter.quota = own.map_or(counter.quota, |own| own.over(counter.quota));
    let tally = Tally::open(algorithm, &result.state, &workable(counter.quota), now.0);
    let (used, reading) = match (result.status, result.state.as_slice(), tally) {
        (Status::Banned, [ends], _) => {
            (0, Reading::banned(counter.quota.capacity, RedisTime(*ends) - now))
        }
        (Status::Done | Status::Unused, _, Some(tally)) => (tally.used(), tally.reading(cost)),
        _ => bail!("the key has the wrong type or a corrupt value; `weir reset` clears it"),
    };
    let (is_banned, own_limit_ends) = (result.status == Status::Banned, own.map(|own| own.ends.0));
    Ok(Usage { counter, used, reading, is_banned, own_limit_ends, now: now.0 })
}

impl Usage {
    fn to_json(&self) -> Value {
        let Self { counter, reading, .. } = self;
        json!({
            "rule": counter.rule.name,
            "client": counter.client(),
            "per": output::period(&counter.window),
            "algorithm": counter.rule.algorithm().name(),
            "redisKeys": output::redis_keys(counter),
            "limit": (!counter.quota.is_unlimited()).then_some(counter.quota.limit),
            "ownLimitUntil": self.own_limit_ends.map(output::instant),
            "capacity": reading.capacity,
            "used": self.used,
            "remaining": reading.remaining,
            "resetSeconds": output::seconds(reading.reset),
            "refused": reading.wait != Wait::None,
            "banned": self.is_banned,
            "retryAfterSeconds": if let Wait::For(wait) = reading.wait { Some(output::seconds(wait)) } else { None },
        })
    }

    fn to_text(&self) -> String {
        let Self { counter, reading, .. } = self;
        let next = match reading.wait {
            Wait::None => "passes".to_owned(),
            Wait::For(wait) if self.is_banned => {
                format!("is refused: the client is banned for {}", output::span(wait))
            }
            Wait::For(wait) => format!("is refused for {}", output::span(wait)),
            Wait::Never => "is refused, and can never fit".to_owned(),
        };
        let own = self
            .own_limit_ends
            .map(|ends| format!(", with a limit of its own until {}", output::instant(ends)));
        let in_shadow = if counter.rule.shadow { ", in shadow" } else { "" };
        let mut lines = vec![
            format!(
                "rule:       {} ({}{in_shadow})",
                counter.rule.name,
                output::allowance(counter)
            ),
            format!("client:     {}{}", counter.client(), own.unwrap_or_default()),
            format!("Redis key:  {}", output::redis_keys(counter).join(", ")),
        ];
        if !counter.quota.is_unlimited() {
            lines.extend([
                format!("used:       {}", self.used),
                format!("remaining:  {}", reading.remaining),
                format!(
                    "full in:    {}, at {}",
                    output::span(reading.reset),
                    output::instant(self.now + reading.reset)
                ),
            ]);
        }
        format!("{}\nThe next request {next}.\n", lines.join("\n"))
    }
}
