//! Digests, by which a proxy tells what it runs. The policy itself may hold API keys.

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::{Policy, Rule, Window};
use crate::sort;
use crate::stored::names::Digest;

/// Something that a proxy does because of its policy, and that a command may depend on.
#[derive(Clone, Copy)]
pub enum Capability<'a> {
    /// It has this very rule.
    Rule(&'a Rule),
    Pause(&'a Rule),
    Count(&'a Window),
    Ban(&'a Rule),
    /// A client's own limit, and its credit.
    Adjust(&'a Rule, &'a Window),
}

impl Digest {
    /// The subject of a pause of every rule.
    pub const WHOLE_POLICY: Self = Self(0);

    pub(super) fn of_text(text: impl AsRef<[u8]>) -> Self {
        let bytes = Sha256::digest(text).first_chunk().copied().unwrap_or_default();
        Self((u64::from_be_bytes(bytes) >> 16) as i64)
    }

    /// The same however the document was written or carried: Istio sorts keys, and makes floats of numbers.
    pub(super) fn of_document(value: &Value) -> Self {
        let mut text = Vec::new();
        spell(value, &mut text);
        Self::of_text(text)
    }

    /// Leaves out what the commands that print a configuration fill in.
    pub(super) fn of_settings(document: &Value) -> Self {
        let top = document.as_object().into_iter().flatten().filter(|(name, _)| *name != "rules");
        let mut rest =
            Value::Object(top.map(|(name, value)| (name.clone(), value.clone())).collect());
        if let Some(Value::Object(redis)) = rest.get_mut("redis") {
            redis.retain(|name, _| name != "envoyCluster" && name != "database");
        }
        Self::of_document(&rest)
    }

    pub(super) fn of_policy(settings: Self, rules: &[std::rc::Rc<Rule>]) -> Self {
        let parts = rules.iter().map(|rule| rule.digest).chain([settings]);
        Self::of_text(parts.flat_map(|digest| digest.0.to_be_bytes()).collect::<Vec<_>>())
    }
}

fn spell(value: &Value, out: &mut Vec<u8>) {
    let write = |text: &str, out: &mut Vec<u8>| {
        out.extend((text.len() as u32).to_be_bytes());
        out.extend(text.bytes());
    };
    match value {
        Value::Array(items) if let [only] = items.as_slice() => spell(only, out),
        Value::Array(items) => {
            out.push(b'[');
            items.iter().for_each(|item| spell(item, out));
            out.push(b']');
        }
        Value::Object(map) => {
            // A section with nothing in it is as good as none.
            let is_blank = |name: &str, value: &Value| {
                value.is_null()
                    || (name == "redis" && value.as_object().is_some_and(|it| it.is_empty()))
            };
            let mut entries: Vec<_> = map.iter().filter(|(name, it)| !is_blank(name, it)).collect();
            sort::by(&mut entries, |first, second| first.0.cmp(second.0));
            out.push(b'{');
            for (name, value) in entries {
                write(name, out);
                spell(value, out);
            }
            out.push(b'}');
        }
        Value::String(text) => write(text, out),
        Value::Number(number) => write(&number.as_f64().unwrap_or_default().to_string(), out),
        Value::Bool(_) | Value::Null => write(&value.to_string(), out),
    }
}

impl Capability<'_> {
    pub fn digest(self) -> Digest {
        let clients = |rule: &Rule| rule.lasting.as_ref().unwrap_or(&rule.clients).hash;
        match self {
            Self::Rule(rule) => rule.digest,
            Self::Pause(rule) => rule.name_digest,
            Self::Count(window) => Digest::of_text(&window.identity.key_prefix),
            Self::Ban(rule) => Digest::of_text(format!("ban {}", clients(rule))),
            Self::Adjust(rule, window) => {
                Digest::of_text(format!("adjust {} {}", clients(rule), window.lasting_period()))
            }
        }
    }
}

impl Policy {
    pub fn capabilities(&self) -> Vec<Digest> {
        let mut all = vec![self.digest];
        for rule in &self.rules {
            let counts = rule.windows.iter().map(|window| Capability::Count(window));
            let adjusts = rule.windows.iter().map(|window| Capability::Adjust(rule, window));
            let capabilities = [Capability::Rule(rule), Capability::Pause(rule)]
                .into_iter()
                .chain(counts)
                .chain(rule.has_bans().then_some(Capability::Ban(rule)))
                .chain(adjusts.filter(|_| rule.adjustable));
            all.extend(capabilities.map(Capability::digest));
        }
        all
    }
}
