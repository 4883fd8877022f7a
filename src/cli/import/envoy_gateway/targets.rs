//! Which policy's limits hold on which routes. Envoy Gateway names each route
//! `KIND/NAMESPACE/NAME/rule/R/match/M/HOST`, so Weir need not repeat its matching.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use weir_core::policy::shown;

use crate::import::comparison::{Comparison, Kind};
use crate::import::draft::Draft;
use crate::import::node::Node;
use crate::import::region::Region;

const ROUTE_KINDS: [&str; 2] = ["HTTPRoute", "GRPCRoute"];

/// A policy's `global` or `local`, and where it holds.
pub struct Section<'a> {
    pub policy: String,
    pub is_local: bool,
    pub node: Node<'a>,
    pub region: Region,
}

/// From the most specific, which wins.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    /// Each by the start of its routes' names.
    RouteRule(String),
    Route(String),
    Gateway(String),
}

/// Gives the Gateway's name too, or else a namespace.
pub fn limits<'a>(
    resources: &[Node<'a>],
    gateway: Option<&str>,
    draft: &mut Draft,
) -> Result<(String, Vec<Section<'a>>)> {
    let mut attached: Vec<(Target, &Node)> = Vec::new();
    for policy in resources.iter().filter(|it| it.is("kind", "BackendTrafficPolicy")) {
        let targets = targets(policy, resources).into_iter().filter_map(|it| draft.or_lose(it));
        attached.extend(targets.map(|target| (target, policy)));
    }
    attached.retain(|(target, _)| match (target, gateway) {
        (Target::Gateway(name), Some(wanted)) => name == wanted,
        _ => true,
    });
    let name_of = |(target, _): &(Target, _)| {
        if let Target::Gateway(name) = target { Some(name.clone()) } else { None }
    };
    let gateways = Vec::from_iter(attached.iter().filter_map(name_of).collect::<BTreeSet<_>>());
    ensure!(
        gateways.len() < 2,
        "there are policies for the Gateways {}; import one at a time with --gateway",
        shown(&gateways.join(", "))
    );
    // Of two for one target, the older wins.
    attached.sort_by_key(|(target, it)| {
        (target.clone(), it.text("metadata.creationTimestamp"), it.text("metadata.name"))
    });
    let parent = attached.iter().find(|it| name_of(it).is_some()).map(|(_, policy)| *policy);

    let (mut taken, mut all) = (Region::of("route", unforwarded(resources)), Vec::<Section>::new());
    for (target, policy) in &attached {
        let own = match target {
            Target::RouteRule(start) | Target::Route(start) => {
                Region::of("route", [Kind::Prefix.of(start)])
            }
            Target::Gateway(_) => Region::all(),
        };
        let region = own.clone().minus(&taken);
        taken = taken.or(own);
        if region.is_empty() {
            draft.differ(format!(
                "The policy at {} has a target on which it has no effect.",
                policy.place()
            ));
        }
        let parent = parent.filter(|_| !matches!(target, Target::Gateway(_)));
        for section in merged(policy, parent, &region, draft) {
            match all.iter_mut().find(|it| std::ptr::eq(it.node.value, section.node.value)) {
                Some(known) => known.region = std::mem::take(&mut known.region).or(section.region),
                None => all.push(section),
            }
        }
    }
    let first_namespace = attached.first().map(|(_, policy)| namespace(policy));
    let domain = gateway.map(str::to_owned).or(gateways.first().cloned()).or(first_namespace);
    Ok((domain.unwrap_or("gateway".to_owned()), all))
}

fn namespace(resource: &Node) -> String {
    resource.text("metadata.namespace").unwrap_or("default".to_owned())
}

/// The start of the names of a resource's routes.
fn route_name(kind: &str, namespace: &str, name: &str) -> String {
    format!("{}/{namespace}/{name}/", kind.to_lowercase())
}

/// Redirects and direct responses are not limited.
fn unforwarded(resources: &[Node]) -> Vec<Comparison> {
    let mut starts = Vec::new();
    for route in resources {
        let Some(kind) = route.text("kind").filter(|it| ROUTE_KINDS.contains(&it.as_str())) else {
            continue;
        };
        let name =
            route_name(&kind, &namespace(route), &route.text("metadata.name").unwrap_or_default());
        let rules = route.list("spec.rules").into_iter().enumerate();
        let answered = rules.filter(|(_, rule)| rule.list("backendRefs").is_empty());
        starts.extend(answered.map(|(number, _)| Kind::Prefix.of(format!("{name}rule/{number}/"))));
    }
    starts
}

fn targets(policy: &Node, resources: &[Node]) -> Vec<Result<Target>> {
    let neighbours = Neighbours { namespace: namespace(policy), resources };
    // One for another protocol's route displaces no limit.
    let bears = |it: &&Node| {
        policy.get("spec.rateLimit").is_some()
            || !["TCPRoute", "UDPRoute", "TLSRoute"].iter().any(|kind| it.is("kind", kind))
    };
    let references = [policy.list("spec.targetRef"), policy.list("spec.targetRefs")].concat();
    let named = (references.iter().filter(bears))
        .map(|it| neighbours.target(it, it.text("name").unwrap_or_default()));
    let selectors = policy.list("spec.targetSelectors");
    named.chain(selectors.iter().filter(bears).flat_map(|it| neighbours.selected_by(it))).collect()
}

