//! The descriptors that one of Envoy's `rate_limits` sends, and what it charges.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use weir_core::policy::Attribute;
use weir_core::request::JWT_NAMESPACE;

use super::matchers;
use super::scopes::Scope;
use crate::import::comparison::{Comparison, Kind};
use crate::import::node::Node;
use crate::import::region::Region;

const MAX_VARIANTS: usize = 256;

#[derive(Clone, PartialEq)]
pub enum Value {
    Fixed(String),
    Attribute(String),
    /// The client's address, cut to so many bits for IPv4 and for IPv6.
    Network(i64, i64),
}

/// The requests that send a descriptor of one form.
#[derive(Clone)]
pub struct Variant {
    pub region: Region,
    pub entries: Vec<(String, Value)>,
}

/// The sum of what a request adds to one counter.
#[derive(Clone, Default, PartialEq)]
pub struct Cost {
    /// Whether some of it is asked for before the request goes on.
    is_checked: bool,
    fixed: i64,
    attributes: Vec<String>,
    afterwards: Vec<(&'static str, String)>,
}

/// `variants` are for the requests that the action lets through. The rest send no descriptor.
pub fn read(
    rate_limit: &Node,
    scope: &Scope,
    service_cluster: Option<&str>,
) -> Result<(Vec<Variant>, Cost)> {
    rate_limit.only(
        &[
            "actions",
            "stage",
            "disable_key",
            "hits_addend",
            "apply_on_stream_done",
            "x_ratelimit_option",
        ],
        "has no equal in a policy; for a limit from metadata, write `limit: {from: ...}`",
    )?;
    let cost = Cost::read(rate_limit, scope)?;
    let numbers = cost
        .attributes
        .iter()
        .map(|attribute| Region::of(attribute, [Kind::Regex.of("[0-9]{1,9}")]));
    let mut variants = vec![Variant {
        region: numbers.fold(Region::all(), |all, region| all.and(&region)),
        entries: Vec::new(),
    }];
    for action in rate_limit.list("actions") {
        let (kind, settings) = action.entries().next().with_context(|| action.fault("is empty"))?;
        let steps =
            read_action(&kind.replace('_', "").to_lowercase(), &settings, scope, service_cluster)?;
        let follow = |before: &Variant| {
            let joined = steps.iter().map(|step| Variant {
                region: before.region.and(&step.region),
                entries: [before.entries.as_slice(), &step.entries].concat(),
            });
            joined.filter(|variant| !variant.region.is_empty()).collect::<Vec<_>>()
        };
        variants = variants.iter().flat_map(follow).collect();
        ensure!(
            variants.len() <= MAX_VARIANTS,
            rate_limit.fault("has too many actions that may be skipped")
        );
    }
    Ok((variants, cost))
}

fn read_action(
    kind: &str,
    node: &Node,
    scope: &Scope,
    service_cluster: Option<&str>,
) -> Result<Vec<Variant>> {
    let entry = |region, usual_key: &str, value| Variant {
        region,
        entries: vec![(node.text("descriptor_key").unwrap_or(usual_key.to_owned()), value)],
    };
    let fixed = |region, usual_key| {
        let value = node.text("descriptor_value").unwrap_or_default();
        ensure!(value.matches('%').count() < 2, node.fault("may be a format string; use an action that reads the value, such as request_headers"));
        Ok(vec![entry(region, usual_key, Value::Fixed(value))])
    };
    let if_absent = |region, usual_key| match node.text("default_value") {
        Some(value) => Some(entry(region, usual_key, Value::Fixed(value))),
        None => (node.flag("skip_if_absent") == Some(true))
            .then_some(Variant { region, entries: Vec::new() }),
    };
    let reading = |attribute: String, usual_key| {
        let present = Region::of(&attribute, [Comparison::Present]);
        Ok([entry(present.clone(), usual_key, Value::Attribute(attribute))]
            .into_iter()
            .chain(if_absent(present.expected(false), usual_key))
            .collect())
    };
    let always = |key, value| Ok(vec![entry(Region::all(), key, value)]);
    let is_expected = node.flag("expect_match").unwrap_or(true);
    match kind {
        "generickey" => fixed(Region::all(), "generic_key"),
        "headervaluematch" => fixed(
            matchers::all(&node.list("headers"), matchers::header)?.expected(is_expected),
            "header_match",
        ),
        "queryparametervaluematch" => fixed(
            matchers::all(&node.list("query_parameters"), matchers::parameter)?
                .expected(is_expected),
            "query_match",
        ),
        "remoteaddressmatch" => fixed(
            matchers::all(&node.list("address_matcher"), matchers::addresses)?,
            "remote_address_match",
        ),
        "requestheaders" => reading(
            node.text("header_name")
                .as_deref()
                .and_then(matchers::header_attribute)
                .with_context(|| node.fault("is no attribute of Weir's"))?,
            "",
        ),
        "queryparameters" => reading(
            format!("query.{}", node.text("query_parameter_name").unwrap_or_default()),
            "query_param",
        ),
        "remoteaddress" => always("remote_address", Value::Attribute("ip".to_owned())),
        "maskedremoteaddress" => always(
            "masked_remote_address",
            Value::Network(
                node.number("v4_prefix_mask_len").unwrap_or(32),
                node.number("v6_prefix_mask_len").unwrap_or(128),
            ),
        ),
        "sourcecluster" => always(
            "source_cluster",
            Value::Fixed(
                service_cluster
                    .with_context(|| node.fault("is the proxy's own name; give --service-cluster"))?
                    .to_owned(),
            ),
        ),
        "destinationcluster" => always(
            "destination_cluster",
            scope.cluster.clone().map_or(Value::Attribute("cluster".to_owned()), Value::Fixed),
        ),
        "metadata" | "dynamicmetadata" => {
            let steps: Vec<String> = node
                .text("metadata_key.key")
                .into_iter()
                .chain(node.list("metadata_key.path").iter().filter_map(|step| step.text("key")))
                .collect();
            match node.text("source").as_deref() {
                None | Some("DYNAMIC") => reading(metadata_attribute(steps), ""),
                Some("ROUTE_ENTRY") => {
                    let value = scope.metadata.as_ref().and_then(|all| {
                        steps.iter().try_fold(all.value, |value, step| value.get(step))?.as_str()
                    });
                    let found = value
                        .filter(|value| !value.is_empty())
                        .map(|value| entry(Region::all(), "", Value::Fixed(value.to_owned())));
                    Ok(found.or_else(|| if_absent(Region::all(), "")).into_iter().collect())
                }
                Some(_) => bail!(node.fault("reads metadata that is no attribute of Weir's")),
            }
        }
        _ => bail!(node.fault("is an action with no equal among Weir's attributes")),
    }
}

fn metadata_attribute(steps: Vec<String>) -> String {
    match steps.as_slice() {
        [namespace, payload, claim @ ..]
            if namespace == JWT_NAMESPACE && payload == "payload" && !claim.is_empty() =>
        {
            Attribute::Jwt(claim.to_vec())
        }
        _ => Attribute::Metadata(steps),
    }
    .to_string()
}

impl Value {
    /// As a part of a rule's key.
    pub fn key_part(&self) -> Option<Json> {
        match self {
            Self::Fixed(_) => None,
            Self::Attribute(attribute) => Some(json!(attribute)),
            Self::Network(v4, v6) => {
                Some(json!({"from": "ip", "ipv4Prefix": v4, "ipv6Prefix": v6}))
            }
        }
    }
}

impl Cost {
    fn read(rate_limit: &Node, scope: &Scope) -> Result<Self> {
        let is_checked = rate_limit.flag("apply_on_stream_done") != Some(true);
        let mut cost = Self { is_checked, ..Self::default() };
        let Some(addend) = rate_limit.get("hits_addend").filter(|_| scope.is_embedded) else {
            return Ok(Self { fixed: 1, ..cost });
        };
        addend.only(&["number", "format"], "has no equal in a policy")?;
        let format = addend.text("format").unwrap_or_default();
        let metadata =
            |path: &str| metadata_attribute(path.split(':').map(str::to_owned).collect());
        match format.strip_prefix('%').and_then(|rest| rest.strip_suffix(")%")?.split_once('(')) {
            _ if format.is_empty() => cost.fixed = addend.number("number").unwrap_or(0),
            Some(("REQ" | "REQUEST_HEADER", name)) if is_checked => {
                cost.attributes.push(format!("header.{}", name.to_lowercase()))
            }
            Some(("DYNAMIC_METADATA", path)) if is_checked => cost.attributes.push(metadata(path)),
            Some(("RESP" | "RESPONSE_HEADER", name)) if !is_checked => {
                cost.afterwards.push(("header", name.to_lowercase()))
            }
            Some(("DYNAMIC_METADATA", path)) => cost.afterwards.push(("from", metadata(path))),
            _ => bail!(addend.fault(
                "has no equal among Weir's attributes; for a cost in a response's body, write `responseCost`"
            )),
        }
        Ok(cost)
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self {
            is_checked: self.is_checked || other.is_checked,
            fixed: self.fixed + other.fixed,
            attributes: [self.attributes.as_slice(), &other.attributes].concat(),
            afterwards: [self.afterwards.as_slice(), &other.afterwards].concat(),
        }
    }

    pub fn can_be_zero(&self) -> bool {
        self.fixed == 0
    }

    /// A rule's `cost` and `responseCost`. Fails with the reason why there are none.
    pub fn written(&self) -> Result<Json, String> {
        match (self.fixed, self.attributes.as_slice(), self.afterwards.as_slice()) {
            _ if !self.is_checked => Err(
                "is charged after the response and never checked before it, and a rule does both"
                    .to_owned(),
            ),
            (fixed, [], []) => Ok(json!({"cost": fixed})),
            (0, [attribute], []) => {
                Ok(json!({"cost": {"from": attribute, "default": 0, "min": 0}}))
            }
            (0, [], [(field, source)]) => {
                Ok(json!({"cost": 0, "responseCost": {*field: source, "default": 0}}))
            }
            _ => Err("is charged the sum of several amounts, and a rule's cost is one".to_owned()),
        }
    }
}
