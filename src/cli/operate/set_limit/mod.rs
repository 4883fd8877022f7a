//! `weir set-limit`.

mod file;
mod list;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use weir_core::limit::{Algorithm, Op, Quota};
use weir_core::policy::{Capability, Policy, parse_duration, shown};
use weir_core::redis::{CounterState, Item, ItemKind, keys};
use weir_core::request::Counter;
use weir_core::stored::values::ClientLimit;
use weir_core::time::{RedisTime, Span, YEAR};

use super::changes::{self, Change};
use super::client::{ClientFlags, any_request};
use super::fleet::Fleet;
use super::redis::Redis;
use super::{Deployment, Force, look, parse_amount, parse_term};
use crate::input::load;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    terms: Terms,
    /// Show the clients that have a limit of their own
    #[arg(long, conflicts_with_all = ["from", "clear", "limit", "unlimited", "values", "client"])]
    list: bool,
    /// A YAML or JSON list of maps with `values` or `client`, and any of rule, limit, burst, per,
    /// unlimited, for and clear. The flags fill in what an entry leaves out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["values", "client"])]
    from: Option<PathBuf>,
    /// With --list, print JSON
    #[arg(long, requires = "list")]
    json: bool,
    #[command(flatten)]
    force: Force,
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
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    limit: Option<String>,
    /// The most that it can spend at once, for a bucket [default: the limit]
    #[arg(long, value_name = "N")]
    burst: Option<String>,
    /// Let the client spend any amount, in all of the rule's periods unless --per names one
    #[arg(long, conflicts_with_all = ["limit", "burst", "clear"])]
    unlimited: bool,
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

struct Setting {
    /// With its new quota.
    counter: Counter,
    /// How long that holds. `None` ends it.
    term: Option<Span>,
    /// In a file.
    place: String,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let settings = match &arguments.from {
        _ if arguments.list => return list::run(arguments, &policy),
        Some(path) => file::read(path, &arguments.terms, &policy)?,
        None => settings(&arguments.terms, &arguments.client, &policy)?,
    };
    let mut redis = arguments.deployment.connect(&policy)?;
    check_that_it_holds(&mut redis, &policy, &settings, arguments.force.force)?;
    let now = redis.any_time()?;
    let outcomes = changes::make(&mut redis, settings.iter().map(|it| it.change(now)).collect());

    let (mut made, mut failures) = (Vec::new(), Vec::new());
    for (setting, outcome) in settings.iter().zip(outcomes) {
        match outcome {
            Ok(_) => made.push(setting),
            Err(fault) => failures.push(format!("{}{}: {fault}", setting.place, setting.subject())),
        }
    }
    let lines = made.iter().map(|setting| setting.to_text(now));
    let end = made.first().map(|_| "Proxies follow within a second.\n".to_owned());
    output::print(&lines.chain(end).collect::<String>())?;
    let counters: Vec<Counter> = made.iter().map(|it| it.counter.clone()).collect();
    let states = look::look_at_each(&mut redis, &counters).unwrap_or_default();
    failures
        .extend(note_in_books(&mut redis, &counters, &states).err().map(|it| format!("{it:#}")));
    for (setting, state) in made.iter().zip(states) {
        if let Some(left) = state.and_then(|it| it.ban) {
            let (subject, left) = (setting.subject(), output::rough_span(left));
            output::warn(format!(
                "{subject} is banned, and so refused, for {left}; `weir reset` lifts that"
            ));
        }
    }
    ensure!(
        failures.is_empty(),
        "{}\n{} of {} changes are known to be made, and it is safe to run this again",
        failures.join("\n"),
        made.len(),
        settings.len()
    );
    Ok(String::new())
}

/// Or `weir usage` would show the old limit until the client's next request.
fn note_in_books(
    redis: &mut Redis,
    counters: &[Counter],
    states: &[Option<CounterState>],
) -> Result<()> {
    let accounts = counters.iter().zip(states).filter(|(counter, _)| counter.is_account());
    let accounts = accounts.filter_map(|(counter, state)| {
        let quota = counter.rule.quota(
            &counter.window,
            state.as_ref()?.quota.limit,
            None,
            output::wall_clock(),
        );
        Some(Counter { quota, ..counter.clone() })
    });
    let accounts: Vec<Counter> = accounts.collect();
    let items: Vec<Item> =
        accounts.iter().map(|it| Item::new(it, Op::RESTATE, ItemKind::Other)).collect();
    look::run(redis, &items).into_iter().try_for_each(|state| state.map(drop))
}