/// What a policy can have as a target: the resources of its own namespace.
struct Neighbours<'a> {
    namespace: String,
    resources: &'a [Node<'a>],
}

impl<'a> Neighbours<'a> {
    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &'a Node<'a>> {
        self.resources
            .iter()
            .filter(move |it| it.is("kind", kind) && namespace(it) == self.namespace)
    }

    fn selected_by(&self, selector: &Node) -> Vec<Result<Target>> {
        let known = ["group", "kind", "matchLabels", "matchExpressions"];
        let unread = selector.only(&known, "is a way of selecting that is not read").err();
        let kind = selector.text("kind").unwrap_or_default();
        let chosen = (self.of_kind(&kind).filter(|it| selects(selector, it)))
            .map(|it| self.target(selector, it.text("metadata.name").unwrap_or_default()));
        let mut targets: Vec<_> = unread.map(Err).into_iter().chain(chosen).collect();
        if targets.is_empty() {
            targets
                .push(Err(selector.fault("selects nothing in these files; give the routes too")));
        }
        targets
    }

    fn target(&self, reference: &Node, name: String) -> Result<Target> {
        let kind = reference.text("kind").unwrap_or_default();
        let resource = self.of_kind(&kind).find(|it| it.is("metadata.name", &name));
        let place_among = |list: &str, section: &str| {
            let items = resource?.list(list);
            Some((items.iter().position(|it| it.is("name", section))?, items.len()))
        };
        let start = route_name(&kind, &self.namespace, &name);
        match (kind.as_str(), reference.text("sectionName")) {
            ("Gateway", None) => Ok(Target::Gateway(name)),
            ("Gateway", Some(listener))
                if place_among("spec.listeners", &listener) == Some((0, 1)) =>
            {
                Ok(Target::Gateway(name))
            }
            ("HTTPRoute" | "GRPCRoute", None) => Ok(Target::Route(start)),
            ("HTTPRoute" | "GRPCRoute", Some(rule)) => place_among("spec.rules", &rule)
                .map(|(number, _)| Target::RouteRule(format!("{start}rule/{number}/")))
                .with_context(|| {
                    reference.fault("names a rule of a route that is not in these files")
                }),
            _ => bail!(reference.fault(
                "is no HTTP route and no whole Gateway, and Weir cannot tell listeners apart"
            )),
        }
    }
}

fn selects(selector: &Node, resource: &Node) -> bool {
    let labels = resource.get("metadata.labels");
    let label = |name: &str| {
        labels.iter().flat_map(Node::entries).find(|it| it.0 == name).map(|it| it.1.as_text())
    };
    let holds = |expression: &Node| {
        let value = label(&expression.text("key").unwrap_or_default());
        let is_listed = expression.list("values").iter().any(|it| Some(it.as_text()) == value);
        match expression.text("operator").unwrap_or_default().as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            operator => value.is_some() == (operator == "Exists"),
        }
    };
    selector
        .get("matchLabels")
        .iter()
        .flat_map(Node::entries)
        .all(|(name, it)| label(name) == Some(it.as_text()))
        && selector.list("matchExpressions").iter().all(holds)
}

/// A route's policy replaces the Gateway's whole, unless it has `mergeType`.
fn merged<'a>(
    policy: &Node<'a>,
    parent: Option<&Node<'a>>,
    region: &Region,
    draft: &mut Draft,
) -> Vec<Section<'a>> {
    let section = |policy: &Node<'a>, name: &str| {
        let limits = policy.get("spec.rateLimit")?;
        let is_used = limits.text("type").is_none_or(|kind| kind.eq_ignore_ascii_case(name));
        Some(Section {
            policy: policy.text("metadata.name").unwrap_or_default(),
            is_local: name == "local",
            node: limits.get(name).filter(|_| is_used)?,
            region: region.clone(),
        })
    };
    if let Some(limits) = policy.get("spec.rateLimit") {
        draft.or_lose(limits.only(&["type", "global", "local"], "has no equal in a policy"));
    }
    let parent = parent.filter(|_| policy.get("spec.mergeType").is_some());
    let mut sections = Vec::new();
    for name in ["local", "global"] {
        match (section(policy, name), parent.and_then(|it| section(it, name))) {
            (Some(own), Some(_)) if policy.is("spec.mergeType", "JSONMerge") => sections.push(own),
            (Some(own), Some(_)) if own.is_local => {
                draft.lose(
                    own.node.fault("is merged with the Gateway's local limits, which is not read"),
                );
                sections.push(own);
            }
            (Some(own), Some(inherited)) => {
                draft.differ("A Gateway's shared rule has one counter. Envoy Gateway gives it another on a route that merges shared rules of its own with it.");
                sections.extend([own, inherited]);
            }
            (own, inherited) => sections.extend(own.into_iter().chain(inherited)),
        }
    }
    sections
}
