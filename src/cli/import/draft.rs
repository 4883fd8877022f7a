//! An imported policy, and its text with comments.

use std::collections::HashSet;
use std::fmt::{Display, Write};

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use weir_core::policy::{Policy, metric_word};

use super::Options;
use super::condition::items_mut;
use crate::output;

const WIDTH: usize = 100;
const MAX_NAME_BYTES: usize = 80;

/// It holds for whatever is imported.
const SPELLINGS: &str = "Weir reads a path normalised and without its query, and a host without its port. An exact path may have a final slash. \
    A request that repeats a key's header or parameter with different values gets 400.";

#[derive(Default)]
pub struct Draft {
    /// The top level, apart from the rules.
    pub settings: Map<String, Value>,
    /// Each with where it came from.
    rules: Vec<(String, Map<String, Value>)>,
    metric_words: HashSet<String>,
    differences: Vec<String>,
    losses: Vec<String>,
}

impl Draft {
    /// Makes a name of `words`. Fields that are null are left out.
    pub fn add_rule(&mut self, words: &str, origin: String, fields: Value) {
        let words: Vec<&str> =
            words.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let mut stem =
            if words.is_empty() { "limit".to_owned() } else { words.join("-").to_lowercase() };
        stem.truncate(stem.floor_char_boundary(MAX_NAME_BYTES));
        let mut names =
            (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        let mut rule = Map::from_iter([(
            "name".to_owned(),
            json!(names.find(|name| self.metric_words.insert(metric_word(name)))),
        )]);
        rule.extend(
            fields
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        // Weir would take `/a` and `/A/` for one client, and the originals do not.
        for part in rule.get_mut("key").into_iter().flat_map(items_mut).filter(|it| *it == "path") {
            *part = json!({"from": "path", "ignoreCase": false});
        }
        self.rules.push((origin, rule));
    }

    /// Something that Weir does differently on purpose.
    pub fn differ(&mut self, difference: impl Display) {
        add_once(&mut self.differences, difference);
    }

    /// Something that cannot be translated.
    pub fn lose(&mut self, loss: impl Display) {
        add_once(&mut self.losses, loss);
    }

    pub fn or_lose<T>(&mut self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.lose(format!("{error:#}"))).ok()
    }

    pub fn finish(mut self, source: &str, options: &Options) -> Result<String> {
        if options.shadow {
            self.rules
                .iter_mut()
                .for_each(|(_, rule)| _ = rule.insert("shadow".to_owned(), json!(true)));
        }
        self.drop_invalid_rules()?;
        if !self.losses.is_empty() && !options.accept_losses {
            bail!(
                "{}\nthis cannot be translated; --accept-losses prints the policy without it",
                self.losses.join("\n")
            );
        }
        self.losses.iter().for_each(output::warn);
        ensure!(!self.rules.is_empty(), "no request meets any limit in these files");
        self.differ(SPELLINGS);

        let mut text = comment("", "", &format!("Imported from {source}."));
        for (heading, lines) in
            [("Not translated:", &self.losses), ("Where this differs:", &self.differences)]
        {
            text.extend(lines.first().map(|_| format!("#\n# {heading}\n")));
            text.extend(lines.iter().map(|line| comment("", "- ", line)));
        }
        self.settings
            .iter()
            .try_for_each(|(name, value)| writeln!(text, "{name}: {}", flow(value)))?;
        text += "rules:\n";
        for (origin, rule) in &self.rules {
            text += &comment("  ", "", origin);
            for ((name, value), start) in
                rule.iter().zip(["  - "].into_iter().chain(std::iter::repeat("    ")))
            {
                text += &field(start, name, value);
            }
        }
        Ok(text)
    }

    /// Such as one with a regex that only the other program's engine knows.
    fn drop_invalid_rules(&mut self) -> Result<()> {
        let faults = |rules: Vec<&Map<String, Value>>, settings: &Map<String, Value>| {
            let mut document = Value::from(settings.clone());
            document["rules"] = json!(rules);
            Policy::from_json(document.to_string().as_bytes()).err().unwrap_or_default()
        };
        for (origin, rule) in std::mem::take(&mut self.rules) {
            match faults(vec![&rule], &self.settings).first() {
                Some(fault) => self.lose(format!(
                    "{origin}: in Weir's terms, {}",
                    fault.to_string().trim_start_matches("rules[0].")
                )),
                None => self.rules.push((origin, rule)),
            }
        }
        let faults = faults(self.rules.iter().map(|(_, rule)| rule).collect(), &self.settings);
        faults
            .first()
            .map_or(Ok(()), |fault| bail!("the result is more than one policy may hold: {fault}"))
    }
}

fn add_once(list: &mut Vec<String>, text: impl Display) {
    let text = text.to_string();
    if !list.contains(&text) {
        list.push(text);
    }
}

/// Splitting at white space leaves no line break of the source's in it.
pub fn comment(indent: &str, bullet: &str, text: &str) -> String {
    let mut lines = vec![format!("{indent}# {bullet}")];
    for word in
        text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty())
    {
        if lines
            .last()
            .is_some_and(|line| line.len() + word.len() > WIDTH && line.len() > WIDTH / 2)
        {
            lines.push(format!("{indent}# {}", " ".repeat(bullet.len())));
        }
        lines.last_mut().into_iter().for_each(|line| line.extend([word, " "]));
    }
    lines.iter().map(|line| line.trim_end().to_owned() + "\n").collect()
}

fn field(start: &str, name: &str, value: &Value) -> String {
    let line = format!("{start}{name}: {}\n", flow(value));
    match value {
        Value::Array(items) if line.len() > WIDTH || name == "overrides" => {
            format!("{start}{name}:\n")
                + &items.iter().map(|item| format!("      - {}\n", flow(item))).collect::<String>()
        }
        _ => line,
    }
}

/// YAML on one line. Text that is not plainly a word or a path is quoted as in JSON.
pub fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .map(|(name, value)| format!("{}: {}", flow(&json!(name)), flow(value)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Value::String(text) if is_plain(text) => text.clone(),
        other => other.to_string(),
    }
}

fn is_plain(text: &str) -> bool {
    let is_keyword =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity"]
            .contains(&text.to_lowercase().as_str());
    let is_period = ["1s", "1m", "1h", "1d", "1w", "1mo", "1y"].contains(&text);
    is_period
        || (!is_keyword
            && text.starts_with(|it: char| it.is_ascii_alphabetic() || it == '/')
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte)))
}
