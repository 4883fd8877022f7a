//! `weir settle`.

mod lines;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_core::limit::{Op, Units};
use weir_core::policy::{Policy, Rule};
use weir_core::redis::{Item, ItemKind, TotalOp};
use weir_core::request::Counter;
use weir_core::stored::debts::{Debt, MAX_AGE};

use self::lines::{Line, Reader};
use super::redis::Redis;
use super::{Deployment, look};
use crate::input::log_file::LogFile;
use crate::output;

const DEBTS_PER_STEP: usize = 4_096;
const FAULTS_NAMED: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// A proxy's log, plain or in gzip; - reads standard input. Give it once for each
    #[arg(long = "log", value_name = "FILE", required = true)]
    logs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    deployment: Deployment,
}

/// A line of a log: the log's number, and its own.
type Place = (usize, u64);

#[derive(Default)]
struct Settlement<'a> {
    /// The last that was logged of each total, by its account, its client and its ID.
    debts: BTreeMap<(u64, u128, i64), (Debt, Place)>,
    faults: BTreeMap<Place, String>,
    /// How many totals have moved each rule's books, and by how much in all.
    charged: BTreeMap<&'a str, (&'a Rule, usize, i64)>,
    paid_already: usize,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let (policy, mut settlement) = (arguments.deployment.policy()?, Settlement::default());
    for (number, path) in arguments.logs.iter().enumerate() {
        settlement.read(number, path, &policy);
    }
    let mut redis = arguments.deployment.connect(&policy)?;
    let debts: Vec<(Debt, Place)> = std::mem::take(&mut settlement.debts).into_values().collect();
    for step in debts.chunks(DEBTS_PER_STEP) {
        settlement.charge(step, &policy, &mut redis)?;
    }
    output::print(&if arguments.json { settlement.to_json() } else { settlement.to_text() })?;
    let faults =
        settlement.faults.iter().take(FAULTS_NAMED).map(|(&(log, line), fault)| match line {
            0 => format!("{fault}\n"),
            _ => format!("{}:{line}: {fault}\n", arguments.logs[log].display()),
        });
    ensure!(
        settlement.faults.is_empty(),
        "{}{} not settled. The rest were, and it is safe to run this again",
        faults.collect::<String>(),
        output::counted_as(settlement.faults.len(), "line was", "lines were")
    );
    Ok(String::new())
}

impl<'a> Settlement<'a> {
    /// What has been read of a damaged log still counts.
    fn read(&mut self, log: usize, path: &Path, policy: &Policy) {
        let mut read = || {
            let (mut file, mut reader, mut number) =
                (LogFile::open(path)?, Reader::new(&policy.domain), 0);
            while let Some(line) = file.next_line()? {
                number += 1;
                let is_utf16 = number == 1 && matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
                ensure!(!is_utf16, "{}: is in UTF-16; save it as UTF-8", path.display());
                match reader.read(&String::from_utf8_lossy(line)) {
                    Line::Debts(debts) => {
                        debts.into_iter().for_each(|debt| self.note(debt, (log, number)))
                    }
                    Line::Unreadable(why) => _ = self.faults.insert((log, number), why.to_owned()),
                    Line::Other => {}
                }
            }
            Ok(())
        };
        if let Err(error) = read() {
            self.faults.insert((log, 0), format!("{error:#}"));
        }
    }

    fn note(&mut self, debt: Debt, place: Place) {
        let id = (debt.account, debt.client, debt.total.id);
        if self.debts.get(&id).is_none_or(|(known, _)| known.total.sequence < debt.total.sequence) {
            self.debts.insert(id, (debt, place));
        }
    }

    fn charge(
        &mut self,
        debts: &[(Debt, Place)],
        policy: &'a Policy,
        redis: &mut Redis,
    ) -> Result<()> {
        let (now, mut due) = (redis.any_time()?, Vec::new());
        for (debt, place) in debts {
            let fault = match Counter::of_debt(policy, debt) {
                None => {
                    "has a debt under a rule that this policy lacks, or has with another key or period; give the policy that the proxy ran"
                }
                Some(_) if now - debt.confirmed_at > MAX_AGE => {
                    "is over 7 days old, so Redis cannot tell whether it was paid"
                }
                Some(counter) => {
                    due.push((counter, &debt.total, *place));
                    continue;
                }
            };
            self.faults.insert(*place, fault.to_owned());
        }
        let items = due.iter().map(|&(ref counter, total, _)| Item {
            total: Some((total, TotalOp::Restate)),
            ..Item::new(counter, Op::RESTATE, ItemKind::Other)
        });
        let states = look::run(redis, &items.collect::<Vec<_>>());
        for ((counter, _, place), state) in due.iter().zip(states) {
            match state
                .map(|state| state.map(|it| it.total.map_or(Units::ZERO, |total| total.moved)))
            {
                Ok(Some(Units::ZERO)) => self.paid_already += 1,
                Ok(Some(units)) => {
                    let rule = &*policy.rules[counter.rule.id.0];
                    let (_, totals, sum) = self.charged.entry(&rule.name).or_insert((rule, 0, 0));
                    (*totals, *sum) = (*totals + 1, *sum + units.0);
                }
                Ok(None) => {
                    _ = self.faults.insert(
                        *place,
                        format!(
                            "the books of {} hold something that Weir did not write",
                            counter.client()
                        ),
                    )
                }
                Err(error) => _ = self.faults.insert(*place, format!("{error:#}")),
            }
        }
        Ok(())
    }

    fn to_text(&self) -> String {
        let line = |(rule, totals, units): &(&Rule, usize, i64)| {
            let (name, amount) = (output::printable(&rule.name), rule.unit.text(units.abs()));
            let verb = if *units < 0 { "Refunded" } else { "Charged" };
            format!("{verb} {amount} under {name}, for {}.\n", output::counted(totals, "debt"))
        };
        let paid = match (self.paid_already, self.charged.is_empty() && self.faults.is_empty()) {
            (0, true) => "These logs have no debts.\n".to_owned(),
            (0, false) => String::new(),
            (count, _) => {
                format!("{} paid already.\n", output::counted_as(count, "debt was", "debts were"))
            }
        };
        self.charged.values().map(line).chain([paid]).collect()
    }

    fn to_json(&self) -> String {
        let charged = self.charged.values().map(|(rule, totals, units)| {
            json!({"rule": rule.name, "debts": totals, "charged": rule.unit.number(*units)})
        });
        output::json(
            &json!({"rules": charged.collect::<Vec<_>>(), "paidAlready": self.paid_already, "unsettledLines": self.faults.len()}),
        )
    }
}
