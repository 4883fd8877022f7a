//! Makes one rule of all the hits on a descriptor, or on siblings that are a table of values.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json, json};

use super::actions::{Cost, Value};
use super::hits::{Hit, selector};
use super::scopes::Scope;
use super::service::{Descriptor, Service};
use crate::import::condition::{match_alone, match_and_except, one_or_list};
use crate::import::draft::Draft;
use crate::import::region::Region;
use crate::import::status;
use crate::output::merged;

/// A rule, before it is written.
struct Plan<'a> {
    hits: Vec<&'a Hit<'a>>,
    /// The one that gives it its own limit.
    descriptor: &'a Descriptor,
    region: Region,
    key: Vec<&'a Value>,
    cost: Cost,
    /// Each with the fields that it changes.
    overrides: Vec<(Region, Result<Json, String>)>,
}

pub fn add(hits: &[Hit], scopes: &[Scope], service: &Service, draft: &mut Draft) {
    let hits: Vec<&Hit> = hits.iter().filter(|hit| !hit.region.is_empty()).collect();
    let mut plans = Vec::new();
    for family in
        grouped(&hits, |hit| (hit.descriptor.parent, &hit.descriptor.key, &hit.outer_values))
    {
        let is_table = family.iter().all(|hit| {
            let is_charged_twice = family.iter().any(|other| {
                !std::ptr::eq(*other, *hit)
                    && (other.scope, other.descriptor.id) == (hit.scope, hit.descriptor.id)
            });
            (&hit.value, &hit.cost) == (&family[0].value, &family[0].cost)
                && hit.value.key_part().is_some()
                && !hit.is_ever_replaced
                && !is_charged_twice
        }) && family
            .iter()
            .all(|hit| scopes[hit.scope].filter.value == scopes[family[0].scope].filter.value);
        let fits_table =
            |hit: &Hit| is_table && !hit.descriptor.shares_threshold && !hit.descriptor.is_quota;
        for group in grouped(&family, |hit| {
            (
                hit.descriptor.is_shadow,
                (!fits_table(hit)).then(|| (hit.descriptor.id, hit.counted_by())),
            )
        }) {
            let has_several = group.iter().any(|hit| hit.descriptor.id != group[0].descriptor.id);
            plans.push(if has_several { table(group, service) } else { single(group) });
        }
    }
    if grouped(&hits, |hit| hit.descriptor.id).iter().any(|group| {
        group.iter().any(|hit| {
            hit.counted_by() != group[0].counted_by()
                && hit.counted_by().iter().any(|it| it.key_part().is_some())
        })
    }) {
        draft.differ("Where different attributes lead to one descriptor, each has its own counters. The service shares one if their values happen to be equal.");
    }
    plans.sort_by_key(|plan| plan.descriptor.id);
    for plan in &plans {
        let (descriptor, origins) = (
            plan.descriptor,
            plan.hits.iter().map(|hit| hit.origin.as_str()).collect::<BTreeSet<_>>(),
        );
        match plan.written(&scopes[plan.hits[0].scope], draft) {
            Ok(fields) => draft.add_rule(
                &plan.words(service),
                format!(
                    "{} ({}), sent by {}",
                    descriptor.path,
                    descriptor.place,
                    Vec::from_iter(origins).join(", ")
                ),
                fields,
            ),
            Err(reason) => {
                draft.lose(format!("{}: {}: {reason}", descriptor.place, descriptor.path))
            }
        }
        if plan
            .hits
            .iter()
            .any(|hit| refusal(&scopes[hit.scope]) != refusal(&scopes[plan.hits[0].scope]))
        {
            draft.lose(format!("{}: {}: is shared by filters that refuse or fail in different ways, and has the first one's", descriptor.place, descriptor.path));
        }
    }
}

