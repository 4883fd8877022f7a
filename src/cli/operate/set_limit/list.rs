//! `weir set-limit --list`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use weir_core::policy::Policy;
use weir_core::redis::keys;
use weir_core::request::Counter;
use weir_core::stored::names::suffix;
use weir_core::stored::values::{self, ClientLimit};
use weir_core::time::RedisTime;

use super::Arguments;
use crate::operate::{look, rules};
use crate::output;

pub(super) fn run(arguments: &Arguments, policy: &Policy) -> Result<String> {
    let (rules, mut limits) = (rules(policy, arguments.terms.rule.as_deref())?, BTreeMap::new());
    let mut redis = arguments.deployment.connect(policy)?;
    redis.scan(
        (policy, &rules),
        suffix::LIMIT,
        |name| name.rule.adjustable,
        |redis, counters| {
            let originals = redis.get_all(counters.iter().map(keys::limit_name))?;
            let copies =
                counters.iter().map(|it| keys::limit_copy_name(it).unwrap_or(keys::limit_name(it)));
            let stored = originals.into_iter().zip(redis.get_all(copies)?);
            let states = look::look_at_each(redis, &counters)?;
            for ((mut counter, state), (original, copy)) in
                counters.into_iter().zip(states).zip(stored)
            {
                let Some(own) = state.and_then(|it| it.client_limit) else { continue };
                let value = if original.is_empty() {
                    values::copied(&copy).unwrap_or_default()
                } else {
                    &original
                };
                counter.key.plain.extend(value.iter().skip(ClientLimit::BYTES));
                counter.quota = own.over(counter.quota);
                limits.insert(
                    (counter.rule.id.0, counter.client(), counter.window.period),
                    (counter, own.ends),
                );
            }
            Ok(())
        },
    )?;
    let entry = |(counter, ends): (Counter, RedisTime)| {
        let Counter { rule, window, quota, .. } = &counter;
        let amount = |units| (!quota.is_unlimited()).then(|| rule.unit.number(units));
        json!({
            "rule": rule.name,
            "client": counter.client(),
            "limit": amount(quota.limit),
            "capacity": amount(quota.capacity),
            "per": window.per(),
            "until": output::instant(ends.0),
        })
    };
    let row = |(it, ends): (Counter, RedisTime)| {
        vec![it.rule.name.clone(), output::allowance(&it), output::instant(ends.0), it.client()]
    };
    Ok(match limits.len() {
        _ if arguments.json => output::json(&limits.into_values().map(entry).collect()),
        0 => "No client has a limit of its own.\n".to_owned(),
        _ => output::table(&["RULE", "LIMIT", "UNTIL", "CLIENT"], limits.into_values().map(row)),
    })
}
