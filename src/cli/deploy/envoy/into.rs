//! `weir envoy --into`: a user's own bootstrap, with Weir's pieces in place of any that it had.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weir_core::policy::Policy;

use super::Pieces;
use super::filters::{Deployment, Manager};
use crate::deploy::wiring::{self, DRAIN_CLOSE, HTTP_WASM, INTERNAL_LISTENERS, MANAGER};
use crate::input::yaml::{self, is_same_name, items};
use crate::output;

/// Keeps a word such as `yes` or `1.10` unquoted and unchanged on its way through.
const VERBATIM: &str = "WeirKeepsThisWord";
const MAX_BOOTSTRAP_BYTES: usize = 32 << 20;
const DEFAULT_BUFFER_BYTES: u64 = 1 << 20;

pub(super) fn merge(
    path: &Path,
    chosen: &[String],
    pieces: Pieces,
    deployment: &mut Deployment,
    policy: &Policy,
) -> Result<String> {
    let file = yaml::File::read_up_to(path, MAX_BOOTSTRAP_BYTES)?;
    let Ok([mut bootstrap @ Value::Object(_)]) =
        <[Value; 1]>::try_from(file.documents_as_written(VERBATIM)?)
    else {
        bail!("{}: must be one Envoy bootstrap", file.name);
    };
    ensure!(
        field(field(&bootstrap, "dynamic_resources"), "lds_config").is_null() || !chosen.is_empty(),
        "{}: gets listeners by LDS, which this cannot change; use --fragments for those, or choose static ones with --listener",
        file.name
    );
    remove_weir(&mut bootstrap, deployment);
    for (name, usual) in pieces.node.iter().filter_map(Value::as_object).flatten() {
        let given = entry(entry(&mut bootstrap, "node"), name);
        *given = if given.is_null() { usual.clone() } else { given.take() };
    }
    add_filters(&mut bootstrap, chosen, &pieces, deployment, policy)
        .and_then(|()| deployment.check_attributes(policy))
        .and_then(|()| add_way_to_redis(&mut bootstrap, pieces))
        .with_context(|| file.name.clone())?;
    Ok(output::yaml(&bootstrap)?.replace(VERBATIM, ""))
}

fn add_filters(
    bootstrap: &mut Value,
    chosen: &[String],
    pieces: &Pieces,
    deployment: &mut Deployment,
    policy: &Policy,
) -> Result<()> {
    let mut names = Vec::new();
    for (place, listener) in each(bootstrap, &["static_resources", "listeners"]).enumerate() {
        let name = Some(word(listener, "name"))
            .filter(|it| !it.is_empty())
            .unwrap_or(format!("listeners[{place}]"));
        let is_chosen = chosen.is_empty() || chosen.contains(&name);
        let mut has_manager = false;
        for manager in managers(listener) {
            has_manager = true;
            if is_chosen {
                deployment.managers.push(describe(&name, manager));
                add_to_manager(&name, manager, pieces, policy)
                    .with_context(|| format!("listener `{name}`"))?;
            }
        }
        if has_manager && is_chosen && policy.reads_body {
            let least = wiring::buffer_bytes(policy) as u64;
            raise(
                &name,
                listener,
                "per_connection_buffer_limit_bytes",
                DEFAULT_BUFFER_BYTES,
                least,
            );
        }
        names.extend(has_manager.then_some(name));
    }
    ensure!(
        !names.is_empty(),
        "has no static listener with an HTTP connection manager; for listeners that come by xDS, use --fragments"
    );
    match chosen.iter().find(|name| !names.contains(name)) {
        Some(name) => bail!("has no HTTP listener `{name}`; it has {}", names.join(", ")),
        None => Ok(()),
    }
}

