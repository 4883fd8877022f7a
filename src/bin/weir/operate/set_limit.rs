//! `weir set-limit`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use weir::limit::{Algorithm, MAX_AMOUNT};
use weir::policy::{Policy, parse_duration, shown};
use weir::redis::keys;
use weir::redis::values::{self, ClientLimit};
use weir::request::Counter;
use weir::time::{RedisTime, Span, YEAR};

use super::client::{ClientFlags, any_request};
use super::connection::Write;
use super::scan::{self, Kind};
use super::{Deployment, parse_term};
use crate::input::{load, yaml};
use crate::output;

/// They are written by one script, during which Redis does nothing else.
const MAX_ENTRIES: usize = 10_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    terms: Terms,
    /// Show the clients that have a limit of their own
    #[arg(long, conflicts_with_all = ["from", "clear", "limit", "values", "client"])]
    list: bool,
    /// A YAML or JSON list of maps with `values` or `client`, and any of rule, limit, burst, per,
    /// for and clear. The flags fill in what an entry leaves out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["values", "client"])]
    from: Option<PathBuf>,
    /// With --list, print JSON
    #[arg(long, requires = "list")]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Args)]
struct Terms {
    /// A rule with `adjustable: true`
    #[arg(long, value_name = "NAME", required_unless_present_any = ["list", "from"])]
    rule: Option<String>,
    /// The client's units per period; 0 refuses everything
    #[arg(long, value_name = "N")]
    limit: Option<String>,
    /// The most that it can spend at once, for a bucket [default: the limit]
    #[arg(long, value_name = "N")]
    burst: Option<String>,
    /// Which of the rule's periods, if it has several
    #[arg(long, value_name = "D")]
    per: Option<String>,
    /// How long the limit holds, up to 366d
    #[arg(long = "for", value_name = "DURATION")]
    term: Option<String>,
    /// Put the client back under the policy's limit
    #[arg(long, conflicts_with_all = ["limit", "burst", "term"])]
    clear: bool,
}

/// Of a `--from` file.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "a map such as {values: ada, limit: 100}")]
struct Entry {
    #[serde(alias = "value")]
    values: Value,
    client: Value,
    rule: Value,
    limit: Value,
    burst: Value,
    per: Value,
    r#for: Value,
    clear: Option<bool>,
}

/// A counter with its new quota, and how long that holds. `None` ends it.
type Change = (Counter, Option<Span>);

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let changes = match &arguments.from {
        _ if arguments.list => return list(arguments, &policy),
        Some(path) => changes_in(path, &arguments.terms, &policy)?,
        None => changes(&arguments.terms, &arguments.client, &policy)?,
    };
    let mut connection = arguments.deployment.connect(&policy)?;
    let now = connection.time()?;
    connection.write(&changes.iter().map(|change| write(change, now)).collect::<Vec<_>>())?;
    let described = changes.iter().map(|(counter, term)| match term {
        Some(term) => format!(
            "{} under {}: {}, until {}\n",
            counter.client(),
            counter.rule.name,
            output::allowance(counter),
            output::instant((now + *term).0)
        ),
        None => format!(
            "{} under {}: the policy's limit per {}\n",
            counter.client(),
            counter.rule.name,
            output::period(&counter.window)
        ),
    });
    Ok(described.collect::<String>() + "Proxies follow within a second.\n")
}

fn write((counter, term): &Change, now: RedisTime) -> Write {
    let value = term.map(|term| {
        let own = ClientLimit {
            limit: counter.quota.limit,
            capacity: counter.quota.capacity,
            ends: now + term,
        };
        let label = keys::label_name(counter).map(|_| counter.key.plain.clone());
        [own.pack(), label.unwrap_or_default()].concat()
    });
    Write {
        key: keys::limit_name(counter).unwrap_or_default(),
        value,
        life: term.unwrap_or_default(),
    }
}

fn changes(terms: &Terms, client: &ClientFlags, policy: &Policy) -> Result<Vec<Change>> {
    let rule = load::rule(policy, terms.rule.as_deref().context("needs a `rule`")?)?;
    ensure!(
        rule.adjustable,
        "proxies look for no such limit under `{}`; give the rule `adjustable: true`, and deploy it",
        rule.name
    );
    let mut counters = client.counters(policy, rule, any_request())?;
    let periods =
        rule.windows.iter().map(|window| output::period(window)).collect::<Vec<_>>().join(", ");
    if let Some(per) = &terms.per {
        counters.retain(|it| {
            output::period(&it.window) == per.trim()
                || parse_duration(per.trim()) == Some(it.window.period)
        });
        ensure!(
            !counters.is_empty(),
            "`{}` has no limit per {}; its periods are {periods}",
            rule.name,
            shown(per)
        );
    }
    if terms.clear {
        return Ok(counters.into_iter().map(|counter| (counter, None)).collect());
    }
    let [counter] = <[Counter; 1]>::try_from(counters).map_err(|_| {
        anyhow!("`{}` has several periods, so give `per` as one of {periods}", rule.name)
    })?;
    let limit = amount(terms.limit.as_deref().context("needs a `limit`, or `clear`")?, 0)
        .context("`limit`")?;
    let burst =
        terms.burst.as_deref().map(|burst| amount(burst, 1).context("`burst`")).transpose()?;
    let is_bucket =
        matches!(rule.algorithm(), Algorithm::TokenBucket | Algorithm::SpringCloudGateway);
    ensure!(burst.is_none() || is_bucket, "`burst` is ignored by {}", rule.algorithm().name());
    let quota = rule.quota(&counter.window, limit, burst, output::wall_clock());
    ensure!(
        i128::from(burst.unwrap_or(0)) * i128::from(quota.period)
            <= i128::from(limit.max(1)) * i128::from(10 * YEAR),
        "`burst` would take more than 10 years to refill"
    );
    let term = parse_term(
        terms.term.as_deref().context("needs `for`, such as 1w, since every key expires")?,
    )
    .context("`for`")?;
    Ok(vec![(Counter { quota, ..counter }, Some(term))])
}

