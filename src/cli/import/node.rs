//! A place in another program's configuration.

use std::fmt::Display;
use std::path::PathBuf;

use serde_json::Value;
use weir_core::policy::shown;

use crate::input::yaml::{self, is_same_name};

#[derive(Clone)]
pub struct Node<'a> {
    pub value: &'a Value,
    file: &'a yaml::File,
    document: usize,
    path: String,
}

/// A file with its documents.
pub struct Parsed(pub yaml::File, pub Vec<Value>);

impl Parsed {
    pub fn new(file: yaml::File) -> anyhow::Result<Self> {
        let documents = file.documents_as_written("")?;
        Ok(Self(file, documents))
    }

    /// The files, each followed by those in its ConfigMaps that contain `sign`.
    pub fn with_embedded(
        paths: &[PathBuf],
        max_bytes: usize,
        sign: &str,
    ) -> anyhow::Result<Vec<Self>> {
        let mut all = Vec::new();
        for path in paths {
            let outer = Self::new(yaml::File::read_up_to(path, max_bytes)?)?;
            let maps: Vec<Node> = outer
                .roots()
                .iter()
                .filter(|it| it.is("kind", "ConfigMap"))
                .filter_map(|it| it.get("data"))
                .collect();
            let files =
                maps.iter().flat_map(Node::entries).filter(|(_, it)| it.as_text().contains(sign));
            let inner = files.map(|(name, it)| {
                Self::new(yaml::File::of(format!("{} {}", it.place(), shown(name)), it.as_text()))
            });
            let inner = inner.collect::<anyhow::Result<Vec<_>>>()?;
            all.extend([outer].into_iter().chain(inner));
        }
        Ok(all)
    }

    /// Its documents, and the resources of those that are Kubernetes lists.
    pub fn roots(&self) -> Vec<Node<'_>> {
        let roots = self.1.iter().enumerate().map(|(document, value)| Node {
            value,
            file: &self.0,
            document,
            path: String::new(),
        });
        roots
            .flat_map(|root| {
                if root.text("kind").is_some_and(|kind| kind.ends_with("List")) {
                    root.list("items")
                } else {
                    vec![root]
                }
            })
            .collect()
    }
}

impl<'a> Node<'a> {
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let fields =
            self.value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        fields.map(|(name, value)| (name.as_str(), self.child(name, value)))
    }

    /// `path` has dots between its names, and so may the file's own keys.
    pub fn get(&self, path: &str) -> Option<Self> {
        self.value.as_object()?.iter().filter(|(_, value)| !value.is_null()).find_map(
            |(name, value)| {
                let end = path
                    .match_indices('.')
                    .map(|(end, _)| end)
                    .nth(name.matches('.').count())
                    .unwrap_or(path.len());
                let child = is_same_name(name, &path[..end]).then(|| self.child(name, value))?;
                if end == path.len() { Some(child) } else { child.get(&path[end + 1..]) }
            },
        )
    }

    pub fn items(&self) -> Vec<Self> {
        let Value::Array(items) = self.value else { return vec![self.clone()] };
        items
            .iter()
            .enumerate()
            .map(|(place, value)| Self { value, path: format!("{}[{place}]", self.path), ..*self })
            .collect()
    }

    pub fn list(&self, path: &str) -> Vec<Self> {
        self.get(path).map_or(Vec::new(), |list| list.items())
    }

    pub fn as_text(&self) -> String {
        yaml::text(self.value)
    }

    /// An empty one is absent.
    pub fn text(&self, path: &str) -> Option<String> {
        Some(self.get(path)?.as_text()).filter(|text| !text.is_empty())
    }

    pub fn is(&self, path: &str, text: &str) -> bool {
        self.text(path).is_some_and(|own| own == text)
    }

    pub fn number(&self, path: &str) -> Option<i64> {
        self.text(path)?
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|number| number.fract() == 0.0)
            .map(|number| number as i64)
    }

    pub fn flag(&self, path: &str) -> Option<bool> {
        Some(yaml::is_true(&self.text(path)?))
    }

    /// The file and the line.
    pub fn place(&self) -> String {
        self.file.place_of(self.document, &self.path)
    }

    pub fn fault(&self, message: impl Display) -> anyhow::Error {
        let path = self
            .path
            .rmatch_indices('.')
            .nth(3)
            .map_or(self.path.as_str(), |(start, _)| &self.path[start + 1..]);
        anyhow::anyhow!(
            "{}: {path}{}{message}",
            self.place(),
            if path.is_empty() { "" } else { ": " }
        )
    }

    /// Fails on the first field that is not one of these.
    pub fn only(&self, known: &[&str], consequence: &str) -> anyhow::Result<()> {
        let unknown =
            self.entries().find(|(name, _)| !known.iter().any(|known| is_same_name(name, known)));
        unknown.map_or(Ok(()), |(_, field)| Err(field.fault(consequence)))
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        let separator = if self.path.is_empty() { "" } else { "." };
        Self { value, path: format!("{}{separator}{}", self.path, shown(name)), ..*self }
    }
}