fn add_to_manager(
    listener: &str,
    manager: &mut Value,
    pieces: &Pieces,
    policy: &Policy,
) -> Result<()> {
    for chain in filter_chains(manager) {
        let is_taken = |ours: &&Value| chain.iter().any(|filter| filter["name"] == ours["name"]);
        if let Some(ours) = pieces.http_filters.iter().find(is_taken) {
            bail!("has another filter named {}; give Weir another --name", ours["name"]);
        }
        // The router is the last, whatever it is called.
        let place =
            chain.len().checked_sub(1).context("has no HTTP filters, not even the router")?;
        chain.splice(place..place, pieces.http_filters.iter().cloned());
    }
    pieces.access_log.iter().for_each(|log| list(manager, "access_log").push(log.clone()));
    let windows = wiring::http2_options(policy).unwrap_or_default();
    let wanted = windows["http2_protocol_options"].as_object().into_iter().flatten();
    for (name, bytes) in wanted {
        raise(
            listener,
            entry(manager, "http2_protocol_options"),
            name,
            0,
            bytes.as_u64().unwrap_or(0),
        );
    }
    let window =
        field(field(manager, "http2_protocol_options"), "initial_stream_window_size").as_u64();
    if policy.reads_body && window.is_some_and(|bytes| bytes < wiring::buffer_bytes(policy) as u64)
    {
        output::warn(
            "over HTTP/2, a body larger than `initial_stream_window_size` gets 413 under a rule that reads it",
        );
    }
    Ok(())
}

fn describe(listener: &str, manager: &Value) -> Manager {
    let filters = items(field(manager, "http_filters")).iter();
    let verifiers = filters
        .filter(|it| word(it, "name").contains("jwt_authn") || has_type(it, "JwtAuthentication"));
    let keys = verifiers.map(|filter| {
        let providers = field(settings(filter), "providers").as_object()?;
        Some(
            providers
                .values()
                .map(|provider| word(provider, "payload_in_metadata"))
                .collect::<Vec<_>>(),
        )
    });
    let is_detected = !items(field(manager, "original_ip_detection_extensions")).is_empty();
    Manager {
        listener: listener.to_owned(),
        knows_peer: yaml::is_true(&word(manager, "use_remote_address")) || is_detected,
        appends_peer: !yaml::is_true(&word(manager, "skip_xff_append")),
        payload_keys: keys.collect::<Option<Vec<_>>>().map(|keys| keys.concat()),
    }
}

fn add_way_to_redis(bootstrap: &mut Value, pieces: Pieces) -> Result<()> {
    let (Some(extension), Some(layer)) = (pieces.extension, pieces.runtime_layer) else {
        return Ok(());
    };
    for (kind, added) in [("listeners", pieces.listeners), ("clusters", pieces.clusters)] {
        let present = list(entry(bootstrap, "static_resources"), kind);
        if let Some(ours) =
            added.iter().find(|ours| present.iter().any(|it| it["name"] == ours["name"]))
        {
            bail!("already has {} among its {kind}; give Weir another --name", ours["name"]);
        }
        present.extend(added);
    }
    let extensions = list(bootstrap, "bootstrap_extensions");
    if !extensions
        .iter()
        .any(|it| it["name"] == INTERNAL_LISTENERS || has_type(it, "InternalListener"))
    {
        extensions.push(extension);
    }
    // With no layers, Envoy gives itself the one that its admin interface changes.
    let layers = list(entry(bootstrap, "layered_runtime"), "layers");
    layers.extend(layers.is_empty().then(|| json!({"name": "admin", "admin_layer": {}})));
    layers.insert(0, layer);
    Ok(())
}

/// Leaves what may serve others too: the extension for internal listeners, and a larger buffer.
fn remove_weir(bootstrap: &mut Value, deployment: &Deployment) {
    let (names, log) =
        ([deployment.name.clone(), deployment.reader_name()], deployment.access_log_name());
    let mut clusters = vec![deployment.name.clone()];
    clusters.extend(deployment.redis.iter().map(|way| way.cluster.clone()));
    for manager in each(bootstrap, &["static_resources", "listeners"]).flat_map(managers) {
        let is_ours = |it: &mut Value| {
            names.contains(&word(it, "name"))
                && (has_type(it, HTTP_WASM) || it["config_discovery"].is_object())
        };
        for removed in filter_chains(manager).flat_map(|chain| chain.extract_if(.., is_ours)) {
            let text = yaml::text(&removed["typed_config"]["config"]["configuration"]["value"]);
            let policy: Value = serde_json::from_str(&text).unwrap_or_default();
            clusters.extend(policy["redis"]["envoyCluster"].as_str().map(str::to_owned));
        }
        retain(manager, &["access_log"], |it| it["name"] != log);
    }
    let listeners = items(field(field(bootstrap, "static_resources"), "listeners"));
    let is_bridge = |it: &Value, name| {
        it["name"] == format!("{name}_bridge") && it["internal_listener"].is_object()
    };
    clusters.retain(|name| listeners.iter().any(|it| is_bridge(it, name.clone())));
    for name in &clusters {
        retain(bootstrap, &["static_resources", "listeners"], |it| !is_bridge(it, name.clone()));
        let is_ours = |it: &Value| it["name"] == *name || it["name"] == format!("{name}_redis");
        retain(bootstrap, &["static_resources", "clusters"], |it| !is_ours(it));
    }
    let is_ours =
        |it: &Value| it["name"] == deployment.name && it["static_layer"].get(DRAIN_CLOSE).is_some();
    retain(bootstrap, &["layered_runtime", "layers"], |it| !is_ours(it));
}

