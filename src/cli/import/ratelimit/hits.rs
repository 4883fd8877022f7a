//! Follows each descriptor that Envoy sends down the service's tree.

use std::net::IpAddr;

use ipnet::IpNet;

use super::actions::{self, Cost, Value, Variant};
use super::matchers::reads_query;
use super::scopes::Scope;
use super::service::{Descriptor, Service};
use crate::import::comparison::Comparison;
use crate::import::draft::Draft;
use crate::import::region::Region;

/// Requests that reach one of the service's descriptors by one of Envoy's `rate_limits`.
#[derive(Clone)]
pub struct Hit<'a> {
    pub scope: usize,
    pub origin: String,
    pub descriptor: &'a Descriptor,
    pub region: Region,
    /// Those that reach its parent, and so choose among its siblings.
    pub parent_region: Region,
    /// What tells its counters apart above the last entry, and that entry's value.
    pub outer_values: Vec<Value>,
    pub value: Value,
    pub cost: Cost,
    pub is_ever_replaced: bool,
}

impl Hit<'_> {
    /// Two hits on a descriptor share its counters if this is the same.
    pub fn counted_by(&self) -> Vec<&Value> {
        self.outer_values
            .iter()
            .chain(self.descriptor.counts_by_value().then_some(&self.value))
            .collect()
    }
}

pub fn of<'a>(
    place: usize,
    scope: &Scope,
    service: &'a Service,
    service_cluster: Option<&str>,
    draft: &mut Draft,
) -> Vec<Hit<'a>> {
    let Some(domain) = service.domain(&scope.domain) else {
        draft.lose(scope.filter.fault(format!(
            "uses the domain `{}`, which none of the service's files has",
            scope.domain.escape_debug()
        )));
        return Vec::new();
    };
    let mut hits = Vec::new();
    for rate_limit in &scope.rate_limits {
        let Some((variants, cost)) =
            draft.or_lose(actions::read(rate_limit, scope, service_cluster))
        else {
            continue;
        };
        for Variant { region, entries } in
            variants.into_iter().filter(|variant| !variant.entries.is_empty())
        {
            let (region, value) = (scope.region.and(&region), Value::Fixed(String::new()));
            let start = Hit {
                scope: place,
                origin: rate_limit.place(),
                descriptor: domain,
                parent_region: region.clone(),
                region,
                outer_values: Vec::new(),
                value,
                cost: cost.clone(),
                is_ever_replaced: false,
            };
            hits.extend(entries.iter().fold(vec![start], |reached, (key, value)| {
                reached.iter().flat_map(|hit| descend(hit, key, value, service)).collect()
            }));
        }
    }
    let replacing: Vec<(&[String], Region)> = hits
        .iter()
        .filter(|hit| !hit.descriptor.replaces.is_empty())
        .map(|hit| (hit.descriptor.replaces.as_slice(), hit.region.clone()))
        .collect();
    for hit in &mut hits {
        for (_, region) in replacing.iter().filter(|(names, _)| {
            hit.descriptor.name.as_ref().is_some_and(|name| names.contains(name))
        }) {
            (hit.region, hit.is_ever_replaced) = (hit.region.clone().minus(region), true);
        }
    }
    hits.retain(|hit| hit.descriptor.limit.is_some());
    hits
}

/// The service takes the first child that matches, and never goes back.
fn descend<'a>(parent: &Hit<'a>, key: &str, value: &Value, service: &'a Service) -> Vec<Hit<'a>> {
    let outer_values = if parent.descriptor.parent.is_some() {
        parent.counted_by().into_iter().cloned().collect()
    } else {
        Vec::new()
    };
    let (mut hits, mut earlier) = (Vec::new(), Vec::new());
    for child in service.children(parent.descriptor, key) {
        let selected = selector(child, value);
        let own = parent.region.and(&selected);
        // No two values are the same.
        let region = if child.value.is_empty() || child.is_wildcard() {
            earlier.iter().fold(own, Region::minus)
        } else {
            own
        };
        earlier.push(selected);
        if !region.is_empty() {
            hits.push(Hit {
                descriptor: child,
                region,
                parent_region: parent.region.clone(),
                outer_values: outer_values.clone(),
                value: value.clone(),
                ..parent.clone()
            });
        }
    }
    hits
}

/// The requests whose value the descriptor matches.
pub fn selector(descriptor: &Descriptor, value: &Value) -> Region {
    let (written, test) = (descriptor.value.as_str(), Comparison::glob(&descriptor.value));
    let unknown =
        |why| Region::unknown(format!("{}: {}: {why}", descriptor.place, descriptor.path));
    let network = |network: Option<IpNet>| {
        network
            .map_or(Region::default(), |network| Region::of("ip", [Comparison::Network(network)]))
    };
    match value {
        _ if written.is_empty() || written == "*" => Region::all(),
        Value::Fixed(text) => Region::all().expected(test.passes(text) == Some(true)),
        Value::Attribute(attribute) if reads_query(attribute, &test) => {
            unknown("has a query, which is no part of Weir's `path`")
        }
        Value::Attribute(attribute) if attribute != "ip" => Region::of(attribute, [test]),
        Value::Attribute(_) if !descriptor.is_wildcard() => {
            network(written.parse::<IpAddr>().ok().map(IpNet::from))
        }
        Value::Network(v4, v6) if !descriptor.is_wildcard() => {
            network(written.parse::<IpNet>().ok().filter(|it| {
                *it == it.trunc()
                    && i64::from(it.prefix_len()) == if it.addr().is_ipv4() { *v4 } else { *v6 }
            }))
        }
        Value::Attribute(_) if let Some(octets) = whole_octets(written) => network(Some(octets)),
        _ => unknown("is a wildcard on an address, and no CIDR"),
    }
}

/// Such as `10.1.*`.
fn whole_octets(pattern: &str) -> Option<IpNet> {
    let start = pattern.strip_suffix(".*")?;
    let count = start.split('.').count();
    format!("{start}{}/{}", ".0".repeat(4_usize.checked_sub(count)?), 8 * count).parse().ok()
}
