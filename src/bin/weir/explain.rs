//! `weir explain`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use weir::policy::{Policy, Rule, Store};
use weir::request::{Claim, Judgement, Request};

use crate::described::{Described, RequestFlags};
use crate::wiring::merged;
use crate::{load, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON
    policy: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    request: RequestFlags,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = load::policy(&arguments.policy)?.policy;
    let described = Described::new(&arguments.request, &policy)?;
    let request = Request::new(&policy, &described);

    let (mut text, mut rules) = (String::new(), Vec::new());
    for rule in &policy.rules {
        let judgement = request.judge(rule, output::wall_clock());
        let reason = reason(&request, rule, &judgement);
        text += &format!("{}: {reason}\n", rule.name);
        let mut entry = json!({"name": rule.name, "applies": false, "reason": reason});
        match &judgement {
            Judgement::Applies { claim, by_override } => {
                let keys = keys(&policy, claim);
                text += &format!(
                    "  {}; costs {}\n",
                    output::allowance(rule, &claim.counter.quota),
                    claim.cost.0
                );
                text.extend(keys.iter().map(|key| format!("  Redis key: {key}\n")));
                entry = merged(entry, details(rule, claim, *by_override, &keys));
            }
            Judgement::Objects(objection) if !rule.shadow => {
                entry["status"] = json!(objection.status())
            }
            _ => {}
        }
        rules.push(entry);
    }
    Ok(if arguments.json {
        output::json(&json!({"domain": policy.domain, "rules": rules}))
    } else {
        text
    })
}

fn reason(request: &Request, rule: &Rule, judgement: &Judgement) -> String {
    let in_shadow = if rule.shadow { " in shadow" } else { "" };
    match judgement {
        Judgement::Applies { by_override: None, .. } => format!("applies{in_shadow}"),
        Judgement::Applies { by_override: Some(place), .. } => {
            format!("applies{in_shadow}, with overrides[{place}]")
        }
        Judgement::NoMatch => {
            let failed =
                request.mismatches(&rule.matches).map(|attribute| format!("`{attribute}`"));
            format!(
                "does not apply: `match` fails on {}",
                failed.collect::<Vec<_>>().join(", and then on ")
            )
        }
        Judgement::Excepted => "does not apply: `except` holds".to_owned(),
        Judgement::Unlimited { by_override } => {
            format!("does not apply: overrides[{by_override}] is unlimited")
        }
        Judgement::Skipped => {
            "does not apply: the request lacks its key, and is skipped".to_owned()
        }
        Judgement::Objects(objection) => {
            format!("answers {}{in_shadow}: the request {objection}", objection.status())
        }
    }
}

fn keys(policy: &Policy, claim: &Claim) -> Vec<String> {
    match policy.store {
        Store::Redis => output::redis_keys(&claim.counter),
        Store::Local => Vec::new(),
    }
}

fn details(rule: &Rule, claim: &Claim, by_override: Option<usize>, keys: &[String]) -> Value {
    json!({
        "applies": true,
        "shadow": rule.shadow,
        "override": by_override,
        "algorithm": rule.algorithm().name(),
        "limit": claim.counter.quota.limit,
        "capacity": claim.counter.quota.capacity,
        "cost": claim.cost.0,
        "redisKeys": keys,
    })
}
