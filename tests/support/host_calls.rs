//! Counts the calls between Envoy and the module, from Envoy's trace log. Unlike time, that repeats.

use std::collections::BTreeMap;

use super::client::Request;
use super::{Envoy, pause};

/// The calls in either direction that the requests cause, by name. They are sent one at a time.
pub fn count(envoy: &Envoy, requests: &[Request]) -> BTreeMap<String, usize> {
    let start = envoy.process.log().len();
    envoy.admin("POST", "/logging?wasm=trace");
    requests.iter().for_each(|request| _ = request.send(envoy));
    pause(100);
    envoy.admin("POST", "/logging?wasm=warn");
    let mut counts = BTreeMap::new();
    for line in envoy.process.log()[start..].lines() {
        let call = line.split_once("[vm->host] ").or(line.split_once("[host->vm] "));
        if let Some(name) = call.and_then(|(_, call)| call.split('(').next()?.rsplit('.').next()) {
            *counts.entry(name.trim_start_matches("proxy_").to_owned()).or_default() += 1;
        }
    }
    counts
}
