//! The resources that run a Gateway's policy, and whether they have taken hold.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weir_core::policy::Policy;

use super::gateway::{Gateway, Implementation};
use super::status::Condition;
use crate::controller::Arguments;
use crate::controller::cluster::{
    Cluster, GATEWAY_LABEL, Id, MANAGED_BY, id, id_of, is_own, seniority,
};
use crate::deploy::kubernetes::{self, Manifests};
use crate::deploy::wiring::DRAIN_CLOSE;
use crate::deploy::{envoy_gateway, istio};
use crate::input::load::Loaded;
use crate::input::weir_policy::{GROUP, Name};
use crate::input::yaml::{items, text};

/// All that the controller writes.
pub const KINDS: [&str; 5] =
    ["EnvoyFilter", "WasmPlugin", "EnvoyProxy", "EnvoyPatchPolicy", "EnvoyExtensionPolicy"];

pub struct Installation {
    pub resources: Vec<Value>,
    pub kept: Vec<Id>,
    pub programmed: Condition,
}

/// An annotation that says what was written, and which generation that made. Specs cannot be compared, since the
/// API server fills in defaults. Any edit by another makes a new generation.
pub fn stamp(wanted: &Value, generation: i64) -> (String, String) {
    let digest = hex::encode(&Sha256::digest(wanted["spec"].to_string())[..16]);
    (format!("{GROUP}/applied"), format!("{digest} {generation}"))
}

pub fn is_applied(cluster: &Cluster, wanted: &Value) -> bool {
    id_of(wanted).and_then(|id| cluster.resources.get(&id)).is_some_and(|present| {
        let (name, value) = stamp(wanted, present["metadata"]["generation"].as_i64().unwrap_or(0));
        present["metadata"]["annotations"][name] == value
    })
}

/// Envoy Gateway stops serving a Gateway whose EnvoyProxy is gone, so that stays until the Gateway lets go of it.
pub fn still_in_use(cluster: &Cluster) -> Vec<Id> {
    cluster.all("Gateway").filter_map(|it| id_of(own_proxy(cluster, it)?)).collect()
}

fn own_proxy<'a>(cluster: &'a Cluster, gateway: &Value) -> Option<&'a Value> {
    proxy_in(cluster, &gateway["spec"]["infrastructure"]["parametersRef"], Name::of(gateway).0)
}

fn proxy_in<'a>(cluster: &'a Cluster, reference: &Value, namespace: &str) -> Option<&'a Value> {
    let name =
        Name(reference["namespace"].as_str().unwrap_or(namespace), reference["name"].as_str()?);
    cluster.get("EnvoyProxy", name).filter(|_| reference["kind"] == "EnvoyProxy")
}

/// If anything stands in the way, what is installed stays as it is.
pub fn on(
    gateway: &Gateway,
    document: Value,
    arguments: &Arguments,
    cluster: &Cluster,
) -> Installation {
    let name = kubernetes::default_name(gateway.name.1);
    let blocked = |reason, message| {
        let kept = KINDS.map(|kind| id(kind, Name(gateway.name.0, &name))).into();
        Installation { resources: Vec::new(), kept, programmed: Condition::unmet(reason, message) }
    };
    let mut manifests = match manifests(gateway, &name, document, arguments, cluster) {
        Ok(manifests) => manifests,
        Err(error) => return blocked("Invalid", format!("{error:#}")),
    };
    if let Some(other) = obstacle(gateway, &name, &manifests.resources, cluster) {
        let message = format!(
            "{} {} is in the way, and is not the controller's to change",
            text(&other["kind"]),
            Name::of(other)
        );
        return blocked("Conflicted", message);
    }
    let owner = gateway.resource;
    for resource in &mut manifests.resources {
        resource["metadata"]["labels"] = json!({MANAGED_BY.0: MANAGED_BY.1});
        if let Some(uid) = owner["metadata"].get("uid") {
            let reference = json!({"apiVersion": owner["apiVersion"], "kind": "Gateway", "name": gateway.name.1, "uid": uid});
            resource["metadata"]["ownerReferences"] = json!([reference]);
        }
    }
    Installation {
        programmed: progress(gateway, &manifests, cluster),
        resources: manifests.resources,
        kept: Vec::new(),
    }
}

fn manifests(
    gateway: &Gateway,
    name: &str,
    document: Value,
    arguments: &Arguments,
    cluster: &Cluster,
) -> Result<Manifests> {
    let policy = Policy::from_json(document.to_string().as_bytes())
        .map_err(|faults| anyhow!("together, the policies are invalid: {}", faults[0]))?;
    let (loaded, Name(namespace, own)) =
        (Loaded { policy, document, assumes_settings: false }, gateway.name);
    let (common, fail_strategy) =
        (kubernetes::Flags::new(&arguments.proxy, namespace, name), arguments.fail_strategy);
    if gateway.implementation == Implementation::Istio {
        let reader_image = arguments.reader_image.clone();
        return istio::manifests(
            &istio::Arguments::for_gateway(
                own,
                common,
                arguments.phase,
                fail_strategy,
                reader_image,
            ),
            loaded,
        );
    }
    let mut ports = BTreeSet::new();
    let listeners = gateway
        .listeners()
        .filter(|it| ports.insert(it["port"].as_u64()))
        .map(|it| text(&it["name"]))
        .collect();
    let merged_class = merged_proxy(gateway, cluster).map(|_| Name::of(gateway.class).1.to_owned());
    envoy_gateway::manifests(
        &envoy_gateway::Arguments {
            gateway: own.to_owned(),
            listeners,
            merged_class,
            fail_strategy,
            common,
        },
        loaded,
    )
}

