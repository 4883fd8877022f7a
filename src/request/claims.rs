//! Which rules apply to a request, and what it must pay each.

use std::fmt;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::body::{self, Summary, Unreadable};
use super::key_parts::{self, Flaw};
use super::{Counter, CounterId, Key, Remark, Request, Scope};
use crate::limit::{MAX_AMOUNT, Quota, Units};
use crate::policy::{
    Account, Amount, Attribute, Limit, OnUnreadable, Plan, QuotaEndpoint, ResponseCost, Rule, Unit,
    Window,
};
use crate::sort;
use crate::time::Wall;

/// The most counters that the elements of one batch may touch between them.
const MAX_BATCH_COUNTERS: usize = 1_024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub counter: Rc<Counter>,
    pub cost: Units,
    pub response_cost: Option<Rc<ResponseCost>>,
    pub payment: Payment,
}

/// Whether the request must pay. An earlier filter, with a looser quota, may have charged the same counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payment {
    #[default]
    Due,
    /// The charge was within this quota too.
    Made,
    Excessive,
    /// It only asks how the counter stands.
    Looks,
}

/// What one rule makes of a request.
#[derive(Debug, PartialEq, Eq)]
pub enum Judgement {
    /// With a claim for each of its limits.
    Applies {
        claims: Vec<Claim>,
        by_override: Option<usize>,
    },
    NoMatch,
    Excepted,
    /// An earlier rule of its group applies.
    Displaced,
    Unlimited {
        by_override: usize,
    },
    /// The rule has `cors`, and so leaves preflights out.
    Preflight,
    /// The rule has `llm`, and so charges only a POST.
    Unmetered,
    /// The key is missing and the rule skips such requests.
    Skipped,
    Objects(Objection),
    /// The request is for the `quotaEndpoint`, which reports on this rule.
    Reported,
}

/// Why a request cannot be counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objection {
    Missing(Attribute),
    /// Repeated with different values, so that the upstream might believe either.
    Ambiguous(Attribute),
    /// A value that cannot go into Spring's keys.
    Unstorable,
    Body(Unreadable),
    /// What passes over an upgraded connection cannot be metered.
    Upgrade,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Rejection {
    pub rule: Rc<Rule>,
    pub objection: Objection,
}

impl Claim {
    /// A limit of 0 refuses without any counter, unless the client may have one of its own.
    pub fn is_closed(&self) -> bool {
        let Counter { quota, rule, .. } = &*self.counter;
        quota.limit == 0
            && !rule.adjustable
            && quota.overage().units(0) == 0
            && self.payment != Payment::Looks
    }

    /// For a client that turns out to have a limit of its own.
    pub fn set_quota(&mut self, quota: Quota) {
        if self.counter.rule.adjustable {
            Rc::make_mut(&mut self.counter).quota = quota;
        }
    }

    pub fn pause(&mut self) {
        let counter = Rc::make_mut(&mut self.counter);
        counter.is_paused = true;
        counter.quota.keep_to_allowance();
    }

    /// Leaves the counter to be checked, and to refill at this quota's rate, but not charged.
    pub fn waive(&mut self, payment: Payment) {
        (self.cost, self.response_cost, self.payment) = (Units::ZERO, None, payment);
    }

    /// Adds another element of the same batch, which may have had a lower limit.
    fn absorb(&mut self, other: Self) {
        if !self.counter.rule.algorithm().leases() {
            self.cost = (self.cost + other.cost).min(Units(MAX_AMOUNT + 1));
        }
        if other.counter.quota.limit < self.counter.quota.limit {
            self.counter = other.counter;
        }
        self.response_cost = self.response_cost.take().or(other.response_cost);
    }
}

impl Objection {
    pub fn status(&self) -> u32 {
        match self {
            Self::Missing(_) => 403,
            Self::Upgrade => 426,
            Self::Body(Unreadable::TooLarge) => 413,
            Self::Body(Unreadable::Encoded) => 415,
            Self::Body(Unreadable::NotRead) => 503,
            _ => 400,
        }
    }
}

/// Completes "the request ...".
impl fmt::Display for Objection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Missing(attribute) => return write!(formatter, "lacks {attribute}"),
            Self::Ambiguous(attribute) => {
                return write!(formatter, "has several values for {attribute}");
            }
            Self::Upgrade => {
                "asks for an upgrade, whose use of tokens cannot be metered; use plain HTTP"
            }
            Self::Unstorable => "has a key that is empty, too long or begins with }",
            Self::Body(Unreadable::TooLarge) => "has a body, a field or a batch that is too large",
            Self::Body(Unreadable::Encoded) => {
                "has a body in a coding other than gzip, deflate and zstd, or not in UTF-8"
            }
            Self::Body(Unreadable::Malformed) => {
                "has a body that is malformed, or nested too deeply"
            }
            Self::Body(Unreadable::Ambiguous) => "has several values for one field of its body",
            Self::Body(Unreadable::NotRead) => "has a body that the proxy is not set up to read",
        })
    }
}

