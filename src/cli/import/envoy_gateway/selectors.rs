//! A rule's `clientSelectors`. They are pooled: all must hold, apart from methods.

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;

use crate::import::comparison::{Comparison, Kind};
use crate::import::node::Node;
use crate::import::region::Region;

const FIELDS: [&str; 5] = ["headers", "methods", "path", "sourceCIDR", "queryParams"];
const UNKNOWN: &str = "has no equal among Weir's attributes and tests";

pub struct Selection {
    pub region: Region,
    /// The attributes that are `Distinct`.
    pub key: Vec<String>,
}

pub fn read(rule: &Node) -> Result<Selection> {
    let selectors = rule.list("clientSelectors");
    selectors.iter().try_for_each(|it| it.only(&FIELDS, UNKNOWN))?;
    let pooled = |name| selectors.iter().flat_map(|it| it.list(name)).collect::<Vec<_>>();
    for test in FIELDS.into_iter().flat_map(pooled) {
        test.only(&["type", "name", "value", "invert"], UNKNOWN)?;
    }

    let (mut regions, mut key) = (vec![methods(&pooled("methods"))?], Vec::new());
    for (list, family) in [("headers", "header"), ("queryParams", "query")] {
        for test in pooled(list) {
            let name = test.text("name").with_context(|| test.fault("has no `name`"))?;
            let name = if family == "header" { name.to_lowercase() } else { name };
            let attribute = match name.as_str() {
                "host" | ":authority" if family == "header" => "host".to_owned(),
                name => format!("{family}.{name}"),
            };
            let comparison = match test.text("type").as_deref() {
                None | Some("Exact") => Kind::Exact.of(value(&test)),
                Some("RegularExpression") => Kind::Regex.of(value(&test)),
                Some("Distinct") => Comparison::Present,
                Some(_) => bail!(test.fault(UNKNOWN)),
            };
            key.extend((comparison == Comparison::Present).then(|| attribute.clone()));
            regions.push(region(&test, &attribute, comparison));
        }
    }
    // Of several, only the last counts.
    if let Some(test) = pooled("path").last() {
        regions.push(region(test, "path", path(test)?));
    }
    if let Some(test) = pooled("sourceCIDR").last() {
        let network: IpNet = value(test).parse().ok().with_context(|| test.fault("is no CIDR"))?;
        regions.push(region(test, "ip", Comparison::Network(network.trunc())));
        key.extend(test.is("type", "Distinct").then(|| "ip".to_owned()));
    }
    Ok(Selection { region: regions.iter().fold(Region::all(), |all, it| all.and(it)), key })
}

fn value(test: &Node) -> String {
    test.text("value").unwrap_or_default()
}

fn region(test: &Node, attribute: &str, comparison: Comparison) -> Region {
    Region::of(attribute, [comparison]).expected(test.flag("invert") != Some(true))
}

fn methods(tests: &[Node]) -> Result<Region> {
    let mut any = if tests.is_empty() { Region::all() } else { Region::default() };
    for test in tests {
        let own = region(test, "method", Kind::Exact.of(value(test)));
        ensure!(
            any.and(&own).is_empty(),
            test.fault(
                "holds for a method that an earlier one does, so such a request is charged twice"
            )
        );
        any = any.or(own);
    }
    Ok(any)
}

fn path(test: &Node) -> Result<Comparison> {
    let text = value(test);
    let (start, has_query) = (text.trim_end_matches('/'), |sign| text.contains(sign));
    Ok(match test.text("type").as_deref().unwrap_or("PathPrefix") {
        "PathPrefix" if start.contains(['{', '}', '*']) => {
            Kind::Regex.of(regex_lite::escape(start) + "(/.*)?")
        }
        "PathPrefix" if !has_query("?") => Kind::Template.of(format!("{start}/**")),
        "Exact" if !has_query("?") => Kind::Exact.of(&text),
        "RegularExpression" if !has_query(r"\?") && !has_query("[?]") => Kind::Regex.of(&text),
        _ => bail!(
            test.fault("tests the query, which is no part of Weir's `path`; use `queryParams`")
        ),
    })
}
