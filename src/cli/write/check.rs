//! `weir check`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::changes::Changes;
use crate::input::load::{self, Diagnostic, Merged, Part};
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Policies in YAML or JSON, Istio manifests, or folders of them; - reads standard input. Those
    /// with one domain are checked as one policy
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// Also say what it changes, and whose counters start afresh, in place of this policy
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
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
    valid: Vec<load::Loaded>,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let mut report = Report::default();
    let parts = load::parts(&arguments.policies).inspect_err(|error| {
        if arguments.json {
            report
                .errors
                .push(Diagnostic { message: format!("{error:#}"), ..Diagnostic::default() });
            _ = output::print(&output::json(&report.to_json(false)));
        }
    })?;
    by_domain(parts).iter().for_each(|parts| report.check(parts));

    let is_valid = report.errors.is_empty() && (report.warnings.is_empty() || !arguments.strict);
    let old = arguments.against.as_deref().map(load::quietly).transpose()?;
    let changes = match (&old, report.valid.as_slice()) {
        (Some(old), [new]) => Some(Changes::between(old, new)),
        (Some(_), [_, _, ..]) => bail!("--against compares one policy with one"),
        _ => None,
    };
    if arguments.json {
        let mut json = report.to_json(is_valid);
        changes.iter().for_each(|changes| json["changes"] = json!(changes));
        output::print(&output::json(&json))?;
    } else {
        report.warnings.iter().for_each(output::warn);
    }
    ensure!(report.errors.is_empty(), load::listed(&report.errors));
    ensure!(is_valid, "--strict allows no warning");
    Ok(if arguments.json {
        String::new()
    } else {
        format!("{}{}", report.summary, changes.map(|it| it.to_string()).unwrap_or_default())
    })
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
            Ok(Ok((loaded, warnings))) => {
                let policy = &loaded.policy;
                self.summary += &format!(
                    "ok: domain {}, {}\n",
                    policy.domain,
                    output::counted(policy.rules.len(), "rule")
                );
                self.warnings.extend(warnings);
                self.valid.push(loaded);
            }
            Ok(Err(faults)) => self.errors.extend(faults),
            // They may be for different workloads, and never meant to be one.
            Err(clashes) => {
                self.warnings.extend(clashes);
                parts.chunks(1).for_each(|part| self.check(part));
            }
        }
    }

    fn to_json(&self, is_valid: bool) -> Value {
        json!({"valid": is_valid, "errors": self.errors, "warnings": self.warnings})
    }
}
