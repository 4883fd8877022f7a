//! Finds the connection managers that call the service, in a bootstrap or a `/config_dump`.

use anyhow::{Context, Result};

use super::matchers;
use crate::import::comparison::Kind;
use crate::import::node::Node;
use crate::import::region::Region;
use crate::input::load::is_idle_state;

#[derive(Clone)]
pub struct Manager<'a> {
    pub listener: String,
    /// Its entries for the rate limit filter.
    pub filters: Vec<Node<'a>>,
    pub hosts: Vec<Host<'a>>,
}

/// `settings` are the maps that make up a virtual host or a route, from the least specific.
#[derive(Clone)]
pub struct Host<'a> {
    pub domains: Vec<String>,
    pub settings: Vec<Node<'a>>,
    pub routes: Vec<Route<'a>>,
}

#[derive(Clone)]
pub struct Route<'a> {
    pub matches: Region,
    /// Envoy does not call the service for a redirect or a direct response.
    pub forwards: bool,
    pub settings: Vec<Node<'a>>,
}

pub fn is_rate_limit_filter(filter: &Node) -> bool {
    let kinds = ["typed_config.@type", "typed_config.type_url"]
        .into_iter()
        .filter_map(|path| filter.text(path));
    kinds.into_iter().any(|kind| kind.ends_with(".http.ratelimit.v3.RateLimit"))
}

/// The message in an `Any`, which a `TypedStruct` wraps once more.
pub fn unwrapped<'a>(any: Node<'a>) -> Node<'a> {
    any.get("type_url").and(any.get("value")).unwrap_or(any)
}

pub fn service_cluster(roots: &[Node]) -> Option<String> {
    let dumped = roots
        .iter()
        .flat_map(|root| root.list("configs"))
        .find_map(|section| section.text("bootstrap.node.cluster"));
    dumped.or_else(|| roots.iter().find_map(|root| root.text("node.cluster")))
}

pub fn managers<'a>(roots: &[Node<'a>]) -> Result<Vec<Manager<'a>>> {
    let (mut found, mut tables, mut managers) = (Vec::new(), Vec::new(), Vec::new());
    for root in roots.iter().filter(|root| root.get("kind").is_none()) {
        search(root, "", &mut found, &mut tables);
    }
    for (place, (listener, node)) in found.iter().enumerate() {
        let filters: Vec<Node> =
            node.list("http_filters").into_iter().filter(is_rate_limit_filter).collect();
        // A dump shows a static listener twice.
        if filters.is_empty()
            || found[..place]
                .iter()
                .any(|(other, earlier)| other == listener && earlier.value == node.value)
        {
            continue;
        }
        let named = |name: String| {
            tables.iter().find(|table| table.text("name").as_ref() == Some(&name)).cloned()
        };
        let table = node.get("route_config").or_else(|| named(node.text("rds.route_config_name")?));
        let table = table.with_context(|| {
            node.fault("has its routes elsewhere; give --envoy the proxy's /config_dump")
        })?;
        let hosts =
            table.list("virtual_hosts").into_iter().map(|node| host(&table, node)).collect();
        managers.push(Manager { listener: listener.clone(), filters, hosts });
    }
    Ok(managers)
}

fn search<'a>(
    node: &Node<'a>,
    listener: &str,
    managers: &mut Vec<(String, Node<'a>)>,
    tables: &mut Vec<Node<'a>>,
) {
    if node.value.is_array() {
        return node.items().iter().for_each(|item| search(item, listener, managers, tables));
    } else if node.get("http_filters").is_some() && node.get("stat_prefix").is_some() {
        return managers.push((listener.to_owned(), node.clone()));
    } else if node.get("virtual_hosts").is_some() {
        return tables.push(node.clone());
    }
    let own = node.get("filter_chains").and(node.text("name"));
    for (_, child) in node.entries().filter(|(name, _)| !is_idle_state(name)) {
        search(&child, own.as_deref().unwrap_or(listener), managers, tables);
    }
}

fn host<'a>(table: &Node<'a>, node: Node<'a>) -> Host<'a> {
    let nodes = node.list("routes");
    let route = |route: &Node<'a>| {
        let name = || {
            route.text("name").filter(|name| {
                nodes.iter().filter(|other| other.text("name").as_ref() == Some(name)).count() == 1
            })
        };
        // Where Weir cannot test what Envoy does, it can ask Envoy which route won.
        let otherwise = |reason| {
            name().map_or_else(
                || Region::unknown(format!("{reason}; give the route a `name` of its own")),
                |name| Region::of("route", [Kind::Exact.of(name)]),
            )
        };
        let matches = route
            .get("match")
            .map_or(Region::all(), |matches| matchers::route(&matches, otherwise));
        Route { matches, forwards: route.get("route").is_some(), settings: vec![route.clone()] }
    };
    let tree = node.get("matcher").map(|tree| Route {
        matches: Region::unknown(tree.fault("is a matching tree, which is not read")),
        forwards: true,
        settings: vec![tree],
    });
    let routes = nodes.iter().map(route).chain(tree).collect();
    Host {
        domains: node.list("domains").iter().map(Node::as_text).collect(),
        routes,
        settings: vec![table.clone(), node],
    }
}
