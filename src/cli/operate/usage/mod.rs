//! `weir usage`.

mod items;
mod period;
mod query;
mod report;
mod windows;

pub use period::Period;
pub use query::{Query, Terms, parse_percentage};
pub use report::{Row, WindowRow};

use std::collections::BTreeSet;

use anyhow::Result;

use self::report::{Format, Report};
use super::{ClientFlags, Cursor, Deployment};

#[derive(clap::Args)]
pub struct Arguments {
    /// A rule with a `timeZone`
    #[arg(long, value_name = "NAME")]
    rule: String,
    #[command(flatten)]
    terms: Terms,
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

pub fn run(arguments: &Arguments) -> Result<String> {
    let session = &mut arguments.deployment.session(false)?;
    let query = Query::new(session, &arguments.rule, &arguments.terms, &arguments.client)?;
    let format = match (arguments.json, arguments.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Table,
    };
    let (mut report, redis) =
        (Report::new(format, query.columns(), query.rule.show_key), session.redis()?);
    let (mut cursor, mut seen) = (Some(Cursor::default()), BTreeSet::new());
    while let Some(from) = cursor {
        let found;
        (found, cursor) = query.find(redis, from)?;
        let counters =
            found.into_iter().map(|(counter, _)| counter).filter(|it| seen.insert(it.key.digest));
        report.print(query.rows(redis, counters.collect())?)?;
    }
    report.finish()?;
    Ok(String::new())
}