fn amount(text: &str, least: i64) -> Result<i64> {
    let number = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| number.fract() == 0.0)
        .map(|number| number as i64);
    number.filter(|number| (least..=MAX_AMOUNT).contains(number)).with_context(|| {
        format!("must be a whole number from {least} to {MAX_AMOUNT}, not `{}`", shown(text))
    })
}

/// Fails with every bad entry.
fn changes_in(path: &Path, flags: &Terms, policy: &Policy) -> Result<Vec<Change>> {
    let file = yaml::File::read(path)?;
    let documents = file.documents()?;
    let count: usize = documents.iter().map(|document| yaml::items(document).len()).sum();
    ensure!(
        (1..=MAX_ENTRIES).contains(&count),
        "{}: has {count} entries, and must have from 1 to {MAX_ENTRIES}",
        file.name
    );
    let (mut all, mut faults, mut places) = (Vec::new(), Vec::new(), HashMap::new());
    for (number, document) in documents.iter().enumerate() {
        for (place, entry) in yaml::items(document).iter().enumerate() {
            let place = file.place_of(number, &format!("[{place}]"));
            let read = || {
                let (terms, client) = Entry::deserialize(entry)?.over(flags)?;
                changes(&terms, &client, policy)
            };
            for change in read()
                .inspect_err(|error| faults.push(format!("{place}: {error:#}")))
                .unwrap_or_default()
            {
                faults.extend(
                    places.insert(change.0.id(), place.clone()).map(|other| {
                        format!("{place}: is for the same client and period as {other}")
                    }),
                );
                all.push(change);
            }
        }
    }
    if !faults.is_empty() {
        faults.extend(file.odd_space().map(|(line, hint)| format!("{}:{line}: {hint}", file.name)));
        bail!("{}\nnothing was changed", faults.join("\n"));
    }
    Ok(all)
}

impl Entry {
    fn over(self, flags: &Terms) -> Result<(Terms, ClientFlags)> {
        let given = |value: &Value| (!value.is_null()).then(|| yaml::text(value));
        let or_flag = |value: &Value, flag: &Option<String>| given(value).or(flag.clone());
        let (values, clear) = (yaml::items(&self.values), self.clear.unwrap_or(flags.clear));
        ensure!(values.is_empty() || self.client.is_null(), "has both `values` and `client`");
        ensure!(!clear || self.limit.is_null(), "has both `clear` and a `limit`");
        ensure!(
            values.iter().all(|it| !it.is_f64() && !it.is_object() && !it.is_array()),
            "`values` must be text; put a long or decimal number in quotes"
        );
        let terms = Terms {
            rule: or_flag(&self.rule, &flags.rule),
            limit: or_flag(&self.limit, &flags.limit),
            burst: or_flag(&self.burst, &flags.burst),
            per: or_flag(&self.per, &flags.per),
            term: or_flag(&self.r#for, &flags.term),
            clear,
        };
        Ok((
            terms,
            ClientFlags {
                values: values.iter().map(yaml::text).collect(),
                client: given(&self.client),
            },
        ))
    }
}

fn list(arguments: &Arguments, policy: &Policy) -> Result<String> {
    let rules = scan::rules(policy, arguments.terms.rule.as_deref())?;
    let mut limits = Vec::new();
    scan::each_batch(
        &mut arguments.deployment.connect(policy)?,
        policy,
        &rules,
        Some(Kind::Limit),
        |node, now, found| {
            let stored = node.get_all(
                found.iter().map(|(counter, _)| keys::limit_name(counter).unwrap_or_default()),
            )?;
            for ((mut counter, _), value) in found.into_iter().zip(stored) {
                let Some((numbers, label)) = value.split_at_checked(ClientLimit::BYTES) else {
                    continue;
                };
                let Some(own) = values::unpack(numbers)
                    .and_then(|mut numbers| ClientLimit::pop(&mut numbers, now))
                else {
                    continue;
                };
                counter.key.plain.extend(label);
                limits.push((Counter { quota: own.over(counter.quota), ..counter }, own.ends));
            }
            Ok(())
        },
    )?;
    limits.sort_by_cached_key(|(counter, _)| {
        (counter.rule.id.0, counter.client(), counter.window.period)
    });
    limits.dedup_by_key(|(counter, _)| counter.id());
    if arguments.json {
        let entry = |(counter, ends): &(Counter, RedisTime)| {
            let Counter { rule, window, quota, .. } = counter;
            json!({"rule": rule.name, "client": counter.client(), "limit": quota.limit, "capacity": quota.capacity, "per": output::period(window), "until": output::instant(ends.0)})
        };
        return Ok(output::json(&limits.iter().map(entry).collect()));
    }
    let rows = limits.iter().map(|(it, ends)| {
        vec![it.rule.name.clone(), output::allowance(it), output::instant(ends.0), it.client()]
    });
    let heading = ["RULE", "LIMIT", "UNTIL", "CLIENT"].map(str::to_owned).to_vec();
    Ok(if limits.is_empty() {
        "No client has a limit of its own.\n".to_owned()
    } else {
        output::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
    })
}
