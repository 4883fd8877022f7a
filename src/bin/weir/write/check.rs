//! `weir check`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::input::load::{self, Diagnostic, Merged, Part};
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Policies in YAML or JSON, Istio manifests, or folders of them; - reads standard input. Those
    /// with one domain are checked as one policy
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Print the errors and warnings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Report {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    summary: String,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let mut report = Report::default();
    let parts = load::parts(&arguments.policies).inspect_err(|error| {
        if arguments.json {
            report
                .errors
                .push(Diagnostic { message: format!("{error:#}"), ..Diagnostic::default() });
            print!("{}", report.to_json(false));
        }
    })?;
    by_domain(parts).iter().for_each(|parts| report.check(parts));

    let is_valid = report.errors.is_empty() && (report.warnings.is_empty() || !arguments.strict);
    if arguments.json {
        print!("{}", report.to_json(is_valid));
    } else {
        report.warnings.iter().for_each(output::warn);
    }
    ensure!(report.errors.is_empty(), load::listed(&report.errors));
    ensure!(is_valid, "--strict allows no warning");
    Ok(if arguments.json { String::new() } else { report.summary })
}

fn by_domain(parts: Vec<Part>) -> Vec<Vec<Part>> {
    let mut groups: Vec<Vec<Part>> = Vec::new();
    for part in parts {
        let domain = part.domain();
        match groups.iter_mut().find(|group| !domain.is_empty() && group[0].domain() == domain) {
            Some(group) => group.push(part),
            None => groups.push(vec![part]),
        }
    }
    groups
}

impl Report {
    fn check(&mut self, parts: &[Part]) {
        match Merged::of(parts).map(Merged::validate) {
            Ok(Ok((load::Loaded { policy, .. }, warnings))) => {
                self.summary += &format!(
                    "ok: domain {}, {}\n",
                    policy.domain,
                    output::counted(policy.rules.len(), "rule")
                );
                self.warnings.extend(warnings);
            }
            Ok(Err(faults)) => self.errors.extend(faults),
            // They may be for different workloads, and never meant to be one.
            Err(clashes) => {
                self.warnings.extend(clashes);
                parts.chunks(1).for_each(|part| self.check(part));
            }
        }
    }

    fn to_json(&self, is_valid: bool) -> String {
        output::json(&json!({"valid": is_valid, "errors": self.errors, "warnings": self.warnings}))
    }
}