fn check_that_it_holds(
    redis: &mut Redis,
    policy: &Policy,
    settings: &[Setting],
    is_forced: bool,
) -> Result<()> {
    let mut new: Vec<&Counter> =
        settings.iter().filter(|it| it.term.is_some()).map(|it| &it.counter).collect();
    new.sort_by_key(|counter| counter.identity().hash);
    new.dedup_by_key(|counter| counter.identity().hash);
    if let Ok(fleet) = Fleet::read(redis, &policy.domain) {
        for Counter { rule, window, .. } in &new {
            let lacking =
                format!("has no `adjustable` rule `{}` with this key and period", rule.name);
            fleet.require(&[Capability::Adjust(rule, window)], &lacking, is_forced)?;
        }
    }
    let durability = new.first().map(|_| redis.durability()).unwrap_or_default();
    durability.check_eviction("the limit", durability.has_been_evicting() && !is_forced)
}

impl Setting {
    fn change(&self, now: RedisTime) -> Change {
        let (counter, Quota { limit, capacity, .. }) = (&self.counter, self.counter.quota);
        let (key, copy) = (keys::limit_name(counter), keys::limit_copy_name(counter));
        let Some(term) = self.term else { return Change::deleting(copy.into_iter().chain([key])) };
        let label = keys::label_name(counter).map(|_| counter.key.plain.clone());
        let value =
            [ClientLimit { limit, capacity, ends: now + term }.pack(), label.unwrap_or_default()];
        let mut change = Change::default();
        change.set_lasting(key, copy, value.concat(), term);
        change
    }

    fn subject(&self) -> String {
        format!("{} under {}", self.counter.client(), self.counter.rule.name)
    }

    fn to_text(&self, now: RedisTime) -> String {
        let (subject, per) = (self.subject(), self.counter.window.per());
        match self.term.map(|term| output::instant((now + term).0)) {
            Some(until) => {
                format!("{subject}: {}, until {until}\n", output::allowance(&self.counter))
            }
            None => format!("{subject}: the policy's limit per {per}\n"),
        }
    }
}

fn settings(terms: &Terms, client: &ClientFlags, policy: &Policy) -> Result<Vec<Setting>> {
    let rule = load::rule(policy, terms.rule.as_deref().context("needs a `rule`")?)?;
    ensure!(
        rule.adjustable,
        "proxies look for no such limit under `{}`; give the rule `adjustable: true`, and deploy it",
        rule.name
    );
    let mut counters = client.counters(policy, rule, any_request())?;
    let periods = rule.windows.iter().map(|window| window.per()).collect::<Vec<_>>().join(", ");
    if let Some(per) = &terms.per {
        counters.retain(|it| {
            it.window.per() == per.trim() || parse_duration(per.trim()) == Some(it.window.period)
        });
        ensure!(
            !counters.is_empty(),
            "`{}` has no limit per {}; its periods are {periods}",
            rule.name,
            shown(per)
        );
    }
    let setting = |counter, term| Setting { counter, term, place: String::new() };
    if terms.clear {
        return Ok(counters.into_iter().map(|counter| setting(counter, None)).collect());
    }
    let term = || {
        let text =
            terms.term.as_deref().context("needs `for`, such as 1w, since every key expires")?;
        parse_term(text).map(Some).context("`for`")
    };
    if terms.unlimited {
        let (limit, capacity) = (Quota::UNLIMITED, Quota::UNLIMITED);
        let free = |it: Counter| {
            Ok(setting(Counter { quota: Quota { limit, capacity, ..it.quota }, ..it }, term()?))
        };
        return counters.into_iter().map(free).collect();
    }
    let [counter] = <[Counter; 1]>::try_from(counters).map_err(|_| {
        anyhow!("`{}` has several periods, so give `per` as one of {periods}", rule.name)
    })?;
    let limit =
        parse_amount(rule, terms.limit.as_deref().context("needs a `limit`, or `clear`")?, 0)
            .context("`limit`")?;
    let burst = terms
        .burst
        .as_deref()
        .map(|burst| parse_amount(rule, burst, 1).context("`burst`"))
        .transpose()?;
    let is_bucket =
        matches!(rule.algorithm(), Algorithm::TokenBucket | Algorithm::SpringCloudGateway);
    ensure!(burst.is_none() || is_bucket, "`burst` is ignored by {}", rule.algorithm().name());
    let quota = rule.quota(&counter.window, limit, burst, output::wall_clock());
    ensure!(
        i128::from(burst.unwrap_or(0)) * i128::from(quota.period)
            <= i128::from(limit.max(1)) * i128::from(10 * YEAR),
        "`burst` would take more than 10 years to refill"
    );
    Ok(vec![setting(Counter { quota, ..counter }, term()?)])
}
