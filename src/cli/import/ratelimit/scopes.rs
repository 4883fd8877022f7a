//! Which of Envoy's `rate_limits` hold for which requests.

use serde_json::{Value, json};

use super::proxies::{Host, Manager, Route, unwrapped};
use crate::import::comparison::{Comparison, Kind};
use crate::import::draft::Draft;
use crate::import::node::Node;
use crate::import::region::Region;

/// All that the filter has. Each is translated, named as a difference, or bears on no verdict.
const FILTER_FIELDS: [&str; 19] = [
    "@type",
    "domain",
    "stage",
    "request_type",
    "timeout",
    "failure_mode_deny",
    "failure_mode_deny_percent",
    "rate_limited_as_resource_exhausted",
    "rate_limit_service",
    "enable_x_ratelimit_headers",
    "disable_x_envoy_ratelimited_header",
    "rate_limited_status",
    "response_headers_to_add",
    "status_on_error",
    "stat_prefix",
    "filter_enabled",
    "filter_enforced",
    "rate_limits",
    "metadata_namespace",
];

/// The requests for which one filter sends the same descriptors.
pub struct Scope<'a> {
    pub region: Region,
    /// The filter's settings.
    pub filter: Node<'a>,
    pub domain: String,
    pub rate_limits: Vec<Node<'a>>,
    /// Whether those stand in the filter's own settings, where alone `hits_addend` is read.
    pub is_embedded: bool,
    /// The route's, if an action reads them and they are known.
    pub cluster: Option<String>,
    pub metadata: Option<Node<'a>>,
}

impl Scope<'_> {
    fn sends_the_same_as(&self, other: &Self) -> bool {
        let facts = |scope: &Self| {
            (
                scope.filter.value,
                scope.is_embedded,
                scope.metadata.as_ref().map(|it| it.value),
                scope.rate_limits.iter().map(|it| it.value).collect::<Vec<_>>(),
            )
        };
        (&self.domain, &self.cluster) == (&other.domain, &other.cluster)
            && facts(self) == facts(other)
    }
}

pub fn of<'a>(managers: &[Manager<'a>], draft: &mut Draft) -> Vec<Scope<'a>> {
    let mut all: Vec<(&Manager, Vec<Scope>)> = Vec::new();
    for manager in managers {
        let mut scopes: Vec<Scope> = Vec::new();
        for filter in &manager.filters {
            check_filter(filter, draft);
            let first = scopes.len();
            for scope in host_regions(&manager.hosts)
                .iter()
                .zip(&manager.hosts)
                .flat_map(|(region, host)| in_host(filter, host, region, draft))
                .collect::<Vec<_>>()
            {
                match scopes[first..].iter_mut().find(|known| known.sends_the_same_as(&scope)) {
                    Some(known) => {
                        known.region = std::mem::take(&mut known.region).or(scope.region)
                    }
                    None => scopes.push(scope),
                }
            }
        }
        let is_same = |others: &[Scope]| {
            others.len() == scopes.len()
                && others
                    .iter()
                    .zip(&scopes)
                    .all(|(a, b)| a.sends_the_same_as(b) && a.region == b.region)
        };
        if all.iter().any(|(_, others)| is_same(others)) {
            continue;
        }
        let domains = |manager: &Manager| {
            manager
                .hosts
                .iter()
                .flat_map(|host| &host.domains)
                .map(|domain| without_port(domain))
                .collect::<Vec<_>>()
        };
        let overlaps = |other: &Manager| {
            domains(manager).iter().any(|own| {
                own == "*" || domains(other).iter().any(|domain| domain == own || domain == "*")
            })
        };
        if let Some((other, _)) = all.iter().find(|(other, _)| overlaps(other)) {
            let (first, second) = (other.listener.escape_debug(), manager.listener.escape_debug());
            draft.lose(manager.filters[0].fault(format!("`{first}` and `{second}` have different limits for the same hosts, and one policy would give each the other's; import one at a time with --listener")));
        }
        all.push((manager, scopes));
    }
    all.into_iter().flat_map(|(_, scopes)| scopes).collect()
}

