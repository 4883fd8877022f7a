//! `weir check --against`: what deploying a policy in place of another would change.

use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use weir_core::policy::{Policy, Rule, Window};

use crate::input::load::Loaded;
use crate::input::yaml::{items, text};
use crate::output;

/// A test's value may be an API key, so these are never shown.
const CONDITIONS: [&str; 2] = ["match", "except"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes<'a> {
    rules: Vec<RuleChange<'a>>,
    /// Whether anything differs but the rules themselves, such as their order.
    others_differ: bool,
    settings: Vec<FieldChange>,
}

/// A side is null where the field is not set. Both are, for a condition.
#[derive(Serialize)]
struct FieldChange {
    field: String,
    from: Value,
    to: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RuleChange<'a> {
    rule: &'a str,
    /// `new`, `gone`, `changed` or `unchanged`.
    change: &'static str,
    fields: Vec<FieldChange>,
    /// The periods whose counters would.
    starts_afresh: Vec<String>,
    /// Bans, clients' own limits and credit.
    loses_what_operators_stored: bool,
    loses_books: bool,
    /// It has no key and is on a cluster, so an edit that any other rule survives moves it to another slot.
    #[serde(skip)]
    moves: bool,
}

impl<'a> Changes<'a> {
    pub fn between(old: &'a Loaded, new: &'a Loaded) -> Self {
        let (documents, old, new) = ([&old.document, &new.document], &old.policy, &new.policy);
        let written = |side: usize, rule: &Rule| &items(&documents[side]["rules"])[rule.id.0];
        let named =
            |policy: &'a Policy, name: &str| policy.rules.iter().find(|rule| rule.name == name);
        let plain = |rule: &'a Rule, change| RuleChange {
            rule: &rule.name,
            change,
            fields: Vec::new(),
            starts_afresh: Vec::new(),
            loses_what_operators_stored: false,
            loses_books: false,
            moves: false,
        };
        // A policy that names no database is given the one in --redis.
        let is_same_store =
            old.store == new.store && [0, old.redis.database].contains(&new.redis.database);
        let compare = |rule: &'a Rule| {
            let Some(before) = named(old, &rule.name) else { return Some(plain(rule, "new")) };
            let is_same_place = is_same_store && before.hash_tags == rule.hash_tags;
            let fresh =
                rule.windows.iter().filter(|it| !is_same_place || !before.windows.contains(it));
            let clients = |rule: &Rule| rule.lasting.as_ref().unwrap_or(&rule.clients).hash;
            let keeps_clients = is_same_place
                && rule.has_bans()
                && clients(before) == clients(rule)
                && (rule.lasting.is_some()
                    || !rule.key.is_empty()
                    || before.windows == rule.windows);
            let keeps_books = |old: &Rc<Window>| {
                is_same_place
                    && rule.windows.iter().any(|new| rule.account_id(new) == before.account_id(old))
            };
            let change = RuleChange {
                fields: differences("", written(0, before), written(1, rule)),
                loses_books: before
                    .windows
                    .iter()
                    .any(|it| it.account.is_some() && !keeps_books(it)),
                moves: is_same_place
                    && before.key.is_empty()
                    && rule.key.is_empty()
                    && new.redis.sharded,
                starts_afresh: fresh.map(|window| window.per()).collect(),
                loses_what_operators_stored: before.has_bans() && !keeps_clients,
                ..plain(rule, if before.digest == rule.digest { "unchanged" } else { "changed" })
            };
            (before.digest != rule.digest || !change.starts_afresh.is_empty()).then_some(change)
        };
        let gone = old.rules.iter().filter(|rule| named(new, &rule.name).is_none());
        let rules = new
            .rules
            .iter()
            .filter_map(|rule| compare(rule))
            .chain(gone.map(|it| plain(it, "gone")));
        let kept = |from: &'a Policy, other| {
            from.rules.iter().map(|it| &it.name).filter(move |it| named(other, it).is_some())
        };
        let others_differ =
            old.settings_digest != new.settings_digest || !kept(old, new).eq(kept(new, old));
        let mut settings = differences("", documents[0], documents[1]);
        settings.retain(|_| others_differ);
        Self { rules: rules.collect(), others_differ, settings }
    }

    /// Whether an edit that looks harmless would lose money or bans.
    pub fn have_hidden_loss(&self) -> bool {
        self.rules.iter().any(|it| it.moves && (it.loses_books || it.loses_what_operators_stored))
    }
}

/// Leaves out the list of rules.
fn differences(path: &str, from: &Value, to: &Value) -> Vec<FieldChange> {
    let change = |from: &Value, to: &Value| {
        vec![FieldChange { field: path.to_owned(), from: from.clone(), to: to.clone() }]
    };
    let has_maps = |it: &Value| items(it).iter().any(Value::is_object);
    let is_flat = |it: &Value| !it.is_null() && !has_maps(it);
    if text(from) == text(to) || path == "rules" {
        Vec::new()
    } else if CONDITIONS.iter().any(|name| path.ends_with(name)) {
        change(&Value::Null, &Value::Null)
    } else if is_flat(from) || is_flat(to) {
        change(from, to)
    } else if from.is_array() || to.is_array() {
        let item = |list, place: usize| items(list).get(place).unwrap_or(&Value::Null);
        let places = 0..items(from).len().max(items(to).len());
        places
            .flat_map(|it| differences(&format!("{path}[{it}]"), item(from, it), item(to, it)))
            .collect()
    } else {
        let names = [from, to].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        let each = |name: &String| {
            differences(format!("{path}.{name}").trim_start_matches('.'), &from[name], &to[name])
        };
        BTreeSet::from_iter(names).into_iter().flat_map(each).collect()
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let side = |it: &Value| if it.is_null() { "not set".to_owned() } else { text(it) };
        let line = match (&self.from, &self.to) {
            (Value::Null, Value::Null) => format!("{} differs", self.field),
            (from, to) => format!("{} was {}, and is {}", self.field, side(from), side(to)),
        };
        writeln!(out, "  {}", output::printable(&line))
    }
}

impl fmt::Display for Changes<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for RuleChange {
            rule,
            change,
            fields,
            starts_afresh,
            loses_what_operators_stored,
            loses_books,
            ..
        } in &self.rules
        {
            write!(out, "{change}: {}", output::printable(rule))?;
            match starts_afresh.as_slice() {
                [] if *change == "changed" => write!(out, "; it keeps its counts")?,
                [] => {}
                periods => {
                    write!(out, "; its counters per {} start afresh", periods.join(" and "))?
                }
            }
            out.write_str(if *loses_books {
                "; its books are out of reach of `weir usage`"
            } else {
                ""
            })?;
            let loss = "; its bans, and its clients' own limits and credit, no longer hold";
            writeln!(out, "{}", if *loses_what_operators_stored { loss } else { "" })?;
            fields.iter().try_for_each(|field| write!(out, "{field}"))?;
        }
        match (self.others_differ, self.rules.is_empty()) {
            (true, _) => {
                writeln!(out, "The top-level settings, or the order of the rules, differ.")?;
                self.settings.iter().try_for_each(|field| write!(out, "{field}"))
            }
            (false, true) => writeln!(out, "Nothing changes."),
            (false, false) => Ok(()),
        }
    }
}
