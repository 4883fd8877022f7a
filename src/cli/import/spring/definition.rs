//! A predicate or a filter, written as `Name=a,b` or as a map with `name` and `args`.

use anyhow::Result;

use super::properties::Properties;
use crate::import::draft::Draft;
use crate::import::node::Node;
use crate::input::yaml::is_same_name;

pub struct Definition<'a> {
    pub name: String,
    /// By their dotted names. Those given by position have none.
    pub arguments: Vec<(String, String)>,
    pub node: Node<'a>,
}

impl<'a> Definition<'a> {
    pub fn of(node: Node<'a>) -> Self {
        let mut arguments = Vec::new();
        let name = match node.value.as_str() {
            Some(shortcut) => {
                let (name, rest) = shortcut.split_once('=').unwrap_or((shortcut, ""));
                arguments.extend(
                    rest.split(',')
                        .map(str::trim)
                        .filter(|it| !it.is_empty())
                        .map(|value| (String::new(), value.to_owned())),
                );
                name.trim().to_owned()
            }
            None => {
                node.get("args").iter().for_each(|args| flatten(args, "", &mut arguments));
                node.text("name").unwrap_or_default()
            }
        };
        Self { name, arguments, node }
    }

    pub fn named(&self, name: &str) -> Option<&str> {
        self.arguments
            .iter()
            .find(|(other, _)| is_same_name(other, name))
            .map(|(_, value)| value.as_str())
    }

    /// The values of a list, under any of these names or by position.
    pub fn listed(&self, names: &[&str]) -> Vec<&str> {
        let is_listed =
            |name: &str| name.is_empty() || names.iter().any(|known| is_same_name(name, known));
        self.arguments
            .iter()
            .filter(|(name, _)| is_listed(name))
            .flat_map(|(_, value)| value.split(','))
            .map(str::trim)
            .collect()
    }

    pub fn named_or_at(&self, name: &str, position: usize) -> Option<&str> {
        self.named(name).or(self
            .arguments
            .iter()
            .filter(|(name, _)| name.is_empty())
            .nth(position)
            .map(|(_, value)| value.as_str()))
    }

    pub fn resolved(mut self, properties: &Properties, draft: &mut Draft) -> Result<Self> {
        for (_, value) in &mut self.arguments {
            *value = properties.resolve(value, &self.node, draft)?;
        }
        Ok(self)
    }

    pub fn looks_like_a_limiter(&self) -> bool {
        let mut names = self.arguments.iter().map(|(name, _)| name).chain([&self.name]);
        names.any(|name| name.replace(['-', '_'], "").to_lowercase().contains("ratelimit"))
    }
}

fn flatten(node: &Node, name: &str, arguments: &mut Vec<(String, String)>) {
    if node.value.is_object() {
        for (step, child) in node.entries() {
            let step = if step.starts_with("_genkey_") { "" } else { step };
            flatten(&child, format!("{name}.{step}").trim_matches('.'), arguments);
        }
    } else {
        arguments.extend(node.items().iter().map(|item| (name.to_owned(), item.as_text())));
    }
}
