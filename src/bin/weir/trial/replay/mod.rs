//! `weir replay`.

mod demand;
mod formats;
mod logs;
mod report;
mod requests;
mod tallies;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use weir::policy::Policy;
use weir::time::Wall;

use self::logs::{Logs, Sorter};
use self::report::Report;
use self::requests::{Judge, Logged};
use self::tallies::RuleTally;
use super::proxy::{self, Proxy};
use crate::input::load;
use crate::output;

const LINES_PER_PROGRESS: u64 = 50_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, or a folder of its files
    policy: PathBuf,
    /// Access logs, plain or in gzip, in any order; - reads standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Replay {
    proxy: Proxy,
    tallies: Vec<RuleTally>,
    refusals: u64,
    late: u64,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let policy = proxy::in_memory(showing_clients(load::policy(&arguments.policy)?.policy));
    let (mut logs, mut judge, mut sorter) =
        (Logs::open(&arguments.logs)?, Judge::new(&policy), Sorter::new());
    let mut replay = Replay {
        proxy: Proxy::new(&policy, Wall(0)),
        tallies: tallies::for_rules(&policy),
        refusals: 0,
        late: 0,
    };
    let (shows_progress, mut span) = (std::io::stderr().is_terminal(), None);
    while logs.next_line(|text| {
        let (time, request) = judge.read(text, &mut replay.tallies)?;
        span =
            Some(span.map_or((time, time), |(first, last): (Wall, Wall)| {
                (first.min(time), last.max(time))
            }));
        request.into_iter().for_each(|request| sorter.push(time, request));
        Some(time)
    })? {
        while let Some((time, request)) = sorter.pop(logs.complete_until()) {
            replay.play(time, request);
        }
        if shows_progress && logs.lines % LINES_PER_PROGRESS == 1 {
            eprint!(
                "\r{} lines, up to {}",
                logs.lines - 1,
                output::instant(span.map_or(0, |(_, last)| last.0))
            );
        }
    }
    if shows_progress {
        eprint!("\r\x1b[K");
    }
    if replay.proxy.evictions > 0 {
        output::warn(format!(
            "too many clients were active at once, so {} of their counters began afresh",
            replay.proxy.evictions
        ));
    }
    let report = Report {
        lines: logs.lines,
        unreadable_lines: logs.unreadable,
        late_lines: replay.late,
        from: span.map(|(first, _)| output::instant(first.0)),
        to: span.map(|(_, last)| output::instant(last.0)),
        refusals: replay.refusals,
        lacks: judge.lacking(),
        rules: policy
            .rules
            .iter()
            .zip(&replay.tallies)
            .map(|(rule, tally)| report::rule(rule, tally))
            .collect(),
    };
    Ok(if arguments.json {
        output::json(&serde_json::to_value(report)?)
    } else {
        report.to_string()
    })
}

/// Whoever has the log can read the values in it, so only credentials are shown as digests.
fn showing_clients(mut policy: Policy) -> Policy {
    for rule in policy.rules.iter_mut().filter_map(Rc::get_mut) {
        rule.show_key |=
            !rule.key.iter().flat_map(|part| &part.first_of).any(|it| it.looks_secret());
    }
    policy
}

impl Replay {
    fn play(&mut self, time: Wall, Logged { claims, rejections, response }: Logged) {
        self.late += u64::from(time < self.proxy.now());
        self.proxy.wait_until(time);
        let clients = tallies::count(&mut self.tallies, &claims, &response, self.proxy.now());
        rejections.iter().for_each(|it| self.tallies[it.rule.id.0].requests += 1);
        let decision = self.proxy.judged_request(claims, &rejections, &response);
        self.refusals += u64::from(decision.refusal.is_some());
        for rule in decision.refused_by.iter().chain(&decision.would_refuse) {
            self.tallies[rule.0]
                .refuse(clients.iter().find(|(other, _)| other == rule).map(|(_, digest)| *digest));
        }
    }
}
