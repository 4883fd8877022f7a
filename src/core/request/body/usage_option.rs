//! Adds `stream_options.include_usage` to a request for a completion.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::Summary;
use crate::policy::body_fields::STREAM_OPTIONS;

const OPTION: &str = "include_usage";

/// How many bytes at the start of the body to replace, and with what. `None` unless it is a stream that lacks the
/// option. `start` gives up to so many bytes of the body.
pub fn ask_for_usage(
    summary: &Summary,
    start: impl Fn(usize) -> Vec<u8>,
) -> Option<(usize, Vec<u8>)> {
    let record =
        summary.records().next().filter(|record| record.streams() && !summary.is_batch())?;
    let bom = "\u{feff}".as_bytes();
    // Most bodies need only a new beginning, and are not copied.
    if record.own(STREAM_OPTIONS).is_none() && start(1) == b"{" {
        return Some((1, format!(r#"{{"{STREAM_OPTIONS}":{{"{OPTION}":true}},"#).into()));
    }
    let body = start(usize::MAX);
    let mut fields: BTreeMap<String, &RawValue> =
        serde_json::from_slice(body.strip_prefix(bom).unwrap_or(&body)).ok()?;
    let given = fields.get(STREAM_OPTIONS).and_then(|it| serde_json::from_str(it.get()).ok());
    let mut options: Map<String, Value> = given.unwrap_or_default();
    let (had_option, count) =
        (options.get(OPTION) == Some(&Value::Bool(true)), fields.len() + options.len());
    // Some servers take a name in any letter case, and would go by the client's spelling.
    let is_rival = |name: &String, own: &str| name != own && crate::text::fold_fully(name) == own;
    fields.retain(|name, _| !is_rival(name, STREAM_OPTIONS));
    options.retain(|name, _| !is_rival(name, OPTION));
    if had_option && fields.len() + options.len() == count {
        return None;
    }
    options.insert(OPTION.to_owned(), true.into());
    let options = to_raw_value(&options).ok()?;
    fields.insert(STREAM_OPTIONS.to_owned(), &options);
    Some((body.len(), serde_json::to_vec(&fields).ok()?))
}
