//! Finds the policies in Envoy's own configuration: a bootstrap, a `/config_dump`, or a `--live` folder.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::input::yaml::{self, is_same_name};

/// Whether a dump's field of this name has listeners that are not serving.
pub fn is_idle_state(field: &str) -> bool {
    ["draining_state", "warming_state", "error_state"].iter().any(|idle| is_same_name(field, idle))
}

pub(super) fn is_envoy_s(document: &Value) -> bool {
    let signs = ["static_resources", "dynamic_resources", "configs", "resources", "http_filters"];
    let mut names = document.as_object().into_iter().flat_map(|fields| fields.keys());
    document.get("domain").is_none()
        && names.any(|name| signs.iter().any(|it| is_same_name(name, it)))
}

/// Each once. A bootstrap that watches a file has the policy that is in it now.
pub(super) fn policies(document: &Value) -> Result<Vec<Value>> {
    let (mut policies, mut watched) = (Vec::new(), Vec::new());
    search(document, &mut policies, &mut watched);
    if policies.is_empty() {
        for path in watched {
            let read = yaml::File::read(Path::new(&path)).and_then(|file| file.documents());
            let documents = read.context("it watches a file that cannot be read here")?;
            documents.iter().for_each(|it| search(it, &mut policies, &mut Vec::new()));
        }
    }
    Ok(policies)
}

fn search(value: &Value, policies: &mut Vec<Value>, watched: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| search(item, policies, watched)),
        Value::Object(fields) => {
            let text = value["configuration"]["value"].as_str();
            let policy = text.and_then(|text| serde_json::from_str::<Value>(text).ok());
            let is_new = |it: &Value| {
                it.get("domain").and(it.get("rules")).is_some() && !policies.contains(it)
            };
            policies.extend(policy.filter(is_new));
            watched.extend(value["path_config_source"]["path"].as_str().map(str::to_owned));
            let running = fields.iter().filter(|(name, _)| !is_idle_state(name));
            running.for_each(|(_, child)| search(child, policies, watched));
        }
        _ => {}
    }
}