fn settings_of<'a>(filter: &Node<'a>) -> Node<'a> {
    filter.get("typed_config").map_or(filter.clone(), unwrapped)
}

fn check_filter(filter: &Node, draft: &mut Draft) {
    let settings = settings_of(filter);
    draft.or_lose(settings.only(&FILTER_FIELDS, "has no equal in a policy"));
    if settings.flag("rate_limited_as_resource_exhausted") != Some(true) {
        draft.differ("A gRPC caller is refused with RESOURCE_EXHAUSTED, and not UNAVAILABLE, so it does not retry by default.");
    }
    if let Some(status) = settings.get("status_on_error") {
        draft.differ(format!(
            "`status_on_error` ({}) is not kept: `onRedisError: deny` answers 503.",
            status.place()
        ));
    }
    for name in ["filter_enabled", "filter_enforced", "failure_mode_deny_percent"] {
        let is_always = |it: &Node| {
            it.number("default_value.numerator") >= Some(100)
                && it.text("default_value.denominator").is_none_or(|unit| unit == "HUNDRED")
        };
        if let Some(share) =
            settings.get(name).filter(|share| !is_always(share) || name.starts_with("failure"))
        {
            draft.lose(share.fault("holds for a share of the requests, and a rule holds for all"));
        }
    }
}

fn without_port(domain: &str) -> String {
    let host = domain
        .rsplit_once(':')
        .filter(|(_, port)| *port == "*" || port.parse::<u16>().is_ok())
        .map_or(domain, |(host, _)| host);
    host.trim_end_matches('.').to_lowercase()
}

/// Envoy tries exact names, then the longest suffix, then the longest prefix, then `*`.
fn host_regions(hosts: &[Host]) -> Vec<Region> {
    let mut domains: Vec<(String, usize)> = hosts
        .iter()
        .enumerate()
        .flat_map(|(place, host)| {
            host.domains.iter().map(move |domain| (without_port(domain), place))
        })
        .collect();
    domains.sort_by_key(|(domain, _)| {
        (
            domain.ends_with('*'),
            domain.starts_with('*'),
            std::cmp::Reverse(domain.contains('*').then_some(domain.len())),
        )
    });
    let mut regions = vec![Region::default(); hosts.len()];
    for (rank, (domain, place)) in domains.iter().enumerate() {
        let own = Comparison::glob(domain);
        let earlier = domains[..rank]
            .iter()
            .filter(|(_, other)| other != place)
            .map(|(other, _)| Comparison::glob(other))
            .filter(|other| !other.excludes(&own));
        let region = Region::of("host", [own.clone()]).minus(&Region::of("host", earlier));
        regions[*place] = std::mem::take(&mut regions[*place]).or(region);
    }
    regions
}

/// The first route that matches wins, which matters only between routes with different limits.
fn in_host<'a>(
    filter: &Node<'a>,
    host: &Host<'a>,
    region: &Region,
    draft: &mut Draft,
) -> Vec<Scope<'a>> {
    let internal = Region::of("header.x-envoy-internal", [Kind::Exact.of("true")]);
    let region = match settings_of(filter).text("request_type").as_deref() {
        Some(kind @ ("internal" | "external")) => {
            region.and(&internal.expected(kind == "internal"))
        }
        _ => region.clone(),
    };
    let scopes: Vec<Option<Scope>> =
        host.routes.iter().map(|route| on_route(filter, host, route, draft)).collect();
    let regions: Vec<Region> = scopes
        .iter()
        .enumerate()
        .map(|(place, scope)| {
            let Some(scope) = scope else { return Region::default() };
            let earlier = host.routes[..place].iter().zip(&scopes).filter(|(_, other)| {
                other.as_ref().is_none_or(|other| !other.sends_the_same_as(scope))
            });
            earlier
                .fold(region.and(&scope.region), |region, (route, _)| region.minus(&route.matches))
        })
        .collect();
    scopes
        .into_iter()
        .zip(regions)
        .filter_map(|(scope, region)| Some(Scope { region, ..scope? }))
        .filter(|scope| !scope.region.is_empty())
        .collect()
}