fn managers(listener: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = listener.as_object_mut().into_iter().flatten();
    let chains = fields.flat_map(|(name, value)| match value {
        chain if is_same_name(name, "default_filter_chain") => vec![chain],
        chains if is_same_name(name, "filter_chains") => as_list(chains).iter_mut().collect(),
        _ => Vec::new(),
    });
    let filters =
        chains.flat_map(|chain| each(chain, &["filters"])).filter(|it| has_type(it, MANAGER));
    filters.map(|filter| entry(filter, "typed_config")).map(|settings| {
        match settings.get("value") {
            Some(_) => &mut settings["value"],
            None => settings,
        }
    })
}

/// Its own, and any that an upgrade has in its place.
fn filter_chains(manager: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    manager.as_object_mut().into_iter().flatten().flat_map(|(name, value)| match value {
        filters if is_same_name(name, "http_filters") => vec![as_list(filters)],
        upgrades if is_same_name(name, "upgrade_configs") => {
            let chains = as_list(upgrades).iter_mut().filter_map(|it| present(it, &["filters"]));
            chains.filter(|it| !it.is_empty()).collect()
        }
        _ => Vec::new(),
    })
}

/// They may be wrapped in a `TypedStruct`.
fn settings(filter: &Value) -> &Value {
    let settings = field(filter, "typed_config");
    settings.get("value").unwrap_or(settings)
}

fn has_type(extension: &Value, message: &str) -> bool {
    ["@type", "type_url"]
        .iter()
        .any(|name| word(field(extension, "typed_config"), name).ends_with(message))
}

fn raise(listener: &str, parent: &mut Value, name: &str, default: u64, least: u64) {
    let given = word(parent, name).parse().ok();
    if given.unwrap_or(default) < least {
        let before = given.map_or("Envoy's default".to_owned(), |bytes: u64| bytes.to_string());
        output::warn(format!(
            "listener `{}`: `{name}` goes from {before} to {least}, to hold a body of `body.maxBytes`",
            output::printable(listener)
        ));
        *entry(parent, name) = json!(least);
    }
}

// Envoy takes a field's name in snake case or in camel case, and so do these.

fn field<'a>(parent: &'a Value, name: &str) -> &'a Value {
    let mut fields = parent.as_object().into_iter().flatten();
    fields.find(|(written, _)| is_same_name(written, name)).map_or(&Value::Null, |(_, value)| value)
}

fn word(parent: &Value, name: &str) -> String {
    yaml::text(field(parent, name)).replace(VERBATIM, "")
}

/// Adds it if it is missing.
fn entry<'a>(parent: &'a mut Value, name: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = json!({});
    }
    let mut names = parent.as_object().into_iter().flat_map(|fields| fields.keys());
    let written =
        names.find(|written| is_same_name(written, name)).map_or(name, String::as_str).to_owned();
    &mut parent[written]
}

fn list<'a>(parent: &'a mut Value, name: &str) -> &'a mut Vec<Value> {
    as_list(entry(parent, name))
}

/// Envoy takes one map for a list of one.
fn as_list(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = items(value).into();
    }
    value.as_array_mut().expect("it was just made a list")
}

fn present<'a>(parent: &'a mut Value, path: &[&str]) -> Option<&'a mut Vec<Value>> {
    let step = |value: &'a mut Value, name: &&str| {
        (!field(value, name).is_null()).then(|| entry(value, name))
    };
    path.iter().try_fold(parent, step).map(as_list)
}

fn each<'a>(parent: &'a mut Value, path: &[&str]) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    present(parent, path).into_iter().flatten()
}

fn retain(parent: &mut Value, path: &[&str], is_kept: impl Fn(&Value) -> bool) {
    present(parent, path).into_iter().for_each(|items| items.retain(&is_kept));
}
