//! An application's settings: its active documents, and the placeholders in them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weir_core::policy::shown;

use crate::import::draft::Draft;
use crate::import::node::{Node, Parsed};
use crate::input::yaml;

/// Since Spring Cloud Gateway 4.3, and before.
pub const PREFIXES: [&str; 2] = ["spring.cloud.gateway.server.webflux", "spring.cloud.gateway"];
const MAX_INDEX: usize = 10_000;
const MAX_STEPS: usize = 64;
/// In one value. It stops a cycle.
const MAX_PLACEHOLDERS: usize = 100;

/// The documents that are active. A later one overrides an earlier.
pub struct Properties<'a>(Vec<Node<'a>>);

/// YAML, or a `.properties` file as the same tree.
pub fn read(path: &Path) -> Result<Parsed> {
    let file = yaml::File::read(path)?;
    if path.extension().is_none_or(|it| !it.eq_ignore_ascii_case("properties")) {
        return Parsed::new(file);
    }
    let lines: Vec<&str> = file.text.trim_start_matches('\u{feff}').lines().collect();
    let documents = lines.split(|line| matches!(line.trim_end(), "#---" | "!---")).map(|lines| {
        let (text, mut tree) = (lines.join("\n"), json!({}));
        for line in
            java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        {
            if let java_properties::LineContent::KVPair(key, value) = line?.consume_content() {
                *place_in(&mut tree, &key).with_context(|| shown(&key))? = value.into();
            }
        }
        Ok(tree)
    });
    let documents = documents.collect::<Result<_>>().context(file.name.clone())?;
    Ok(Parsed(yaml::File::of(file.name, String::new()), documents))
}

/// For a key such as `routes[0].id`.
fn place_in<'v>(mut tree: &'v mut Value, key: &str) -> Result<&'v mut Value> {
    let steps: Vec<&str> = key.split(['.', '[']).collect();
    ensure!(steps.len() <= MAX_STEPS, "has more than {MAX_STEPS} parts");
    for step in steps {
        // As in `logging.level=a` beside `logging.level.b=c`, which no setting of a limit is.
        if tree.is_string() {
            *tree = Value::Null;
        }
        tree = match (step.strip_suffix(']').and_then(|it| it.parse::<usize>().ok()), tree) {
            (Some(index @ ..MAX_INDEX), list @ (Value::Null | Value::Array(_))) => {
                let mut items = list.as_array_mut().map(std::mem::take).unwrap_or_default();
                items.resize(items.len().max(index + 1), Value::Null);
                *list = items.into();
                &mut list[index]
            }
            (None, map @ (Value::Null | Value::Object(_))) => &mut map[step.trim_end_matches(']')],
            _ => bail!("is both a list and a map, or has an index of {MAX_INDEX} or more"),
        };
    }
    Ok(tree)
}

impl<'a> Properties<'a> {
    pub fn active(documents: Vec<Node<'a>>, given: &[String], draft: &mut Draft) -> Self {
        let condition = |document: &Node<'a>| {
            let older = document.get("spring.profiles").filter(|it| !it.value.is_object());
            document.get("spring.config.activate.on-profile").or(older)
        };
        let common = Self(documents.iter().filter(|it| condition(it).is_none()).cloned().collect());
        let mut listed = |path: &str| {
            let node = common.get(path)?;
            let text = names(&node).join(",");
            Some(common.resolve(&text, &node, draft).unwrap_or(text))
        };
        let named =
            if given.is_empty() { listed("spring.profiles.active") } else { Some(given.join(",")) };
        let (included, is_known) =
            (listed("spring.profiles.include"), named.as_ref().is_some_and(|it| !it.contains('$')));
        let mut chosen: Vec<String> = named
            .iter()
            .chain(&included)
            .flat_map(|it| it.split(','))
            .map(|it| it.trim().to_owned())
            .collect();
        for place in 0..MAX_STEPS {
            let Some(name) = chosen.get(place) else { break };
            let members = common.get(&format!("spring.profiles.group.{name}")).map(|it| names(&it));
            chosen.extend(members.unwrap_or_default());
        }

        let is_active = |document: &Node<'a>| {
            let Some(condition) = condition(document) else { return true };
            let is_chosen = |name: &str| chosen.iter().any(|it| it == name);
            let holds =
                |name: &String| name.strip_prefix('!').map_or(is_chosen(name), |it| !is_chosen(it));
            let is_sure = is_known || names(&condition).iter().any(|it| is_chosen(it));
            let has_routes = ["routes", "default-filters"]
                .iter()
                .any(|it| Self(vec![document.clone()]).of_gateway(it).is_some());
            if has_routes && (!is_sure || condition.as_text().contains(['&', '|'])) {
                draft.lose(condition.fault("has routes for some profiles only; name the active one with --profile, in a file with no & or |"));
            }
            names(&condition).iter().any(holds)
        };
        Self(documents.into_iter().filter(is_active).collect())
    }

    pub fn get(&self, path: &str) -> Option<Node<'a>> {
        self.0.iter().rev().find_map(|document| document.get(path))
    }

    pub fn of_gateway(&self, name: &str) -> Option<Node<'a>> {
        PREFIXES.iter().find_map(|prefix| self.get(&format!("{prefix}.{name}")))
    }

    /// A setting's text, with its placeholders filled in.
    pub fn text(&self, node: Option<Node>, draft: &mut Draft) -> Result<Option<String>> {
        node.map(|node| self.resolve(&node.as_text(), &node, draft)).transpose()
    }

    /// Fills in each `${NAME}` and `${NAME:DEFAULT}` of a text that stands at `node`.
    pub fn resolve(&self, text: &str, node: &Node, draft: &mut Draft) -> Result<String> {
        let mut text = text.to_owned();
        for _ in 0..MAX_PLACEHOLDERS {
            let Some((before, rest)) = text.rsplit_once("${") else { return Ok(text) };
            let Some((inside, after)) = rest.split_once('}') else { return Ok(text) };
            let (name, default) =
                inside.split_once(':').map_or((inside, None), |it| (it.0, Some(it.1)));
            let value = match (self.get(name), default) {
                (Some(own), _) => own.as_text(),
                (None, Some(default)) => {
                    draft.differ(format!(
                        "${{{}}} is taken to be its default, {}.",
                        shown(name),
                        shown(default)
                    ));
                    default.to_owned()
                }
                (None, None) => bail!(node.fault(
                    "has a ${placeholder} that this file does not define; put its value in a copy"
                )),
            };
            text = [before, &value, after].concat();
        }
        bail!(node.fault("has placeholders that never end"))
    }
}

fn names(list: &Node) -> Vec<String> {
    let text = list.items().iter().map(Node::as_text).collect::<Vec<_>>().join(",");
    text.split(',').map(|name| name.trim().to_owned()).collect()
}