fn on_route<'a>(
    filter: &Node<'a>,
    host: &Host<'a>,
    route: &Route<'a>,
    draft: &mut Draft,
) -> Option<Scope<'a>> {
    let (name, settings) = (filter.text("name").unwrap_or_default(), settings_of(filter));
    let own_of = |node: &Node<'a>| {
        node.get("typed_per_filter_config")?
            .entries()
            .find(|(other, _)| *other == name)
            .map(|(_, own)| own)
    };
    let action = |path: &str| {
        route.settings.iter().rev().find_map(|node| node.get(&format!("route.{path}")))
    };
    if let Some(own) = action("weighted_clusters.clusters")
        .iter()
        .flat_map(Node::items)
        .find_map(|cluster| own_of(&cluster))
    {
        draft.lose(own.fault("is for one weighted cluster, which is not read"));
    }
    let layers: Vec<Node> =
        host.settings.iter().chain(&route.settings).filter_map(own_of).collect();
    let is_disabled = layers.last().unwrap_or(filter).flag("disabled") == Some(true);
    let own = layers
        .iter()
        .rev()
        .find_map(|layer| {
            if layer.text("@type")?.ends_with(".FilterConfig") {
                layer.get("config")
            } else {
                Some(layer.clone())
            }
        })
        .map(unwrapped);

    let embedded = own
        .iter()
        .chain([&settings])
        .map(|node| node.list("rate_limits"))
        .find(|list| !list.is_empty());
    let of_route: Vec<Node> =
        route.settings.iter().flat_map(|node| node.list("route.rate_limits")).collect();
    let includes_host = match own.as_ref().and_then(|own| own.text("vh_rate_limits")).as_deref() {
        _ if action("include_vh_rate_limits").is_some_and(|flag| flag.value == &json!(true)) => {
            true
        }
        Some("INCLUDE") => true,
        Some("IGNORE") => false,
        _ => of_route.is_empty(),
    };
    let of_host =
        host.settings.iter().filter(|_| includes_host).flat_map(|node| node.list("rate_limits"));
    let in_stage = of_route
        .into_iter()
        .chain(of_host)
        .filter(|it| it.number("stage").unwrap_or(0) == settings.number("stage").unwrap_or(0));
    let (is_embedded, rate_limits) =
        (embedded.is_some(), embedded.unwrap_or_else(|| in_stage.collect()));
    for option in rate_limits.iter().filter_map(|it| it.get("x_ratelimit_option")) {
        draft.differ(format!(
            "`x_ratelimit_option` ({}) is not kept: set that rule's `responseHeaders`.",
            option.place()
        ));
    }
    let text = rate_limits
        .iter()
        .map(|it| it.value.clone())
        .collect::<Value>()
        .to_string()
        .replace('_', "")
        .to_lowercase();
    (route.forwards && !is_disabled && !rate_limits.is_empty()).then(|| Scope {
        region: route.matches.clone(),
        domain: own
            .and_then(|own| own.text("domain"))
            .or(settings.text("domain"))
            .unwrap_or_default(),
        filter: settings,
        rate_limits,
        is_embedded,
        cluster: action("cluster")
            .filter(|_| text.contains("destinationcluster"))
            .map(|cluster| cluster.as_text()),
        metadata: route
            .settings
            .iter()
            .rev()
            .find_map(|node| node.get("metadata.filter_metadata"))
            .filter(|_| text.contains("routeentry")),
    })
}
