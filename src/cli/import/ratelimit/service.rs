//! The service's half: a tree of descriptors for each domain.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use weir_core::policy::shown;

use crate::import::node::{Node, Parsed};
use crate::input::yaml;

const UNKNOWN_FIELD: &str = "is no field of the service's";
const FIELDS: [&str; 10] = [
    "key",
    "value",
    "descriptors",
    "rate_limit",
    "shadow_mode",
    "quota_mode",
    "detailed_metric",
    "value_to_metric",
    "share_threshold",
    "metadata",
];
const UNITS: [(&str, &str); 7] = [
    ("second", "1s"),
    ("minute", "1m"),
    ("hour", "1h"),
    ("day", "1d"),
    ("week", "1w"),
    ("month", "1mo"),
    ("year", "1y"),
];

/// A domain is a descriptor with no parent, and its name for a key.
#[derive(Default)]
pub struct Service(Vec<Descriptor>);

#[derive(Default)]
pub struct Descriptor {
    pub id: usize,
    pub parent: Option<usize>,
    pub key: String,
    /// Empty for any.
    pub value: String,
    /// `None` if it has none, or is unlimited.
    pub limit: Option<(i64, &'static str)>,
    pub name: Option<String>,
    pub replaces: Vec<String>,
    pub is_shadow: bool,
    pub is_quota: bool,
    pub shares_threshold: bool,
    /// Its keys and values from the domain down, and its file and line.
    pub path: String,
    pub place: String,
    children: Vec<usize>,
}

impl Descriptor {
    pub fn is_wildcard(&self) -> bool {
        self.value.contains('*')
    }

    /// Whether each value that it matches has a counter.
    pub fn counts_by_value(&self) -> bool {
        self.value.is_empty() || (self.is_wildcard() && !self.shares_threshold)
    }
}

impl Service {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut service = Self::default();
        for path in paths {
            let files = Parsed::with_embedded(
                std::slice::from_ref(path),
                yaml::MAX_FILE_BYTES,
                "descriptors",
            )?;
            let before = service.0.len();
            for root in files.iter().flat_map(Parsed::roots).filter(|it| it.get("kind").is_none()) {
                service.add_domain(&root)?;
            }
            ensure!(
                service.0.len() > before,
                "{}: holds no `domain` with `descriptors`, nor a ConfigMap of them",
                path.display()
            );
        }
        Ok(service)
    }

    pub fn domain(&self, name: &str) -> Option<&Descriptor> {
        self.0.iter().find(|descriptor| descriptor.parent.is_none() && descriptor.key == name)
    }

    pub fn get(&self, id: usize) -> &Descriptor {
        &self.0[id]
    }

    /// In the order in which the service tries them: values, then wildcards, then the bare key.
    pub fn children(&self, parent: &Descriptor, key: &str) -> Vec<&Descriptor> {
        let mut children: Vec<&Descriptor> = parent
            .children
            .iter()
            .map(|id| &self.0[*id])
            .filter(|child| child.key == key)
            .collect();
        children.sort_by_key(|child| (child.value.is_empty(), child.is_wildcard()));
        children
    }

    pub fn limited(&self) -> impl Iterator<Item = &Descriptor> {
        self.0.iter().filter(|descriptor| descriptor.limit.is_some())
    }

    /// Files with one domain are merged, as with `MERGE_DOMAIN_CONFIG`.
    fn add_domain(&mut self, root: &Node) -> Result<()> {
        let key = root.text("domain").with_context(|| root.fault("has no `domain`"))?;
        root.only(&["domain", "descriptors"], UNKNOWN_FIELD)?;
        let id = self.domain(&key).map_or(self.0.len(), |domain| domain.id);
        self.0.extend((id == self.0.len()).then(|| Descriptor {
            id,
            key,
            ..Descriptor::default()
        }));
        root.list("descriptors").iter().try_for_each(|node| self.add(id, node))
    }

    fn add(&mut self, parent: usize, node: &Node) -> Result<()> {
        node.only(&FIELDS, UNKNOWN_FIELD)?;
        let (key, value) = (
            node.text("key").with_context(|| node.fault("has no `key`"))?,
            node.text("value").unwrap_or_default(),
        );
        if let Some(twin) = self.0[parent]
            .children
            .iter()
            .map(|id| &self.0[*id])
            .find(|other| (&other.key, &other.value) == (&key, &value))
        {
            return Err(node.fault(format!("repeats the descriptor at {}", twin.place)));
        }
        let own = if value.is_empty() {
            shown(&key)
        } else {
            format!("{}={}", shown(&key), shown(&value))
        };
        let id = self.0.len();
        self.0.push(Descriptor {
            id,
            parent: Some(parent),
            limit: node.get("rate_limit").map(|limit| read_limit(&limit)).transpose()?.flatten(),
            name: node.text("rate_limit.name"),
            replaces: node
                .list("rate_limit.replaces")
                .iter()
                .filter_map(|other| other.text("name"))
                .collect(),
            is_shadow: node.flag("shadow_mode") == Some(true),
            is_quota: node.flag("quota_mode") == Some(true),
            shares_threshold: node.flag("share_threshold") == Some(true),
            path: format!("{} > {own}", self.0[parent].path).trim_start_matches(" > ").to_owned(),
            place: node.place(),
            children: Vec::new(),
            key,
            value,
        });
        self.0[parent].children.push(id);
        node.list("descriptors").iter().try_for_each(|child| self.add(id, child))
    }
}

fn read_limit(node: &Node) -> Result<Option<(i64, &'static str)>> {
    node.only(&["unit", "requests_per_unit", "unlimited", "name", "replaces"], UNKNOWN_FIELD)?;
    if node.flag("unlimited") == Some(true) {
        return Ok(None);
    }
    let unit = node.text("unit").unwrap_or_default();
    let (_, per) = UNITS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(&unit))
        .with_context(|| node.fault("needs a `unit`, such as minute"))?;
    let limit = if node.get("requests_per_unit").is_some() {
        node.number("requests_per_unit")
    } else {
        Some(0)
    };
    Ok(Some((
        limit
            .filter(|limit| *limit >= 0)
            .with_context(|| node.fault("`requests_per_unit` must be a whole number"))?,
        per,
    )))
}
