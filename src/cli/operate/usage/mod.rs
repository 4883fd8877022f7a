//! `weir usage`.

mod period;
mod report;

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;
use weir_core::limit::Balance;
use weir_core::policy::Rule;
use weir_core::redis::keys::{self, Name};
use weir_core::request::Counter;
use weir_core::stored::books::Window;
use weir_core::stored::names::suffix;
use weir_core::time::Micros;

use self::period::Period;
use self::report::{Format, Report};
use super::client::ClientFlags;
use super::redis::Redis;
use super::{Deployment, billing_window, look};
use crate::input::load;

/// The last character of a counter's name, and of a book's.
const ENDINGS: &str = "[}k]";

#[derive(clap::Args)]
pub struct Arguments {
    /// A rule with a `timeZone`
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// `current`, `last`, or the one that has a date such as 2026-03-15, in the rule's time zone
    #[arg(long, value_name = "PERIOD", default_value = "current")]
    period: String,
    /// Only the clients that have used at least this much of their limit, such as 80%
    #[arg(long, value_name = "PERCENTAGE", value_parser = parse_percentage)]
    over: Option<i64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    client: ClientFlags,
}

/// In millionths.
fn parse_percentage(text: &str) -> Result<i64> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let share = number.filter(|number| (0.0..=1e6).contains(number));
    Ok((share.context("must be a percentage, such as 80%")? * 1e4).round() as i64)
}

struct Reader {
    period: Period,
    over: Option<i64>,
    now: Micros,
    report: Report,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let rule: &Rc<Rule> = load::rule(&policy, &arguments.rule)?;
    let window = billing_window(rule)?;
    let period = Period::parse(&arguments.period, window)?;
    let client = &arguments.client;
    let named = client.is_given().then(|| client.counter(&policy, rule, window)).transpose()?;

    let mut redis = arguments.deployment.connect(&policy)?;
    let now = redis.any_time()?.0;
    period.check_kept(rule, window, now)?;
    let format = match (arguments.json, arguments.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Table,
    };
    let mut reader = Reader { period, over: arguments.over, now, report: Report::new(format) };
    match named {
        Some(counter) => reader.read(&mut redis, vec![counter])?,
        None => {
            let is_wanted = |name: &Name| {
                name.window == window
                    && (name.suffix.is_empty() || name.suffix == suffix::BOOK.as_bytes())
            };
            let mut seen = FxHashSet::default();
            redis.scan((&policy, &[rule]), ENDINGS, is_wanted, |redis, mut counters| {
                counters.retain(|counter| seen.insert(counter.key.digest as u64));
                reader.read(redis, counters)
            })?
        }
    }
    reader.report.finish()?;
    Ok(String::new())
}

impl Reader {
    fn read(&mut self, redis: &mut Redis, counters: Vec<Counter>) -> Result<()> {
        let mut get = |is_needed: bool, name: fn(&Counter) -> Vec<u8>| match is_needed {
            true => redis.get_all(counters.iter().map(name)),
            false => Ok(vec![Vec::new(); counters.len()]),
        };
        let has_books = counters.first().is_some_and(Counter::is_account);
        let books = get(has_books, keys::book_name)?;
        let histories = get(has_books && self.period != Period::Current, keys::history_name)?;
        let states = get(self.period != Period::Last, keys::counter_name)?;

        let mut unbooked = Vec::new();
        for (((mut counter, book), history), state) in
            counters.into_iter().zip(books).zip(histories).zip(states)
        {
            let (latest, history) = (Window::from_book(&book), Window::from_history(&history));
            let Some(mut windows) = history.filter(|_| latest.is_some() || book.is_empty()) else {
                bail!("the books of {} hold something that Weir did not write", counter.client());
            };
            if let Some((latest, label)) = latest {
                let is_open = self.now < latest.ends;
                windows.push(if is_open { latest.with_counter(&state, self.now) } else { latest });
                counter.key.plain =
                    if label.is_empty() { counter.key.plain } else { label.to_vec() };
            }
            self.period.select(&windows, self.now).try_for_each(|it| self.add(&counter, it))?;
            if !state.is_empty() && windows.last().is_none_or(|latest| latest.ends <= self.now) {
                unbooked.push(counter);
            }
        }
        self.read_counters(redis, unbooked)?;
        self.report.flush()
    }

    /// For an open window that was counted before its rule kept books, or under one that keeps none.
    fn read_counters(&mut self, redis: &mut Redis, mut counters: Vec<Counter>) -> Result<()> {
        look::label(redis, counters.iter_mut())?;
        for (counter, state) in counters.iter().zip(look::look_at_each(redis, &counters)?) {
            ensure!(
                state.is_some(),
                "the counter of {} holds something that Weir did not write",
                counter.client()
            );
            let window = state.map(|state| {
                let Balance { start, ends, allowance, .. } = state.tally.as_balance();
                Window { start, ends, limit: state.quota.limit, allowance, ..Window::default() }
            });
            self.period
                .select(window.as_slice(), self.now)
                .try_for_each(|it| self.add(counter, it))?;
        }
        Ok(())
    }

    fn add(&mut self, counter: &Counter, window: &Window) -> Result<()> {
        let is_over = |share| {
            i128::from(window.used()) * 1_000_000 >= i128::from(window.limit) * i128::from(share)
        };
        match window.used() > 0 && self.over.is_none_or(is_over) {
            true => self.report.add(counter, window),
            false => Ok(()),
        }
    }
}
