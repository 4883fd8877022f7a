//! A route's predicate, as a region.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;

use super::definition::Definition;
use crate::import::comparison::{Comparison, Kind};
use crate::import::region::Region;

pub fn read(predicate: &Definition, base_path: &str) -> Result<Region> {
    let field = |family: &str, own_name| {
        let name = predicate
            .named_or_at(own_name, 0)
            .with_context(|| predicate.node.fault("has no name"))?;
        let name = if family == "header" { name.to_lowercase() } else { name.to_owned() };
        let test = match predicate.named_or_at("regexp", 1) {
            None => Comparison::Present,
            Some(text) if text.chars().all(|it| it.is_alphanumeric() || "-_/ ".contains(it)) => {
                Kind::Exact.of(text)
            }
            Some(regex) => Kind::Regex.of(regex),
        };
        Ok(Region::of(&format!("{family}.{name}"), [test]))
    };
    match predicate.name.as_str() {
        "Path" => {
            let patterns = predicate
                .listed(&["patterns", "pattern"])
                .into_iter()
                .filter(|it| !["true", "false"].contains(it));
            Ok(Region::of("path", patterns.map(|it| path(base_path, it))))
        }
        "Host" => Ok(Region::of(
            "host",
            predicate.listed(&["patterns", "pattern"]).into_iter().flat_map(host),
        )),
        "Method" => Ok(Region::of(
            "method",
            predicate
                .listed(&["methods", "method"])
                .into_iter()
                .map(|it| Kind::Exact.of(it.to_uppercase())),
        )),
        "Header" => field("header", "header"),
        "Query" => field("query", "param"),
        "Cookie" => field("cookie", "name"),
        "RemoteAddr" => {
            let network = |text: &str| {
                text.parse()
                    .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
                    .map(|it: IpNet| Comparison::Network(it.trunc()))
            };
            let networks = predicate
                .listed(&["sources"])
                .into_iter()
                .map(network)
                .collect::<Result<Vec<_>, _>>();
            Ok(Region::of(
                "ip",
                networks
                    .ok()
                    .with_context(|| predicate.node.fault("has a source that is no CIDR"))?,
            ))
        }
        _ => bail!(
            predicate.node.fault("is a predicate with no equal among Weir's attributes and tests")
        ),
    }
}

/// Spring's `PathPattern`.
fn path(base_path: &str, pattern: &str) -> Comparison {
    let pattern = format!(
        "{}/{}",
        base_path.trim_end_matches('/'),
        pattern.strip_prefix('/').unwrap_or(pattern)
    );
    let pattern = format!("/{}", pattern.trim_start_matches('/'));
    let (start, last) = pattern.rsplit_once('/').unwrap_or_default();
    let (start, end) = if last == "**" || last.starts_with("{*") {
        (start, "/**")
    } else {
        (pattern.as_str(), "")
    };
    let as_template =
        |segment: &str| match segment.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
            _ if segment == "*" => Some("{any}".to_owned()),
            Some(name) => {
                name.chars().all(|it| it.is_alphanumeric() || it == '_').then(|| segment.to_owned())
            }
            None => (!segment.contains(['*', '?', '{'])).then(|| segment.to_owned()),
        };
    // A final `*` takes an empty segment too, which a template's variable does not.
    match start
        .split('/')
        .map(as_template)
        .collect::<Option<Vec<_>>>()
        .filter(|_| last != "*")
        .map(|segments| segments.join("/") + end)
    {
        Some(template) if template.contains(['{', '*']) => Kind::Template.of(template),
        Some(exact) => Kind::Exact.of(exact),
        None => Kind::Regex.of(regex(start, '/') + if end.is_empty() { "/?" } else { "(/.*)?" }),
    }
}

/// An Ant pattern with dots for separators.
fn host(pattern: &str) -> Vec<Comparison> {
    let pattern = pattern
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok() || port.starts_with('*'))
        .map_or(pattern, |(host, _)| host);
    let is_plain = |text: &str| !text.contains(['*', '?', '{']);
    match pattern.strip_prefix("**.") {
        _ if pattern == "**" => vec![Comparison::Present],
        _ if is_plain(pattern) => vec![Kind::Exact.of(pattern.to_lowercase())],
        Some(rest) if is_plain(rest) => vec![
            Kind::Exact.of(rest.to_lowercase()),
            Kind::Suffix.of(format!(".{}", rest.to_lowercase())),
        ],
        _ => vec![Kind::Regex.of(regex(pattern, '.'))],
    }
}

fn regex(pattern: &str, separator: char) -> String {
    let (mut regex, mut rest) = (String::new(), pattern);
    while let Some(first) = rest.chars().next() {
        let mut depth = 0;
        let variable_end = rest.find(|it| {
            depth += i32::from(it == '{') - i32::from(it == '}');
            depth == 0
        });
        let (length, piece) = match (first, variable_end) {
            _ if rest.starts_with(&format!("**{separator}")) => (3, format!("(.*[{separator}])?")),
            _ if rest.starts_with(&format!("{separator}**")) && rest.len() == 3 => {
                (3, format!("([{separator}].*)?"))
            }
            ('*', _) => (1, format!("[^{separator}]*")),
            ('?', _) => (1, format!("[^{separator}]")),
            ('{', Some(end)) => (
                end + 1,
                rest[1..end]
                    .split_once(':')
                    .map_or(format!("[^{separator}]+"), |(_, own)| format!("({own})")),
            ),
            _ => (first.len_utf8(), regex_lite::escape(&first.to_string())),
        };
        regex += &piece;
        rest = &rest[length..];
    }
    regex
}
