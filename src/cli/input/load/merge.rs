//! Makes one policy of several teams' files, and traces each finding back to its own.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use weir_core::policy::{Finding, Policy, parse_duration, reach, shown};

use super::{Diagnostic, Loaded, Part};
use crate::input::yaml::{items, text};

/// No rule can have its own of these, and they can weaken any rule.
const WEAKENING: [&str; 4] = ["body", "clientIp", "jwt", "local"];

pub struct Merged<'a> {
    parts: &'a [Part],
    document: Value,
    /// The part that each rule came from, and its path there.
    rules: Vec<(&'a Part, String)>,
}

impl<'a> Merged<'a> {
    /// Fails with the ways in which they clash. A setting that only one gives holds for all, but the `store` and
    /// the groups of a file with rules are its own.
    pub fn of(parts: &'a [Part]) -> Result<Self, Vec<Diagnostic>> {
        let mut merged = Self { parts, document: Value::Null, rules: Vec::new() };
        if let [only] = parts {
            return Ok(Self { document: only.document.clone(), ..merged });
        }
        let (mut settings, mut rules, mut clashes) = (Map::new(), Vec::new(), Vec::new());
        let (mut names, mut groups, shares_store) =
            (HashMap::new(), HashSet::new(), shares_store(parts));
        for part in parts {
            let Some(fields) = part.document.as_object().filter(|_| !part.domain().is_empty())
            else {
                clashes.push(part.diagnostic("", "must be a map with a `domain`".to_owned()));
                continue;
            };
            let own_store = fields.get("store").filter(|_| has_rules(part) && !shares_store);
            let is_shared =
                |name: &str| name != "rules" && (name != "store" || own_store.is_none());
            for path in
                overlay(&mut settings, fields.iter().filter(|(name, _)| is_shared(name)), "")
            {
                let message = format!(
                    "disagrees with {}; give it one value, or set it in one file",
                    merged.locate(&path, String::new()).place()
                );
                clashes.push(part.diagnostic(&path, message));
            }
            for (path, rule) in own_rules(part, own_store, &mut groups) {
                let name = text(&rule["name"]);
                let first = *names.entry(name.trim().to_owned()).or_insert(rules.len());
                clashes.extend(
                    merged
                        .namesake(first, part, &name)
                        .map(|it| part.diagnostic(&format!("{path}.name"), it)),
                );
                merged.rules.push((part, path));
                rules.push(rule);
            }
        }
        settings.insert("rules".to_owned(), rules.into());
        if clashes.is_empty() {
            Ok(Self { document: settings.into(), ..merged })
        } else {
            Err(clashes)
        }
    }

    /// The fault, if the `first` rule of this name is another file's. Within a file, the policy's reader finds it.
    fn namesake(&self, first: usize, part: &Part, name: &str) -> Option<String> {
        let (other, path) = self
            .rules
            .get(first)
            .filter(|(other, _)| !name.is_empty() && !std::ptr::eq(*other, part))?;
        let place = other.diagnostic(path, String::new()).place();
        Some(format!("`{}` also names a rule at {place}", shown(name)))
    }

    /// Goes through the same text and code as in the proxy. Gives the warnings too.
    pub fn validate(self) -> Result<(Loaded, Vec<Diagnostic>), Vec<Diagnostic>> {
        let locate = |findings: Vec<Finding>| -> Vec<Diagnostic> {
            findings.into_iter().map(|it| self.locate(&it.path, it.message)).collect()
        };
        match Policy::from_json(self.document.to_string().as_bytes()) {
            Ok(policy) => {
                let mut warnings =
                    locate([policy.warnings.clone(), reach::warnings(&policy)].concat());
                warnings.extend(self.imposed_settings());
                let assumes_settings = self.parts.iter().any(|part| part.assumes_settings);
                Ok((Loaded { policy, document: self.document, assumes_settings }, warnings))
            }
            Err(faults) => {
                let spaces = self.parts.iter().filter_map(|part| {
                    let (line, message) = part.file.odd_space()?;
                    Some(Diagnostic { line: Some(line), ..part.diagnostic("", message) })
                });
                Err(locate(faults).into_iter().chain(spaces).collect())
            }
        }
    }

