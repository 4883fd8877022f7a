//! Rebuilds as much of a proxy's routes as its EnvoyFilters tell.

use std::collections::BTreeSet;

use super::proxies::{Host, Manager, Route, is_rate_limit_filter};
use crate::import::comparison::Kind;
use crate::import::draft::Draft;
use crate::import::node::Node;
use crate::import::region::Region;

struct Patch<'a> {
    /// Each is empty for every workload, host or route.
    selector: BTreeSet<String>,
    host: String,
    route: String,
    applies_to: String,
    value: Node<'a>,
}

pub fn managers<'a>(roots: &[Node<'a>], draft: &mut Draft) -> Vec<Manager<'a>> {
    let mut patches = Vec::new();
    for resource in roots.iter().filter(|root| root.is("kind", "EnvoyFilter")) {
        let labels = resource.get("spec.workloadSelector.labels");
        let labels = labels
            .iter()
            .flat_map(Node::entries)
            .map(|(name, value)| format!("{name}={}", value.as_text()));
        let selector: BTreeSet<String> = labels
            .chain(resource.list("spec.targetRefs").iter().filter_map(|target| target.text("name")))
            .collect();
        patches.extend(
            resource
                .list("spec.configPatches")
                .iter()
                .filter_map(|patch| read(patch, &selector, draft)),
        );
    }
    // A patch holds on each workload that has all its labels, and any more.
    let selectors: BTreeSet<_> = patches.iter().map(|patch| &patch.selector).collect();
    let mut managers: Vec<Manager> = Vec::new();
    for selector in &selectors {
        let own: Vec<&Patch> =
            patches.iter().filter(|it| it.selector.is_subset(selector)).collect();
        let is_narrowed =
            selectors.iter().any(|other| other != selector && selector.is_subset(other));
        match manager(&Vec::from_iter(selector.iter().cloned()).join(","), &own) {
            _ if is_narrowed => {}
            manager if !manager.filters.is_empty() => managers.push(manager),
            _ => draft.lose(own[0].value.fault(
                "is for a workload to which no EnvoyFilter here adds the rate limit filter",
            )),
        }
    }
    if patches.iter().any(|patch| patch.applies_to != "HTTP_FILTER") {
        draft.differ("EnvoyFilters do not show a proxy's routes, so a rule holds on every port, and on hosts and routes that they do not name. A /config_dump tells them apart.");
    }
    managers
}

/// `None` if it has nothing to do with the service.
fn read<'a>(patch: &Node<'a>, selector: &BTreeSet<String>, draft: &mut Draft) -> Option<Patch<'a>> {
    let (value, applies_to) = (patch.get("patch.value")?, patch.text("applyTo")?);
    let text = value.value.to_string();
    let is_relevant = text.contains(".http.ratelimit.v3.")
        || (text.contains("\"actions\"") && !text.contains("local_ratelimit"));
    let is_understood = match applies_to.as_str() {
        "HTTP_FILTER" => is_rate_limit_filter(&value),
        "VIRTUAL_HOST" | "HTTP_ROUTE" => {
            patch.is("patch.operation", "MERGE") && value.get("routes").is_none()
        }
        _ => false,
    };
    if is_relevant && !is_understood {
        draft.lose(
            patch.fault(
                "is a kind of patch that is not read; give --envoy the proxy's /config_dump",
            ),
        );
    }
    let name =
        |path| patch.text(&format!("match.routeConfiguration.vhost.{path}")).unwrap_or_default();
    // A virtual host is named HOST:PORT, or on a sidecar inbound|http|PORT.
    let host = name("name")
        .split(':')
        .next()
        .filter(|host| *host != "*" && !host.contains('|'))
        .map_or(name("domainName"), str::to_owned);
    let host = if host.is_empty() { name("domainName") } else { host };
    let route = if applies_to == "HTTP_ROUTE" { name("route.name") } else { String::new() };
    (is_relevant && is_understood).then(|| Patch {
        selector: selector.to_owned(),
        host,
        route,
        applies_to,
        value,
    })
}

fn manager<'a>(selector: &str, patches: &[&Patch<'a>]) -> Manager<'a> {
    let values = |applies_to: &str, host: &str, route: &str| -> Vec<Node<'a>> {
        let fits = |own: &str, name: &str| own.is_empty() || own == name;
        patches
            .iter()
            .filter(|it| {
                it.applies_to == applies_to && fits(&it.host, host) && fits(&it.route, route)
            })
            .map(|it| it.value.clone())
            .collect()
    };
    let names = |name: for<'p> fn(&'p Patch) -> &'p str| {
        patches
            .iter()
            .map(|patch| name(patch))
            .chain([""])
            .collect::<BTreeSet<&str>>()
            .into_iter()
            .rev()
    };
    let host = |host: &str| {
        let route = |name: &str| Route {
            matches: if name.is_empty() {
                Region::all()
            } else {
                Region::of("route", [Kind::Exact.of(name)])
            },
            forwards: true,
            settings: values("HTTP_ROUTE", host, name),
        };
        Host {
            domains: domains(host),
            settings: values("VIRTUAL_HOST", host, ""),
            routes: names(|patch| &patch.route).map(route).collect(),
        }
    };
    Manager {
        listener: selector.to_owned(),
        filters: values("HTTP_FILTER", "", ""),
        hosts: names(|patch| &patch.host).map(host).collect(),
    }
}

/// A Service is called by its short names too.
fn domains(host: &str) -> Vec<String> {
    let labels: Vec<&str> = host.split('.').collect();
    match labels.as_slice() {
        [""] => vec!["*".to_owned()],
        [_, _, "svc", _, ..] => {
            [1, 2, 3, labels.len()].map(|count| labels[..count].join(".")).into()
        }
        _ => vec![host.to_owned()],
    }
}
