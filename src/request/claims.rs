//! Which rules apply to a request, and what it must pay each.

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;

use super::{Counter, Key, Request, address, has_elements};
use crate::limit::Units;
use crate::policy::{Amount, Attribute, KeyPart, OnMissingKey, Plan, Rule};
use crate::time::Wall;

/// Spring's keys hold the value itself, so it needs a bound.
const MAX_PLAIN_KEY_BYTES: usize = 4_096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub counter: Counter,
    pub cost: Units,
}

impl Claim {
    /// A limit of 0 refuses without any counter.
    pub fn is_closed(&self) -> bool {
        self.counter.quota.limit == 0
    }
}

/// What one rule makes of a request.
#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    Applies {
        claim: Claim,
        by_override: Option<usize>,
    },
    NoMatch,
    Excepted,
    Unlimited {
        by_override: usize,
    },
    /// The key is missing, and the rule skips such requests or this is a CORS preflight.
    Skipped,
    Objects(Objection),
}

/// Why a request cannot be counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    Missing(Attribute),
    /// Repeated with different values, so that the upstream might believe either.
    Ambiguous(Attribute),
    /// A value that cannot go into Spring's keys.
    Unstorable,
}

impl Objection {
    pub fn status(&self) -> u32 {
        if matches!(self, Self::Missing(_)) { 403 } else { 400 }
    }
}

/// Completes "the request ...".
impl fmt::Display for Objection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Missing(attribute) => write!(formatter, "lacks {attribute}"),
            Self::Ambiguous(attribute) => write!(formatter, "has several values for {attribute}"),
            Self::Unstorable => {
                formatter.write_str("has a key that is empty, too long or begins with }")
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Rejection {
    pub rule: Rc<Rule>,
    pub objection: Objection,
}

type Value<'a> = Option<Cow<'a, [u8]>>;
/// Which of a key part's choices is present, and its value.
type Chosen<'a> = (u8, Cow<'a, [u8]>);

impl Request<'_> {
    /// The claims of the rules that apply, and the objections of those that cannot count it.
    pub fn claims(&self, wall: Wall) -> (Vec<Claim>, Vec<Rejection>) {
        let (mut claims, mut rejections) = (Vec::new(), Vec::new());
        let candidates = self.policy.index.candidates(|attribute| self.values(attribute, None));
        for rule in candidates.into_iter().filter_map(|place| self.policy.rules.get(place)) {
            match self.judge(rule, wall) {
                Judgement::Applies { claim, .. } => claims.push(claim),
                Judgement::Objects(objection) => {
                    rejections.push(Rejection { rule: Rc::clone(rule), objection })
                }
                _ => {}
            }
        }
        (claims, rejections)
    }

    pub fn judge(&self, rule: &Rc<Rule>, wall: Wall) -> Judgement {
        let Some(matched) = self.matched(&rule.matches) else { return Judgement::NoMatch };
        let endpoint = self.endpoint(matched);
        if self.qualifies(&rule.except, endpoint) {
            return Judgement::Excepted;
        }
        self.price(rule, endpoint, wall).unwrap_or_else(Judgement::Objects)
    }

    /// Judges a request that is known to be within the rule's `match`.
    pub fn price(
        &self,
        rule: &Rc<Rule>,
        endpoint: Option<&str>,
        wall: Wall,
    ) -> Result<Judgement, Objection> {
        let candidates =
            rule.override_index.candidates(|attribute| self.values(attribute, endpoint));
        let mut candidates =
            candidates.into_iter().filter_map(|it| Some((it, rule.overrides.get(it)?)));
        let (by_override, Plan { limit, burst }) =
            match candidates.find(|(_, it)| self.qualifies(&it.matches, endpoint)) {
                None => (None, &rule.plan),
                Some((by_override, chosen)) => match &chosen.plan {
                    Some(plan) => (Some(by_override), plan),
                    None => return Ok(Judgement::Unlimited { by_override }),
                },
            };
        let Some(key) = self.key(rule, endpoint)? else { return Ok(Judgement::Skipped) };
        let quota = rule.quota(self.amount(limit)?, *burst, wall);
        let claim = Claim {
            counter: Counter { rule: Rc::clone(rule), key, quota },
            cost: Units(self.amount(&rule.cost)?),
        };
        Ok(Judgement::Applies { claim, by_override })
    }

    /// `None` if the rule leaves the request out for want of a key.
    pub fn key(&self, rule: &Rule, endpoint: Option<&str>) -> Result<Option<Key>, Objection> {
        let mut parts = Vec::with_capacity(rule.key.len());
        for part in &rule.key {
            parts.push(match (self.first_present(part, endpoint)?, part.first_of.first()) {
                (Some(found), _) => found,
                _ if rule.on_missing_key == OnMissingKey::Skip || self.is_preflight() => {
                    return Ok(None);
                }
                (None, Some(wanted)) if rule.on_missing_key == OnMissingKey::Deny => {
                    return Err(Objection::Missing(wanted.clone()));
                }
                (None, _) => (0, Cow::default()),
            });
        }
        let key = Key::new(rule, &parts);
        // With an empty hash tag, Redis Cluster would put Spring's two keys in different slots.
        let empties_tag =
            rule.shared_with_spring() == Some("") && matches!(*key.plain, [] | [b'}', ..]);
        if empties_tag || key.plain.len() > MAX_PLAIN_KEY_BYTES {
            return Err(Objection::Unstorable);
        }
        Ok(Some(key))
    }

    fn first_present<'v>(
        &'v self,
        part: &KeyPart,
        endpoint: Option<&'v str>,
    ) -> Result<Option<Chosen<'v>>, Objection> {
        for (attribute, choice) in part.first_of.iter().zip(0..=u8::MAX) {
            if let Some(value) = self.sole_value(attribute, endpoint)? {
                return Ok(Some((choice, value)));
            }
        }
        Ok(None)
    }

    /// The one value to count by. An empty one is absent.
    fn sole_value<'v>(
        &'v self,
        attribute: &Attribute,
        endpoint: Option<&'v str>,
    ) -> Result<Value<'v>, Objection> {
        if *attribute == Attribute::Ip {
            let client = |address| address::client(address, self.policy.client_ip.ipv6_prefix);
            return Ok(self.address().map(|address| client(address).into_bytes().into()));
        }
        let mut values = self.values(attribute, endpoint);
        if values.len() > 1 && has_elements(attribute) {
            // One key for a set, in whatever order it comes. No text contains the byte 0xff.
            values.sort_unstable();
            return Ok(Some(values.join(&0xff).into()));
        }
        if *attribute != Attribute::Path && values.iter().any(|value| Some(value) != values.first())
        {
            return Err(Objection::Ambiguous(attribute.clone()));
        }
        Ok(values.into_iter().next().filter(|value| !value.is_empty()))
    }

    fn amount(&self, amount: &Amount) -> Result<i64, Objection> {
        let Amount::From { attribute, default, max } = amount else { return Ok(amount.usual()) };
        let given = self.sole_value(attribute, None)?.and_then(|value| whole_number(&value));
        Ok(given.filter(|given| *given > 0).map_or(*default, |given| given.min(*max)))
    }
}

/// Reads decimal digits and nothing else. Too many of them give the largest number.
pub fn whole_number(text: &[u8]) -> Option<i64> {
    let digits = text.trim_ascii();
    let append =
        |number: i64, digit: &u8| number.saturating_mul(10).saturating_add(i64::from(digit - b'0'));
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, append))
}