    /// Those that one team's file sets for the rules of another, which says nothing of them.
    fn imposed_settings(&self) -> impl Iterator<Item = Diagnostic> {
        WEAKENING.into_iter().filter_map(|name| {
            let (setters, others): (Vec<&Part>, Vec<&Part>) =
                self.parts.iter().partition(|part| !part.document[name].is_null());
            let message =
                "holds for the other files' rules too; move it to a file that has no rules";
            let setter = setters.into_iter().find(|it| has_rules(it))?;
            others.into_iter().any(has_rules).then(|| setter.diagnostic(name, message.to_owned()))
        })
    }

    fn locate(&self, path: &str, message: String) -> Diagnostic {
        let in_rule = || {
            let (place, rest) = path.strip_prefix("rules[")?.split_once(']')?;
            let (part, start) = self.rules.get(place.parse::<usize>().ok()?)?;
            Some((*part, format!("{start}{rest}")))
        };
        let steps = || path.split(['.', '[']);
        let depth = |part: &&Part| {
            steps()
                .scan(&part.document, |value, step| value.get(step).inspect(|next| *value = next))
                .count()
        };
        // Of equals, the first.
        let deepest = || {
            (self.parts.iter().rev().max_by_key(depth).unwrap_or(&self.parts[0]), path.to_owned())
        };
        let (part, path) = in_rule().unwrap_or_else(deepest);
        part.diagnostic(&path, message)
    }
}

fn has_rules(part: &Part) -> bool {
    !items(&part.document["rules"]).is_empty()
}

/// Whether `store` can stand once for all, since the files with rules agree on it and no other sets it.
fn shares_store(parts: &[Part]) -> bool {
    let (with_rules, others): (Vec<&Part>, Vec<&Part>) = parts.iter().partition(|it| has_rules(it));
    with_rules.windows(2).all(|pair| pair[0].document["store"] == pair[1].document["store"])
        && others.iter().all(|it| it.document["store"].is_null())
}

/// A file's rules with their paths, each given the file's `store`, and a group that no other file has.
fn own_rules(
    part: &Part,
    store: Option<&Value>,
    groups: &mut HashSet<String>,
) -> Vec<(String, Value)> {
    let (rules, mut own_groups) = (&part.document["rules"], HashMap::new());
    let own = |(place, rule): (usize, &Value)| {
        let mut rule = rule.clone();
        if let Some(store) = store.filter(|_| rule.is_object() && rule["store"].is_null()) {
            rule["store"] = store.clone();
        }
        if let Some(group) = rule.get_mut("group").filter(|it| it.is_string() || it.is_number()) {
            let renamed = own_groups.entry(text(group).trim().to_owned());
            *group = renamed.or_insert_with_key(|name| unused(name, groups)).clone();
        }
        (if rules.is_array() { format!("rules[{place}]") } else { "rules".to_owned() }, rule)
    };
    items(rules).iter().enumerate().map(own).collect()
}

/// The name itself, unless another file's group has it.
fn unused(name: &str, taken: &mut HashSet<String>) -> Value {
    let numbered = (2..).map(|number| format!("{name} ({number})"));
    [name.to_owned()].into_iter().chain(numbered).find(|it| taken.insert(it.clone())).into()
}

/// Gives the paths at which the two disagree.
fn overlay<'a>(
    settings: &mut Map<String, Value>,
    fields: impl Iterator<Item = (&'a String, &'a Value)>,
    start: &str,
) -> Vec<String> {
    let mut clashes = Vec::new();
    for (name, value) in fields.filter(|(_, value)| !value.is_null()) {
        let path = format!("{start}{}", shown(name));
        match (settings.entry(name).or_insert(Value::Null), value) {
            (known @ Value::Null, _) => *known = value.clone(),
            (Value::Object(known), Value::Object(more)) => {
                clashes.extend(overlay(known, more.iter(), &format!("{path}.")))
            }
            (known, _) => clashes.extend((meaning(known) != meaning(value)).then_some(path)),
        }
    }
    clashes
}

/// The same for `1s` and `1000ms`, for `10` and `"10"`, and for a list in any order.
fn meaning(value: &Value) -> Vec<String> {
    let spell = |item: &Value| {
        let text = text(item).trim().to_owned();
        let as_number = text.parse::<f64>().ok().map(|number| number.to_string());
        parse_duration(&text).map(|span| format!("{span}us")).or(as_number).unwrap_or(text)
    };
    let mut texts: Vec<String> = items(value).iter().map(spell).collect();
    texts.sort();
    texts
}
