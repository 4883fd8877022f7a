//! `weir check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use weir::policy::Finding;

use crate::{load, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// A policy in YAML or JSON, or Istio manifests; - reads standard input
    policy: PathBuf,
    /// Print the errors and warnings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let path = &arguments.policy;
    let documents = load::documents(path).inspect_err(|error| {
        if arguments.json {
            print!(
                "{}",
                as_json(&[Finding { path: String::new(), message: format!("{error:#}") }], &[])
            );
        }
    })?;
    let (mut faults, mut warnings, mut summary) = (Vec::new(), Vec::new(), String::new());
    for found in documents {
        match found.validate() {
            Ok(load::Loaded { policy, .. }) => {
                let (domain, count) = (&policy.domain, policy.rules.len());
                let rules = if count == 1 { "rule" } else { "rules" };
                summary += &format!("ok: domain {domain}, {count} {rules}\n");
                warnings.extend(policy.warnings);
            }
            Err(found) => faults.extend(found),
        }
    }

    if arguments.json {
        summary = as_json(&faults, &warnings);
    } else {
        warnings.iter().for_each(|warning| output::warn(format!("{}: {warning}", path.display())));
    }
    if faults.is_empty() {
        return Ok(summary);
    }
    if arguments.json {
        print!("{summary}");
    }
    Err(load::listed(path, &faults))
}

fn as_json(errors: &[Finding], warnings: &[Finding]) -> String {
    output::json(&json!({"valid": errors.is_empty(), "errors": errors, "warnings": warnings}))
}
