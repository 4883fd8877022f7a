//! Walks a policy's keys on every primary, a few at a time, so that Redis goes on serving.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use weir::policy::{Identity, Policy, Rule, Window};
use weir::request::{Counter, Key};
use weir::time::{RedisTime, Wall};

use super::connection::Connection;
use crate::input::load;

const KEYS_PER_STEP: usize = 1_000;
const SPRING_PREFIX: &str = "request_rate_limiter.{";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Counter,
    Ban,
    Limit,
}

/// Tells from a key's name what it is for.
struct Names<'a> {
    windows: HashMap<&'a [u8], (&'a Rc<Rule>, &'a Rc<Window>)>,
    /// With the prefix of their IDs, the longest first.
    spring: Vec<(&'a str, &'a Rc<Rule>)>,
}

/// The one that is named, or all.
pub fn rules<'a>(policy: &'a Policy, name: Option<&str>) -> Result<Vec<&'a Rc<Rule>>> {
    name.map_or_else(
        || Ok(policy.rules.iter().collect()),
        |name| Ok(vec![load::rule(policy, name)?]),
    )
}

/// A key can come more than once. Each counter has the rule's usual quota, or one of 1.
pub fn each_batch(
    connection: &mut Connection,
    policy: &Policy,
    rules: &[&Rc<Rule>],
    only: Option<Kind>,
    mut visit: impl FnMut(&mut Connection, RedisTime, Vec<(Counter, Kind)>) -> Result<()>,
) -> Result<()> {
    let names = Names::of(rules);
    let starts = [
        Some(Identity::domain_prefix(&policy.domain)),
        names.spring.first().map(|_| SPRING_PREFIX.to_owned()),
    ];
    for mut node in connection.primaries()? {
        for start in starts.iter().flatten() {
            let (pattern, mut cursor) = (
                format!("{start}*{}", if only == Some(Kind::Limit) { ":limit" } else { "" }),
                Some(0),
            );
            while let Some(from) = cursor {
                let (next, keys): (u64, Vec<Vec<u8>>) = node.query(
                    redis::cmd("SCAN")
                        .arg(from)
                        .arg("MATCH")
                        .arg(&pattern)
                        .arg("COUNT")
                        .arg(KEYS_PER_STEP),
                )?;
                cursor = Some(next).filter(|next| *next != 0);
                if !keys.is_empty() {
                    let now = node.time()?;
                    let found = keys.iter().filter_map(|key| names.read(key, Wall(now.0)));
                    visit(
                        &mut node,
                        now,
                        found.filter(|(_, kind)| only.is_none_or(|only| *kind == only)).collect(),
                    )?;
                }
            }
        }
    }
    Ok(())
}

impl<'a> Names<'a> {
    fn of(rules: &[&'a Rc<Rule>]) -> Self {
        let mut names = Self { windows: HashMap::new(), spring: Vec::new() };
        for &rule in rules {
            names.spring.extend(rule.shared_with_spring().map(|prefix| (prefix, rule)));
            names.windows.insert(rule.clients.key_prefix.as_bytes(), (rule, &rule.windows[0]));
            names.windows.extend(
                rule.windows
                    .iter()
                    .map(|window| (window.identity.key_prefix.as_bytes(), (rule, window))),
            );
        }
        names.spring.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
        names
    }

    fn read(&self, name: &[u8], wall: Wall) -> Option<(Counter, Kind)> {
        let (open, close) = (memchr::memchr(b'{', name)?, memchr::memrchr(b'}', name)?);
        let (tag, suffix) = (name.get(open + 1..close)?, &name[close + 1..]);
        let (rule, window, key) = match self.windows.get(&name[..open]) {
            Some(&(rule, window)) => {
                (rule, window, Key::from_digest_text(tag.rsplit(|byte| *byte == b'{').next()?)?)
            }
            None if name.starts_with(SPRING_PREFIX.as_bytes()) => {
                self.spring.iter().find_map(|&(prefix, rule)| {
                    Some((
                        rule,
                        &rule.windows[0],
                        Key::new(rule, &[(0, tag.strip_prefix(prefix.as_bytes())?)]),
                    ))
                })?
            }
            None => return None,
        };
        let kind = match suffix {
            b":ban" if rule.has_bans() => Kind::Ban,
            b":limit" if rule.adjustable => Kind::Limit,
            _ if suffix == rule.algorithm().key_suffixes()[0].as_bytes() => Kind::Counter,
            _ => return None,
        };
        let usual =
            rule.usual_quotas(wall).find(|(other, quota)| *other == window && quota.limit > 0);
        let quota = usual.map_or_else(|| rule.quota(window, 1, None, wall), |(_, quota)| quota);
        Some((Counter { rule: Rc::clone(rule), window: Rc::clone(window), key, quota }, kind))
    }
}
