//! Envoy's ways of matching a request, as regions.

use anyhow::{Context, Error, Result, ensure};
use ipnet::IpNet;

use crate::import::comparison::{Comparison, Kind};
use crate::import::node::Node;
use crate::import::region::Region;
use crate::input::yaml::is_same_name;

const NO_ATTRIBUTE: &str = "has no equal among Weir's attributes and tests";

/// `otherwise` stands in for each part that cannot be translated.
pub fn route(node: &Node, otherwise: impl Fn(Error) -> Region) -> Region {
    let ignores_case = node.flag("case_sensitive") == Some(false);
    let part = |name: &str, field: &Node| {
        let path = |test: Comparison| tested("path", test.ignoring_case(ignores_case), field);
        let is = |known| is_same_name(name, known);
        match () {
            () if is("case_sensitive") => Ok(Region::all()),
            () if is("prefix") => path(Kind::Prefix.of(field.as_text())),
            () if is("path") => path(Kind::Exact.of(field.as_text())),
            () if is("path_separated_prefix") => path(Kind::Template.of(field.as_text() + "/**")),
            () if is("safe_regex") => {
                tested("path", Kind::Regex.of(field.text("regex").unwrap_or_default()), field)
            }
            () if is("path_match_policy") => Ok(Region::of(
                "path",
                [uri_template(
                    &field
                        .text("typed_config.path_template")
                        .with_context(|| field.fault(NO_ATTRIBUTE))?,
                )],
            )),
            () if is("connect_matcher") => Ok(Region::of("method", [Kind::Exact.of("CONNECT")])),
            () if is("grpc") => Ok(Region::of(
                "header.content-type",
                [Kind::Exact.of("application/grpc"), Kind::Prefix.of("application/grpc+")],
            )),
            () if is("headers") => all(&field.items(), header),
            () if is("query_parameters") => all(&field.items(), parameter),
            () => Err(field.fault(NO_ATTRIBUTE)),
        }
    };
    node.entries().fold(Region::all(), |region, (name, field)| {
        region.and(&part(name, &field).unwrap_or_else(&otherwise))
    })
}

pub fn all(nodes: &[Node], read: fn(&Node) -> Result<Region>) -> Result<Region> {
    nodes.iter().try_fold(Region::all(), |region, node| Ok(region.and(&read(node)?)))
}

pub fn header_attribute(name: &str) -> Option<String> {
    Some(match name.to_lowercase().as_str() {
        ":path" => "path".to_owned(),
        ":method" => "method".to_owned(),
        ":authority" | "host" => "host".to_owned(),
        other if other.is_empty() || other.starts_with(':') => return None,
        other => format!("header.{other}"),
    })
}

pub fn header(node: &Node) -> Result<Region> {
    let attribute = node
        .text("name")
        .as_deref()
        .and_then(header_attribute)
        .filter(|_| node.get("range_match").is_none());
    let attribute = attribute.with_context(|| node.fault(NO_ATTRIBUTE))?;
    let (is_inverted, present) =
        (node.flag("invert_match") == Some(true), Region::of(&attribute, [Comparison::Present]));
    let missing_is_empty = node.flag("treat_missing_header_as_empty") == Some(true);
    let older = Kind::OF_ENVOY
        .iter()
        .find_map(|(name, kind)| Some(text_test(*kind, &node.get(&format!("{name}_match"))?)));
    let Some(test) = node
        .get("string_match")
        .map(|matcher| string(&matcher))
        .transpose()?
        .or(older.filter(|test| *test != Kind::Exact.of("")))
    else {
        let subject = if missing_is_empty { Region::all() } else { present };
        return Ok(subject.expected(node.flag("present_match").unwrap_or(true) != is_inverted));
    };
    // Inverted or not, a test fails on a missing header.
    let passes_if_missing = missing_is_empty && test.passes("") == Some(!is_inverted);
    let region = present.and(&tested(&attribute, test, node)?.expected(!is_inverted));
    Ok(if passes_if_missing { region.or(present.expected(false)) } else { region })
}

pub fn parameter(node: &Node) -> Result<Region> {
    let attribute = format!("query.{}", node.text("name").unwrap_or_default());
    match node.get("string_match") {
        Some(matcher) => Ok(Region::of(&attribute, [string(&matcher)?])),
        None => Ok(Region::of(&attribute, [Comparison::Present])
            .expected(node.flag("present_match").unwrap_or(true))),
    }
}

pub fn addresses(node: &Node) -> Result<Region> {
    let range = |range: &Node| {
        let text = format!(
            "{}/{}",
            range.text("address_prefix").unwrap_or_default(),
            range.number("prefix_len").unwrap_or(0)
        );
        Ok(Comparison::Network(
            text.parse::<IpNet>().ok().with_context(|| range.fault("is no CIDR"))?.trunc(),
        ))
    };
    let ranges = node.list("ranges").iter().map(range).collect::<Result<Vec<_>>>()?;
    Ok(Region::of("ip", ranges).expected(node.flag("invert_match") != Some(true)))
}

/// Envoy's `:path` has the query, and Weir's `path` does not.
pub fn reads_query(attribute: &str, test: &Comparison) -> bool {
    attribute == "path"
        && matches!(test, Comparison::Text { kind, text, .. } if text.contains(if *kind == Kind::Regex { "\\?" } else { "?" }))
}

fn tested(attribute: &str, test: Comparison, node: &Node) -> Result<Region> {
    ensure!(
        !reads_query(attribute, &test),
        node.fault("tests the query as part of the path; use `query_parameters`")
    );
    Ok(Region::of(attribute, [test]))
}

fn string(node: &Node) -> Result<Comparison> {
    let found = Kind::OF_ENVOY.iter().find_map(|(name, kind)| Some((*kind, node.get(name)?)));
    let (kind, value) = found.with_context(|| node.fault(NO_ATTRIBUTE))?;
    Ok(text_test(kind, &value)
        .ignoring_case(kind != Kind::Regex && node.flag("ignore_case") == Some(true)))
}

fn text_test(kind: Kind, value: &Node) -> Comparison {
    kind.of(value.text("regex").unwrap_or(value.as_text()))
}

/// `*` and `{name}` are one segment, `**` is the rest, and `{name=PATTERN}` is the pattern.
fn uri_template(template: &str) -> Comparison {
    let pieces = template.split(['{', '}']).enumerate();
    let glob: String = pieces
        .map(|(place, piece)| {
            if place % 2 == 0 {
                piece
            } else {
                piece.split_once('=').map_or("*", |(_, pattern)| pattern)
            }
        })
        .collect();
    Kind::Regex.of(regex_lite::escape(&glob).replace(r"\*\*", ".*").replace(r"\*", "[^/]+"))
}
