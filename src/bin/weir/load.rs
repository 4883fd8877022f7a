//! Reads a policy file: YAML or JSON, by itself or inside Istio manifests.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use weir::policy::{Document, Finding, MAX_POLICY_BYTES, Policy};

use crate::output;

/// Manifests indent a policy, and may hold several.
const MAX_FILE_BYTES: usize = 4 * MAX_POLICY_BYTES;

pub struct Loaded {
    pub policy: Policy,
    /// As it was written, to hand on to the proxy.
    pub document: Value,
}

/// A policy's document, and where in its manifest it stands.
pub struct Found {
    place: &'static str,
    document: Value,
}

impl Found {
    /// Goes through the same text and code as in the proxy.
    pub fn validate(self) -> Result<Loaded, Vec<Finding>> {
        let locate = |findings: Vec<Finding>| {
            let join = |path: String| [self.place, &path].join(".").trim_matches('.').to_owned();
            findings
                .into_iter()
                .map(|finding| Finding { path: join(finding.path), ..finding })
                .collect()
        };
        let mut policy = Policy::from_json(self.document.to_string().as_bytes()).map_err(locate)?;
        policy.warnings = locate(policy.warnings);
        Ok(Loaded { policy, document: self.document })
    }
}

/// The file's one policy, with its warnings printed.
pub fn policy(path: &Path) -> Result<Loaded> {
    let [found] = <[Found; 1]>::try_from(documents(path)?)
        .map_err(|found| anyhow!("{} holds {} policies; give one", path.display(), found.len()))?;
    let loaded = found.validate().map_err(|faults| listed(path, &faults))?;
    loaded.policy.warnings.iter().for_each(|it| output::warn(format!("{}: {it}", path.display())));
    Ok(loaded)
}

pub fn listed(path: &Path, faults: &[Finding]) -> anyhow::Error {
    let lines: Vec<String> =
        faults.iter().map(|fault| format!("{}: {fault}", path.display())).collect();
    anyhow!(lines.join("\n"))
}

pub fn documents(path: &Path) -> Result<Vec<Found>> {
    read(path).and_then(|text| policies_in(&text)).with_context(|| path.display().to_string())
}

fn read(path: &Path) -> Result<String> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "is too large; the limit for a policy is 1 MiB");
    String::from_utf8(bytes).context("is not UTF-8 text; save it as UTF-8")
}

fn policies_in(text: &str) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for mut document in parse(text)?.into_iter().flat_map(resources) {
        let (place, pointer) = match document.get("kind").and_then(Value::as_str) {
            Some("WasmPlugin") => ("spec.pluginConfig", "/spec/pluginConfig"),
            Some("TrafficExtension") => ("spec.wasm.pluginConfig", "/spec/wasm/pluginConfig"),
            Some(_) if document.get("apiVersion").is_some() => continue,
            _ if text.len() > MAX_POLICY_BYTES => {
                bail!("is {} bytes, and the limit is 1 MiB", text.len())
            }
            _ => ("", ""),
        };
        let document =
            document.pointer_mut(pointer).with_context(|| format!("{place} is required"))?;
        found.push(Found { place, document: document.take() });
    }
    ensure!(!found.is_empty(), "holds no policy, WasmPlugin or TrafficExtension");
    Ok(found)
}

/// `kubectl get` wraps several resources in a list.
fn resources(Document(mut document): Document) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![document],
    }
}

fn parse(text: &str) -> Result<Vec<Document>> {
    let options = serde_saphyr::options! {
        // `no` is a country code, and `007` a name.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        // These count what aliases expand to, which stops an alias bomb.
        budget: serde_saphyr::budget! {
            max_nodes: MAX_POLICY_BYTES / 2,
            max_events: MAX_POLICY_BYTES,
            max_total_scalar_bytes: MAX_FILE_BYTES,
            max_merge_keys: 20_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        anyhow!(
            "cannot be read as YAML or JSON: {}",
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
        )
    })
}
