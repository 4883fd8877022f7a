//! `weir top`.

mod allowances;
mod rows;

use anyhow::Result;
use serde_json::{Value, json};
use weir::redis::keys;

use self::allowances::Allowances;
use self::rows::Row;
use super::Deployment;
use super::scan;
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this rule's clients
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// How many to show
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = arguments.deployment.policy()?;
    let (rules, count) =
        (scan::rules(&policy, arguments.rule.as_deref())?, arguments.count as usize);
    let (allowances, mut connection) =
        (Allowances::of(&rules), arguments.deployment.connect(&policy)?);
    let (mut top, mut seen) = (Vec::new(), 0);
    scan::each_batch(&mut connection, &policy, &rules, None, |node, now, found| {
        let rows = rows::read(node, now, found, &allowances)?;
        seen += rows.len();
        top.extend(rows);
        if top.len() > 2 * count {
            keep_highest(&mut top, count);
        }
        Ok(())
    })?;
    keep_highest(&mut top, count);
    for row in &mut top {
        if let Some(name) = keys::label_name(&row.counter) {
            let stored: Option<Vec<u8>> =
                connection.query(redis::cmd("GET").arg(name)).unwrap_or_default();
            row.counter.key.plain =
                stored.unwrap_or_default().into_iter().skip(size_of::<f64>()).collect();
        }
    }
    Ok(match arguments.json {
        true => output::json(
            &json!({"keys": seen, "clients": top.iter().map(to_json).collect::<Value>()}),
        ),
        false => to_text(&top, seen),
    })
}

/// A client of a rule with several periods appears once, with the one that it has used most of.
fn keep_highest(rows: &mut Vec<Row>, count: usize) {
    let client = |row: &Row| {
        (
            row.counter.rule.id.0,
            if row.counter.rule.key.is_empty() { 0 } else { row.counter.key.digest },
        )
    };
    rows.sort_by(|a, b| b.rank().total_cmp(&a.rank()).then(client(a).cmp(&client(b))));
    let mut kept = std::collections::HashSet::new();
    rows.retain(|row| kept.len() < count && kept.insert(client(row)));
}

fn to_json(row: &Row) -> Value {
    let (counter, is_counter) = (&row.counter, row.ban.is_none());
    json!({
        "rule": counter.rule.name,
        "client": counter.client(),
        "shadow": counter.rule.shadow,
        "per": is_counter.then(|| output::period(&counter.window)),
        "used": is_counter.then_some(row.used),
        "capacity": is_counter.then_some(counter.quota.capacity),
        "capacityIsGuessed": row.is_guessed,
        "share": is_counter.then(|| row.rank()),
        "refused": row.is_refused(),
        "banned": !is_counter,
        "bannedSeconds": row.ban.map(|left| output::seconds(left.0)),
    })
}

fn to_text(rows: &[Row], seen: usize) -> String {
    if rows.is_empty() {
        return "No client has used anything.\n".to_owned();
    }
    let line = |row: &Row| {
        let (counter, guess) = (&row.counter, if row.is_guessed { "?" } else { "" });
        let per = if counter.rule.algorithm().leases() {
            "in flight".to_owned()
        } else {
            format!("per {}", output::period(&counter.window))
        };
        let [share, used, state] = match row.ban {
            Some(left) => [
                String::new(),
                String::new(),
                format!(
                    "banned for {}",
                    output::span(weir::time::whole_seconds(left.0) * weir::time::SECOND)
                ),
            ],
            None => [
                format!("{:.0}%{guess}", (row.rank() * 100.0).floor()),
                format!("{} of {}{guess} {per}", row.used, counter.quota.capacity),
                if row.is_refused() { format!("refused{guess}") } else { String::new() },
            ],
        };
        let in_shadow = if counter.rule.shadow { " (shadow)" } else { "" };
        vec![format!("{}{in_shadow}", counter.rule.name), share, used, state, counter.client()]
    };
    let heading = ["RULE", "SHARE", "USED", "STATE", "CLIENT"].map(str::to_owned).to_vec();
    let mut text =
        output::table(&[heading].into_iter().chain(rows.iter().map(line)).collect::<Vec<_>>());
    text += &format!("\nRead {}.\n", output::counted(seen, "key"));
    if rows.iter().any(|row| row.is_guessed) {
        text += "? Redis does not know which of the rule's limits a client has. This is the lowest that fits.\n";
    }
    text
}
