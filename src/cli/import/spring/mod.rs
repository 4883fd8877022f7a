//! `weir import spring`.

mod definition;
mod limiter;
mod predicates;
mod properties;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::definition::Definition;
use self::properties::{PREFIXES, Properties};
use super::Options;
use super::condition::match_and_except;
use super::draft::Draft;
use super::node::Node;
use super::region::Region;
use crate::input::described::parse_attribute;
use crate::output::merged;

#[derive(clap::Args)]
pub struct Arguments {
    /// The gateway's application.yaml or application.properties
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

fn parse_key(text: &str) -> Result<(String, String)> {
    let (bean, attribute) = text
        .split_once('=')
        .context("must be BEAN=ATTRIBUTE, as in userKeyResolver=header.x-user")?;
    Ok((bean.to_owned(), parse_attribute(attribute)?.to_string()))
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let (mut draft, parsed) = (Draft::default(), properties::read(&arguments.file)?);
    let properties = Properties::active(parsed.roots(), &arguments.profiles, &mut draft);
    let mut routes = properties.of_gateway("routes").map_or(Vec::new(), |routes| routes.items());
    ensure!(
        !routes.is_empty(),
        "{}: has no {}.routes, nor {}.routes; it must be the gateway's own settings",
        parsed.0.name,
        PREFIXES[0],
        PREFIXES[1]
    );
    routes.retain(|route| route.flag("enabled") != Some(false));
    routes.sort_by_key(|route| route.number("order").unwrap_or(0));

    let name = properties
        .get("spring.application.name")
        .map(|name| name.as_text())
        .filter(|name| !name.is_empty() && !name.contains('$'));
    draft.settings.insert("domain".to_owned(), json!(name.unwrap_or("gateway".to_owned())));
    limiter::add_settings(&properties, &mut draft);
    let defaults =
        properties.of_gateway("default-filters").map_or(Vec::new(), |filters| filters.items());
    if let Some(locator) =
        properties.of_gateway("discovery.locator").filter(|it| it.flag("enabled") == Some(true))
    {
        draft.lose(locator.fault("makes routes that are not in this file"));
    }
    if let Some(import) = properties.get("spring.config.import") {
        draft.differ(format!("What `spring.config.import` ({}) adds is not read.", import.place()));
    }
    let base_path = properties.get("spring.webflux.base-path").filter(|_| !arguments.legacy_keys);
    let base_path = properties.text(base_path, &mut draft)?.unwrap_or_default();
    if !base_path.is_empty() {
        draft.differ("Paths begin with `spring.webflux.base-path`, as they do from Spring Cloud Gateway 4.2.3.");
    }
    let region_of = |route: &Node| {
        let read = |node| {
            predicates::read(&Definition::of(node).resolved(&properties, &mut draft)?, &base_path)
        };
        let regions = route.list("predicates").into_iter().map(read);
        regions.fold(Region::all(), |all, it| all.and(&it.unwrap_or_else(Region::unknown)))
    };
    let regions: Vec<Region> = routes.iter().map(region_of).collect();
    for (place, route) in routes.iter().enumerate() {
        let filters = defaults.iter().cloned().chain(route.list("filters")).map(Definition::of);
        let (mut limiters, others): (Vec<Definition>, Vec<Definition>) =
            filters.partition(|filter| filter.name == "RequestRateLimiter");
        for filter in others.iter().filter(|it| it.looks_like_a_limiter()) {
            draft.lose(
                filter
                    .node
                    .fault("is a limiter of the application's own, whose Java code cannot be read"),
            );
        }
        let region = regions[..place].iter().fold(regions[place].clone(), Region::minus);
        let (Some(limiter), false) = (limiters.pop(), region.is_empty()) else { continue };
        let limiter = limiter.resolved(&properties, &mut draft);
        let Some(limiter) = draft.or_lose(limiter) else { continue };
        if !limiters.is_empty() {
            draft.lose(limiter.node.fault("is the route's second limiter, and Spring charges both to one bucket; a rule has only the last"));
        }
        let conditions = match_and_except(&region).map_err(anyhow::Error::msg);
        let conditions = draft.or_lose(conditions);
        let fields = limiter::fields(&limiter, route, &properties, arguments, &mut draft);
        let fields = draft.or_lose(fields);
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