fn grouped<'h, 'a, K: PartialEq>(
    hits: &[&'h Hit<'a>],
    key: impl Fn(&'h Hit<'a>) -> K,
) -> Vec<Vec<&'h Hit<'a>>> {
    let mut groups: Vec<(K, Vec<&Hit>)> = Vec::new();
    for hit in hits {
        let key = key(hit);
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(hit),
            None => groups.push((key, vec![hit])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

/// A request that sends the same descriptor twice pays for both.
fn single<'a>(hits: Vec<&'a Hit<'a>>) -> Plan<'a> {
    let mut layers: Vec<(Region, Cost)> = Vec::new();
    for hit in &hits {
        let both = layers
            .iter()
            .map(|(region, cost)| (region.and(&hit.region), cost.plus(&hit.cost)))
            .filter(|(region, _)| !region.is_empty());
        layers = both
            .chain(layers.iter().cloned())
            .chain([(hit.region.clone(), hit.cost.clone())])
            .collect();
        // The first layer that holds a request gives its cost.
        let covered: Vec<bool> = (0..layers.len())
            .map(|place| {
                layers[..place]
                    .iter()
                    .any(|(earlier, _)| layers[place].0.clone().minus(earlier).is_empty())
            })
            .collect();
        layers = layers
            .into_iter()
            .zip(covered)
            .filter(|(_, is_covered)| !is_covered)
            .map(|(layer, _)| layer)
            .collect();
    }
    let cost = layers.last().map(|(_, cost)| cost.clone()).unwrap_or_default();
    while layers.pop_if(|(_, other)| *other == cost).is_some() {}
    Plan {
        descriptor: hits[0].descriptor,
        region: hits.iter().flat_map(|hit| hit.region.0.clone()).collect(),
        key: hits[0].counted_by(),
        overrides: layers.into_iter().map(|(region, cost)| (region, cost.written())).collect(),
        cost,
        hits,
    }
}

/// The last sibling gives the rule its limit, and the earlier ones are its overrides.
fn table<'a>(hits: Vec<&'a Hit<'a>>, service: &'a Service) -> Plan<'a> {
    let (first, members): (&Hit, BTreeSet<usize>) =
        (hits[0], hits.iter().map(|hit| hit.descriptor.id).collect());
    let is_member = |descriptor: &Descriptor| members.contains(&descriptor.id);
    let mut siblings = service
        .children(service.get(first.descriptor.parent.unwrap_or_default()), &first.descriptor.key);
    while siblings.pop_if(|sibling| !is_member(sibling)).is_some() {}
    let select = |descriptor: &Descriptor| selector(descriptor, &first.value);
    let chosen: Region = siblings
        .iter()
        .filter(|sibling| is_member(sibling))
        .flat_map(|sibling| select(sibling).0)
        .collect();
    let descriptor = siblings.pop().unwrap_or(first.descriptor);
    // At the end of the list, one that repeats the rule's own limit changes nothing.
    while siblings
        .pop_if(|sibling| is_member(sibling) && sibling.limit == descriptor.limit)
        .is_some()
    {}
    let overrides = siblings
        .into_iter()
        .filter(|sibling| !select(sibling).and(&chosen).is_empty())
        .map(|sibling| {
            let fields = match (sibling.limit.filter(|_| is_member(sibling)), descriptor.limit) {
                (None, _) => json!({"unlimited": true}),
                (Some((limit, per)), Some((_, usual))) if per == usual => json!({"limit": limit}),
                (Some((limit, per)), _) => json!({"limits": {"limit": limit, "per": per}}),
            };
            (select(sibling), Ok(fields))
        });
    Plan {
        descriptor,
        region: hits
            .iter()
            .flat_map(|hit| hit.parent_region.0.clone())
            .collect::<Region>()
            .and(&chosen),
        key: first.outer_values.iter().chain([&first.value]).collect(),
        cost: first.cost.clone(),
        overrides: overrides.collect(),
        hits,
    }
}

/// What the filter's settings say of any rule.
fn refusal(Scope { filter, .. }: &Scope) -> Json {
    let status = filter.text("rate_limited_status.code").and_then(|code| status(&code));
    // It keeps a calling Envoy from retrying.
    let mark = (filter.flag("disable_x_envoy_ratelimited_header") != Some(true))
        .then(|| ("x-envoy-ratelimited".to_owned(), json!("true")));
    let headers: Map<String, Json> = filter
        .list("response_headers_to_add")
        .iter()
        .filter_map(|it| Some((it.text("header.key")?, json!(it.text("header.value")?))))
        .chain(mark)
        .collect();
    let fields = [
        status.filter(|status| *status >= 400).map(|status| ("status", json!(status))),
        (!headers.is_empty()).then(|| ("headers", headers.into())),
    ];
    let refusal: Map<String, Json> =
        fields.into_iter().flatten().map(|(name, value)| (name.to_owned(), value)).collect();
    json!({
        "onRedisError": if filter.flag("failure_mode_deny") == Some(true) { "deny" } else { "allow" },
        "refusal": (!refusal.is_empty()).then_some(refusal),
        "responseHeaders": filter.text("enable_x_ratelimit_headers").is_none_or(|style| style == "OFF").then_some("none"),
    })
}

impl Plan<'_> {
    fn written(&self, scope: &Scope, draft: &mut Draft) -> Result<Json, String> {
        let (limit, per) = self.descriptor.limit.unwrap_or_default();
        if self.descriptor.is_quota {
            return Err(
                "has `quota_mode`, which refuses only when several limits are all spent".to_owned()
            );
        }
        let key: Vec<Json> = self.key.iter().filter_map(|value| value.key_part()).collect();
        let overrides = self.overrides.iter().map(|(region, fields)| {
            Ok(merged(json!({"match": match_alone(region)?}), fields.clone()?))
        });
        let overrides = overrides.collect::<Result<Vec<Json>, String>>()?;
        let mut cost = self.cost.written()?;
        if cost["cost"] == 1 {
            cost["cost"] = Json::Null;
        }
        let limit = json!({"key": (!key.is_empty()).then(|| one_or_list(key.clone())), "algorithm": "fixedWindow", "timeZone": "UTC", "limit": limit, "per": per});
        let rest = json!({"overrides": (!overrides.is_empty()).then_some(overrides), "shadow": self.descriptor.is_shadow.then_some(true)});
        let fields = [limit, cost, rest, refusal(scope)]
            .into_iter()
            .fold(match_and_except(&self.region)?.into(), merged);

        if key.contains(&json!("ip")) {
            draft.settings.insert("clientIp".to_owned(), json!({"ipv6Prefix": 128}));
        }
        if self.hits.iter().any(|hit| hit.cost.can_be_zero()) {
            draft.differ("A request that costs 0 needs one unit left. The service lets it pass at exactly the limit.");
        }
        if self
            .hits
            .iter()
            .any(|hit| matches!(hit.descriptor.limit, Some((_, "1w" | "1mo" | "1y"))))
        {
            draft.differ("Weeks begin on Monday, and months and years follow the calendar. The service counts 7, 30 and 365 days from 1970.");
        }
        draft.differ(match fields["onRedisError"] == "deny" {
            true => "Without Redis, `onRedisError: deny` answers 503 and not 500. Remove it to keep limiting in an outage.",
            false => "Without Redis, `onRedisError: allow` passes everything, as before. Remove it to keep limiting in an outage.",
        });
        Ok(fields)
    }

    /// A value says more than its key, and Envoy's usual keys say nothing. A table is named by its key.
    fn words(&self, service: &Service) -> String {
        let is_table = self.hits.iter().any(|hit| hit.descriptor.id != self.descriptor.id);
        let line = std::iter::successors(Some(self.descriptor), |it| Some(service.get(it.parent?)))
            .filter(|it| it.parent.is_some());
        let mut words: Vec<String> = line
            .map(|it| match it.key.as_str() {
                key if is_table && it.id == self.descriptor.id => key.to_owned(),
                "generic_key" | "header_match" | "query_match" => it.value.clone(),
                key if it.value.starts_with(key) => it.value.clone(),
                key => format!("{key} {}", it.value),
            })
            .collect();
        words.reverse();
        words.extend(self.key.iter().filter_map(|value| {
            if let Value::Fixed(text) = value { Some(text.clone()) } else { None }
        }));
        self.descriptor.name.clone().filter(|_| !is_table).unwrap_or(words.join(" "))
    }
}