/// The key that was last worked out. Rules in a row often have the same, and a value can be long.
type LastKey<'a> = Option<(&'a Rule, Result<Option<Key>, Objection>, Option<Flaw<'a>>)>;

impl<'a> Request<'a> {
    /// The claims of the rules that apply, rule by rule, and the objections of those that cannot count it.
    pub fn claims(&self, wall: Wall) -> (Vec<Claim>, Vec<Rejection>) {
        let (mut claims, mut rejections): (Vec<Claim>, Vec<Rejection>) = Default::default();
        let mut of_records: FxHashMap<CounterId, usize> = FxHashMap::default();
        let mut reject = |rule: &Rc<Rule>, objection| {
            if !rejections.iter().any(|it| it.rule.id == rule.id) {
                rejections.push(Rejection { rule: Rc::clone(rule), objection });
            }
        };
        self.judge_all(wall, |rule, judgement| match judgement {
            Judgement::Applies { claims: own, .. }
                if claims.is_empty() && rule.body_fields.is_empty() =>
            {
                claims = own
            }
            Judgement::Applies { claims: own, .. } if rule.body_fields.is_empty() => {
                claims.extend(own)
            }
            Judgement::Applies { claims: own, .. } => {
                for claim in own {
                    let is_full = of_records.len() == MAX_BATCH_COUNTERS;
                    match of_records
                        .get(&claim.counter.id())
                        .and_then(|place| claims.get_mut(*place))
                    {
                        Some(earlier) => earlier.absorb(claim),
                        None if is_full => reject(rule, Objection::Body(Unreadable::TooLarge)),
                        None => {
                            of_records.insert(claim.counter.id(), claims.len());
                            claims.push(claim);
                        }
                    }
                }
            }
            Judgement::Objects(objection) => reject(rule, objection),
            _ => {}
        });
        if !of_records.is_empty() {
            sort::by_key(&mut claims, |claim| claim.counter.rule.id.0);
        }
        (claims, rejections)
    }

    /// Judges the rules whose `match` may hold. One that reads the body is judged for each element
    /// of a batch.
    pub fn judge_all(&self, wall: Wall, mut take: impl FnMut(&Rc<Rule>, Judgement)) {
        let rules = self.candidates(&self.policy.index);
        let rules = || rules.iter().filter_map(|place| self.policy.rules.get(*place));
        let reads_body = |rule: &Rc<Rule>| self.needs_body(rule, |_| false);
        let body =
            (self.policy.reads_body && rules().any(reads_body)).then(|| self.body()).flatten();
        let is_unread = |body: &Summary| {
            let mut wanted = rules().filter(|rule| reads_body(rule));
            wanted.any(|rule| body.fault(&rule.body_fields) == Some(Unreadable::NotRead))
        };
        if body.is_some_and(is_unread) {
            self.remark(Remark::UnreadBody);
        }
        let records = body.into_iter().flat_map(|body| body.records()).map(Some);
        let scopes =
            records.chain(body.is_none_or(|body| body.records().next().is_none()).then_some(None));

        let (mut is_judged, inquiry) = (FxHashSet::default(), self.inquiry());
        for record in scopes {
            let (mut groups_taken, mut last_key) = (Vec::new(), None);
            for rule in rules() {
                let fault = body.filter(|_| {
                    self.policy.body.on_unreadable == OnUnreadable::Refuse && reads_body(rule)
                });
                let judgement = match fault.and_then(|body| body.fault(&rule.body_fields)) {
                    _ if inquiry.is_some_and(|it| it.rules.contains(&rule.id)) => {
                        Judgement::Reported
                    }
                    _ if rule.group.as_ref().is_some_and(|group| groups_taken.contains(&group)) => {
                        Judgement::Displaced
                    }
                    Some(fault) => Judgement::Objects(Objection::Body(fault)),
                    None => {
                        self.judge_with(rule, Scope { endpoint: None, record }, wall, &mut last_key)
                    }
                };
                let applies = matches!(
                    judgement,
                    Judgement::Applies { .. } | Judgement::Unlimited { .. } | Judgement::Objects(_)
                );
                // To displace a later rule is to exempt from it, so letter case counts here.
                let displaces = |_: &&String| {
                    let scope = Scope { endpoint: None, record };
                    let is_spelt_so = |it| self.matched(it, scope).is_some();
                    applies
                        && !rule.shadow
                        && rule.matches_as_written.as_ref().is_none_or(is_spelt_so)
                };
                groups_taken.extend(rule.group.as_ref().filter(displaces));
                // A rule that does not read the body counts the whole request once.
                if !applies
                    || record.is_none()
                    || !rule.body_fields.is_empty()
                    || is_judged.insert(rule.id.0)
                {
                    take(rule, judgement);
                }
            }
        }
    }

