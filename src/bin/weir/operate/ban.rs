//! `weir ban`.

use anyhow::{Result, ensure};
use weir::redis::{keys, values};
use weir::time::Span;

use super::client::{ClientFlags, any_request};
use super::connection::Write;
use super::{Deployment, parse_term};
use crate::input::load;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// A rule with `adjustable` or `banFor`
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// How long, from now; this replaces a ban that is running
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_term)]
    term: Span,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let rule = load::rule(&policy, &arguments.rule)?;
    ensure!(
        rule.has_bans(),
        "proxies look for no ban under `{}`; give the rule `adjustable: true`, and deploy it",
        rule.name
    );
    let counters = arguments.client.counters(&policy, rule, any_request())?;
    let mut connection = arguments.deployment.connect(&policy)?;
    let (life, ends) = (arguments.term, connection.time()? + arguments.term);
    let stamp = values::pack(&[ends.0]);
    let bans = counters.iter().filter_map(keys::ban_name).map(|key| Write {
        key,
        value: Some(stamp.clone()),
        life,
    });
    let (counter, label) = (&counters[0], &counters[0].key.plain);
    let label = keys::label_name(counter).filter(|_| !label.is_empty()).map(|key| Write {
        key,
        value: Some([stamp.as_slice(), label].concat()),
        life,
    });
    connection.write(&bans.chain(label).collect::<Vec<_>>())?;
    if rule.shadow {
        output::warn(format!("`{}` is a shadow rule, so it refuses nobody", rule.name));
    }
    Ok(format!(
        "Banned {} under {} until {}. Proxies follow within a second, and `weir reset` lifts it.\n",
        counter.client(),
        rule.name,
        output::instant(ends.0)
    ))
}
