//! `weir import spring`.

mod definition;
mod limiter;
mod predicates;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::definition::Definition;
use super::Options;
use super::condition::match_and_except;
use super::draft::Draft;
use super::node::{Node, Parsed};
use super::region::Region;
use crate::input::described::parse_attribute;
use crate::input::yaml;
use crate::output::merged;

/// Since Spring Cloud Gateway 4.3, and before.
const PREFIXES: [&str; 2] = ["spring.cloud.gateway.server.webflux", "spring.cloud.gateway"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The gateway's application.yaml
    file: PathBuf,
    /// The attribute that a KeyResolver returns. The bean `default` is for routes that name none
    #[arg(long = "key", value_name = "BEAN=ATTRIBUTE", value_parser = parse_key)]
    keys: Vec<(String, String)>,
    /// An active profile; repeat it for several
    #[arg(long = "profile", value_name = "NAME")]
    profiles: Vec<String>,
    /// The gateway is older than 4.2, and has no route ID in its keys
    #[arg(long)]
    legacy_keys: bool,
    #[command(flatten)]
    options: Options,
}

/// The documents that are active. A later one overrides an earlier.
struct Properties<'a>(Vec<Node<'a>>);

impl<'a> Properties<'a> {
    fn get(&self, path: &str) -> Option<Node<'a>> {
        self.0.iter().rev().find_map(|document| document.get(path))
    }

    fn of_gateway(&self, name: &str) -> Option<Node<'a>> {
        PREFIXES.iter().find_map(|prefix| self.get(&format!("{prefix}.{name}")))
    }
}

fn parse_key(text: &str) -> Result<(String, String)> {
    let (bean, attribute) = text
        .split_once('=')
        .context("must be BEAN=ATTRIBUTE, as in userKeyResolver=header.x-user")?;
    Ok((bean.to_owned(), parse_attribute(attribute)?.to_string()))
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let (mut draft, parsed) = (Draft::default(), Parsed::new(yaml::File::read(&arguments.file)?)?);
    let properties = active(parsed.roots(), &arguments.profiles, &mut draft);
    let mut routes = properties.of_gateway("routes").map_or(Vec::new(), |routes| routes.items());
    ensure!(
        !routes.is_empty(),
        "{}: has no {}.routes, nor {}.routes; it must be the gateway's YAML",
        parsed.0.name,
        PREFIXES[0],
        PREFIXES[1]
    );
    routes.retain(|route| route.flag("enabled") != Some(false));
    routes.sort_by_key(|route| route.number("order").unwrap_or(0));

    let name = properties
        .get("spring.application.name")
        .map(|name| name.as_text())
        .filter(|name| !name.contains('$'));
    draft.settings.insert("domain".to_owned(), json!(name.unwrap_or("gateway".to_owned())));
    limiter::add_settings(&properties, &mut draft);
    let defaults =
        properties.of_gateway("default-filters").map_or(Vec::new(), |filters| filters.items());
    if let Some(locator) =
        properties.of_gateway("discovery.locator").filter(|it| it.flag("enabled") == Some(true))
    {
        draft.lose(locator.fault("makes routes that are not in this file"));
    }
    let regions: Vec<Region> = routes.iter().map(predicates::of_route).collect();
    for (place, route) in routes.iter().enumerate() {
        let filters = defaults.iter().cloned().chain(route.list("filters")).map(Definition::of);
        let limiters: Vec<Definition> =
            filters.filter(|filter| filter.name == "RequestRateLimiter").collect();
        let region = regions[..place].iter().fold(regions[place].clone(), Region::minus);
        let (Some(limiter), false) = (limiters.last(), region.is_empty()) else { continue };
        if limiters.len() > 1 {
            draft.lose(limiter.node.fault("is the route's second limiter, and Spring charges both to one bucket; a rule has only the last"));
        }
        let conditions = match_and_except(&region).map_err(anyhow::Error::msg);
        let conditions = draft.or_lose(conditions);
        let fields = draft.or_lose(limiter::fields(limiter, route, &properties, arguments));
        if let (Some(conditions), Some(fields)) = (conditions, fields) {
            let id = route.text("id").unwrap_or_default();
            draft.add_rule(
                &id,
                format!("The route {id} ({}), limited at {}", route.place(), limiter.node.place()),
                merged(conditions.into(), fields),
            );
        }
    }
    draft.differ("Without Redis, `onRedisError: allow` passes everything, as Spring does. Remove it to keep limiting in an outage.");
    draft.differ("Weir tests a header whole, where Spring also tries each of its comma-separated parts. It reads the key before any filter has changed the request.");
    if arguments.options.shadow {
        draft.differ("A shadow rule counts in keys of its own. Without `shadow`, it shares Spring's buckets.");
    }
    draft.finish("Spring Cloud Gateway", &arguments.options)
}

fn active<'a>(documents: Vec<Node<'a>>, profiles: &[String], draft: &mut Draft) -> Properties<'a> {
    let names = |node: Node| -> Vec<String> {
        node.items()
            .iter()
            .flat_map(|item| {
                item.as_text().split(',').map(|name| name.trim().to_owned()).collect::<Vec<_>>()
            })
            .collect()
    };
    let chosen = match profiles {
        [] => {
            documents.iter().find_map(|document| document.get("spring.profiles.active")).map(names)
        }
        given => Some(given.to_vec()),
    };
    let is_active = |document: &Node| {
        let older = document.get("spring.profiles").filter(|it| !it.value.is_object());
        let Some(condition) = document.get("spring.config.activate.on-profile").or(older) else {
            return true;
        };
        let is_unclear = chosen.as_ref().is_none_or(|names| names.concat().contains('$'))
            || condition.as_text().contains(['&', '|']);
        if is_unclear
            && PREFIXES.iter().any(|prefix| {
                ["routes", "default-filters"]
                    .iter()
                    .any(|name| document.get(&format!("{prefix}.{name}")).is_some())
            })
        {
            draft.lose(condition.fault("has routes for some profiles only; name the active one with --profile, in a file with no & or |"));
        }
        let is_chosen = |name: &str| chosen.iter().flatten().any(|chosen| chosen == name);
        names(condition)
            .iter()
            .any(|name| name.strip_prefix('!').map_or(is_chosen(name), |name| !is_chosen(name)))
    };
    Properties(documents.into_iter().filter(is_active).collect())
}