    /// The policy's `quotaEndpoint`, if the request is for it.
    pub fn inquiry(&self) -> Option<&'a QuotaEndpoint> {
        let endpoint = self.policy.quota_endpoint.as_ref()?;
        (self.is_method("GET") && self.qualifies(&endpoint.matches, Scope::default()))
            .then_some(endpoint)
    }

    /// A look at each of the caller's counters under the endpoint's rules, whatever their `match`.
    pub fn looks(&self, endpoint: &QuotaEndpoint, wall: Wall) -> Vec<Claim> {
        let rules = endpoint.rules.iter().filter_map(|id| self.policy.rules.get(id.0));
        let claims = rules.filter(|rule| !rule.shadow).filter_map(|rule| {
            let matched = self.matched(&rule.matches, Scope::default());
            let scope = Scope { endpoint: matched.and_then(|it| self.endpoint(it)), record: None };
            let (key, plan) = (self.key_under(rule, scope).ok()??, self.plan(rule, scope).1);
            self.price(rule, plan, &key, scope, wall).ok()
        });
        let mut looks: Vec<Claim> = claims.flatten().collect();
        looks.iter_mut().for_each(|claim| claim.waive(Payment::Looks));
        looks
    }

    /// The fields of the body that some rule could still need. With `is_early`, the filters that
    /// verify tokens and set metadata have yet to run.
    pub fn wanted_body_fields(&self, is_early: bool) -> Vec<Vec<String>> {
        let is_open = |attribute: &Attribute| {
            is_early && matches!(attribute, Attribute::Jwt(_) | Attribute::Metadata(_))
        };
        let rules = self.policy.rules.iter().filter(|rule| self.needs_body(rule, is_open));
        let mut fields: Vec<Vec<String>> =
            rules.flat_map(|rule| rule.body_fields.iter().cloned()).collect();
        sort::ascending(&mut fields);
        fields.dedup();
        fields
    }

    fn needs_body(&self, rule: &Rule, is_open: impl Fn(&Attribute) -> bool) -> bool {
        rule.reads_body()
            && (rule.llm.is_none() || self.is_method("POST"))
            && self.could_apply(&rule.matches, &rule.except, is_open)
    }

    fn judge_with(
        &self,
        rule: &'a Rc<Rule>,
        scope: Scope,
        wall: Wall,
        last_key: &mut LastKey<'a>,
    ) -> Judgement {
        let Some(matched) = self.matched(&rule.matches, scope) else { return Judgement::NoMatch };
        let scope = Scope { endpoint: self.endpoint(matched), ..scope };
        if self.qualifies(&rule.except, scope) {
            return Judgement::Excepted;
        }
        if rule.leaves_out_preflights && self.is_preflight() {
            return Judgement::Preflight;
        }
        let (by_override, plan) = self.plan(rule, scope);
        let unlimited = by_override
            .filter(|_| plan.is_none())
            .map(|by_override| Judgement::Unlimited { by_override });
        if rule.llm.is_some() && !self.is_method("POST") {
            return match body::is_tunnel(self) {
                true => unlimited.unwrap_or(Judgement::Objects(Objection::Upgrade)),
                false => Judgement::Unmetered,
            };
        }
        if !rule.adjustable
            && let Some(unlimited) = unlimited
        {
            return unlimited;
        }
        let (key, flaw) = match last_key.take().filter(|(other, ..)| rule.has_same_keys_as(other)) {
            Some((_, key, flaw)) => (key, flaw),
            None => {
                let mut flaw = None;
                (key_parts::key(self, rule, scope, &mut flaw), flaw)
            }
        };
        *last_key = Some((rule, key.clone(), flaw));
        match flaw {
            Some(Flaw::Missing(attribute)) => self.remark(Remark::MissingKey(rule, attribute)),
            Some(Flaw::Rounded(attribute)) => self.remark(Remark::RoundedKey(rule, attribute)),
            None => {}
        }
        match key
            .and_then(|key| key.map(|key| self.price(rule, plan, &key, scope, wall)).transpose())
        {
            Ok(Some(claims)) => Judgement::Applies { claims, by_override },
            Ok(None) => unlimited.unwrap_or(Judgement::Skipped),
            Err(objection) => unlimited.unwrap_or(Judgement::Objects(objection)),
        }
    }

    /// The client of a request that is taken to be within the rule.
    pub fn key_under(&self, rule: &Rule, scope: Scope) -> Result<Option<Key>, Objection> {
        key_parts::key(self, rule, scope, &mut None)
    }

    /// What such a request would claim for that client, if it were not unlimited.
    pub fn claims_under(
        &self,
        rule: &'a Rc<Rule>,
        key: &Key,
        scope: Scope,
        wall: Wall,
    ) -> Result<Vec<Claim>, Objection> {
        let plan = self.plan(rule, scope).1.or((!rule.adjustable).then_some(&rule.plan));
        self.price(rule, plan, key, scope, wall)
    }

    /// With the place of the override that gave it. `None` is unlimited.
    fn plan<'r>(&self, rule: &'r Rule, scope: Scope) -> (Option<usize>, Option<&'r Plan>) {
        if rule.overrides.is_empty() {
            return (None, Some(&rule.plan));
        }
        let mut candidates = self
            .candidates(&rule.override_index)
            .into_iter()
            .filter_map(|it| Some((it, rule.overrides.get(it)?)));
        let chosen = candidates.find(|(_, it)| self.qualifies(&it.matches, scope));
        chosen
            .map_or((None, Some(&rule.plan)), |(place, chosen)| (Some(place), chosen.plan.as_ref()))
    }

    fn price(
        &self,
        rule: &'a Rc<Rule>,
        plan: Option<&Plan>,
        key: &Key,
        scope: Scope,
        wall: Wall,
    ) -> Result<Vec<Claim>, Objection> {
        let (limits, plan) =
            (plan.map_or(&[][..], |plan| &plan.limits), plan.unwrap_or(&rule.plan));
        let repeats = scope
            .record
            .filter(|_| !rule.body_fields.is_empty() && !rule.algorithm().leases())
            .map_or(1, |it| it.repeats());
        let (cost, response_cost) = match rule.llm.as_ref().map(|llm| self.model_cost(llm, scope)) {
            Some(by_model) => (by_model.default, Some(Rc::new(by_model))),
            None => (self.amount(&plan.cost, rule.unit, scope)?, plan.response_cost.clone()),
        };
        let cost = Units(cost.saturating_mul(repeats).min(MAX_AMOUNT + 1));
        let claim = |window: &Rc<Window>, limit, burst| {
            let quota = match &window.account {
                Some(account) => {
                    let anchor = self.anchor(rule, account, scope);
                    account.quota(window, limit, plan.overage, anchor, wall)
                }
                None => rule.quota(window, limit, burst, wall),
            };
            Claim {
                counter: Counter::new(rule, window, key, quota).into(),
                cost,
                response_cost: response_cost.clone(),
                payment: Payment::Due,
            }
        };
        let mut claims = Vec::with_capacity(rule.windows.len());
        for Limit { window, limit, burst } in limits {
            claims.push(claim(window, self.amount(limit, rule.unit, scope)?, *burst));
        }
        // A client's own limit beats an override, even one that leaves its period out.
        for window in rule.windows.iter().filter(|_| rule.adjustable || limits.is_empty()) {
            if !limits.iter().any(|it| it.window == *window) {
                claims.push(claim(window, Quota::UNLIMITED, None));
            }
        }
        Ok(claims)
    }

    fn anchor(&self, rule: &'a Rule, account: &Account, scope: Scope) -> Option<i64> {
        let usual = account.anchor.as_ref()?.usual();
        let Some(attribute) = rule.anchor_source() else { return Some(usual) };
        let day = match key_parts::sole_value(self, attribute, false, scope) {
            Ok(None) => Some(usual),
            Ok(Some(value)) => whole_number(&value).filter(|day| (1..=31).contains(day)),
            Err(_) => None,
        };
        if day.is_none() {
            self.remark(Remark::InvalidAnchor(rule, attribute));
        }
        day.or(Some(usual))
    }

    fn amount(&self, amount: &Amount, unit: Unit, scope: Scope) -> Result<i64, Objection> {
        let Amount::From { attribute, default, min, max } = amount else {
            return Ok(amount.usual());
        };
        let given =
            key_parts::sole_value(self, attribute, false, scope)?.and_then(|value| match unit {
                Unit::Whole => whole_number(&value),
                Unit::Money => unit.rounded(&value),
            });
        Ok(given.filter(|given| given >= min).map_or(*default, |given| given.min(*max)))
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