fn class_proxy<'a>(gateway: &Gateway, cluster: &'a Cluster) -> Option<&'a Value> {
    proxy_in(cluster, &gateway.class["spec"]["parametersRef"], "")
}

fn merged_proxy<'a>(gateway: &Gateway, cluster: &'a Cluster) -> Option<&'a Value> {
    class_proxy(gateway, cluster).filter(|it| it["spec"]["mergeGateways"] == true)
}

/// Another's resource with one of these names, or the one EnvoyExtensionPolicy that a Gateway takes.
fn obstacle<'a>(
    gateway: &Gateway,
    name: &str,
    wanted: &[Value],
    cluster: &'a Cluster,
) -> Option<&'a Value> {
    let namesakes = wanted.iter().filter_map(|it| cluster.resources.get(&id_of(it)?));
    let own = cluster.get("EnvoyExtensionPolicy", Name(gateway.name.0, name));
    let rivals = extension_policies(cluster, "Gateway", gateway.name)
        .filter(|it| own.is_none_or(|own| seniority(it) < seniority(own)));
    namesakes
        .chain(rivals.filter(|_| gateway.implementation == Implementation::EnvoyGateway))
        .find(|it| !is_own(it))
}

fn extension_policies<'a>(
    cluster: &'a Cluster,
    kind: &str,
    name: Name,
) -> impl Iterator<Item = &'a Value> {
    cluster.all("EnvoyExtensionPolicy").filter(move |policy| {
        let mut targets =
            items(&policy["spec"]["targetRefs"]).iter().chain(policy["spec"].get("targetRef"));
        Name::of(policy).0 == name.0 && targets.any(|it| it["kind"] == kind && it["name"] == name.1)
    })
}

fn progress(gateway: &Gateway, manifests: &Manifests, cluster: &Cluster) -> Condition {
    for wanted in &manifests.resources {
        let Some(id @ (kind, ..)) = id_of(wanted) else { continue };
        let subject = format!("{kind} {}", Name::of(wanted));
        match cluster.resources.get(&id).filter(|_| is_applied(cluster, wanted)) {
            None if let Some(cause) = cluster.rejections.get(&id) => {
                return Condition::unmet("Rejected", format!("{subject}: {cause}"));
            }
            None => return Condition::unmet("Pending", format!("{subject} has yet to be applied")),
            Some(present) if let Some((reason, cause)) = objection(present) => {
                return Condition::unmet(reason, format!("{subject}: {cause}"));
            }
            Some(_) => {}
        }
    }
    let mut warnings = manifests.warnings.clone();
    for (kind, route) in
        gateway.routes.keys().filter(|_| gateway.implementation == Implementation::EnvoyGateway)
    {
        let replaces =
            |it: &&Value| it["spec"]["mergeType"].is_null() || !it["spec"]["wasm"].is_null();
        let warning =
            |it| format!("EnvoyExtensionPolicy {} turns Weir off for {kind} {route}", Name::of(it));
        warnings.extend(extension_policies(cluster, kind, *route).filter(replaces).map(warning));
    }
    match manifests.mark_of_patch.as_ref().filter(|mark| lacks_patch(gateway, mark, cluster)) {
        // Without it, they only lose Redis as they drain.
        Some(mark) if mark == DRAIN_CLOSE => warnings.push(manifests.notes.clone()),
        Some(_) => {
            return Condition::unmet(
                "PodsNeedPatch",
                format!("Each pod limits by itself, for want of a patch.\n{}", manifests.notes),
            );
        }
        None => {}
    }
    Condition::met("Programmed", &warnings)
}

/// What Envoy Gateway says in a policy's status. Istio says nothing.
fn objection(resource: &Value) -> Option<(&'static str, String)> {
    let decisive = match resource["kind"].as_str()? {
        "EnvoyPatchPolicy" => "Programmed",
        "EnvoyExtensionPolicy" => "Accepted",
        _ => return None,
    };
    let conditions =
        items(&resource["status"]["ancestors"]).iter().flat_map(|it| items(&it["conditions"]));
    let is_fresh = |it: &&Value| {
        it.get("observedGeneration").is_none_or(|it| *it == resource["metadata"]["generation"])
    };
    let conditions =
        conditions.filter(is_fresh).filter(|it| it["type"] == decisive || it["type"] == "Accepted");
    match conditions.clone().find(|it| it["status"] != "True") {
        Some(unmet) => Some(("Rejected", text(&unmet["message"]))),
        None if conditions.into_iter().any(|it| it["type"] == decisive) => None,
        None => Some(("Pending", "Envoy Gateway has yet to take it".to_owned())),
    }
}

fn lacks_patch(gateway: &Gateway, mark: &str, cluster: &Cluster) -> bool {
    match gateway.implementation {
        Implementation::Istio => cluster.all("Pod").any(|pod| {
            let is_its = Name::of(pod).0 == gateway.name.0
                && pod["metadata"]["labels"][GATEWAY_LABEL] == gateway.name.1;
            is_its && !text(&pod["metadata"]["annotations"]["proxy.istio.io/config"]).contains(mark)
        }),
        Implementation::EnvoyGateway => {
            let proxy = merged_proxy(gateway, cluster)
                .or(own_proxy(cluster, gateway.resource))
                .or(class_proxy(gateway, cluster));
            !proxy.is_some_and(|it| it["spec"]["bootstrap"].to_string().contains(mark))
        }
    }
}
