//! Reads what a rule and its overrides allow.

use std::rc::Rc;

use jiff::tz::TimeZone;

use super::{accounts, condition, costs};
use crate::limit::{Algorithm, Calendar, CalendarUnit, MAX_AMOUNT};
use crate::policy::fields::{LIMIT, OVERRIDE};
use crate::policy::identity::Shape;
use crate::policy::node::{Fields, Node};
use crate::policy::{Account, Amount, Identity, Limit, Override, Plan, Unit, Window};
use crate::time::{DAY, MILLISECOND, Micros, SECOND, WEEK, YEAR};

const MAX_OVERRIDES: usize = 10_000;
const MAX_LIMITS: usize = 8;
const MAX_WINDOWS: usize = 64;

pub(super) struct PlanReader<'a> {
    pub shape: Shape<'a>,
    /// `None` if it is misspelt, so that nothing can be said of the fields that depend on it.
    pub algorithm: Option<Algorithm>,
    pub zone: Option<TimeZone>,
    pub unit: Unit,
    /// One for each period so far, which the rule and its overrides share.
    pub windows: Vec<Rc<Window>>,
}

impl PlanReader<'_> {
    /// A field with a fault takes its default, so that reading goes on.
    #[inline(never)]
    pub fn own(&mut self, fields: &Fields) -> Plan {
        let limits = match fields.get("limits") {
            Some(list) => self.limits(&list, fields),
            None => {
                let window = self.window(fields);
                limit(fields, window, self.unit).map(|limit| vec![limit])
            }
        };
        Plan {
            limits: limits.unwrap_or_default(),
            overage: fields
                .optional("overage", |it| accounts::overage(it, self.unit))
                .unwrap_or_default(),
            cost: fields
                .optional("cost", |it| costs::amount(it, self.unit))
                .unwrap_or(Amount::Fixed(1)),
            response_cost: fields.optional("responseCost", costs::response_cost),
        }
    }

    /// What an override leaves out, it takes from the rule's `own` plan.
    pub fn overriding(&mut self, node: &Node, own: &Plan) -> Option<Override> {
        let count = node.findings.overrides.get() + 1;
        node.findings.overrides.set(count);
        if count > MAX_OVERRIDES {
            if count == MAX_OVERRIDES + 1 {
                node.reject(format!("a policy may have at most {MAX_OVERRIDES} overrides"));
            }
            return None;
        }
        let fields = node.fields(OVERRIDE)?;
        self.algorithm.into_iter().for_each(|algorithm| fields.reject_ignored(OVERRIDE, algorithm));
        let matches = fields.required("match", condition::read);
        let given = ["limit", "limits", "burst", "overage", "cost", "responseCost"]
            .into_iter()
            .find(|name| fields.has(name));
        let plan = match (fields.optional("unlimited", Node::flag).unwrap_or(false), given) {
            (true, None) => None,
            (true, Some(name)) => {
                return node.child("unlimited").fault(format!("cannot be used with `{name}`"));
            }
            (false, None) => {
                return node
                    .fault("needs `limit`, `limits`, `overage`, `cost`, `responseCost` or `unlimited: true`");
            }
            (false, Some(_)) => Some(Plan {
                limits: self.overridden_limits(&fields, own)?,
                overage: fields
                    .optional("overage", |it| accounts::overage(it, self.unit))
                    .unwrap_or(own.overage),
                cost: fields
                    .optional("cost", |it| costs::amount(it, self.unit))
                    .unwrap_or_else(|| own.cost.clone()),
                response_cost: fields
                    .optional("responseCost", costs::response_cost)
                    .or_else(|| own.response_cost.clone()),
            }),
        };
        Some(Override { matches: matches?, plan })
    }

    /// Gives each window what follows from all the limits that count in it. With `is_bounded`, the rule
    /// has not asked for a plain bucket. `account` comes with its period.
    #[inline(never)]
    pub fn finish(
        self,
        own: &mut Plan,
        overrides: &mut [Override],
        is_bounded: bool,
        account: Option<(Micros, Rc<Account>)>,
    ) -> Vec<Rc<Window>> {
        let has_several_overages =
            overrides.iter().filter_map(|it| it.plan.as_ref()).any(|it| it.overage != own.overage);
        let quota = |it: &Limit| (it.limit.usual(), it.burst);
        let finish = |draft: &Rc<Window>| {
            let usual = own.limits.iter().find(|it| it.window == *draft).map(quota);
            let plans = overrides.iter_mut().filter_map(|it| it.plan.as_mut()).chain([&mut *own]);
            let limits: Vec<&mut Limit> =
                plans.flat_map(|plan| &mut plan.limits).filter(|it| it.window == *draft).collect();
            let mut window = Window::clone(draft);
            window.has_several_quotas = limits
                .iter()
                .any(|it| Some(quota(it)) != usual || matches!(it.limit, Amount::From { .. }));
            if is_bounded && window.is_long() && limits.iter().any(|it| it.burst.is_none()) {
                window.algorithm = Algorithm::BoundedBucket;
            }
            if let Some((_, account)) = account.as_ref().filter(|it| it.0 == window.period) {
                (window.algorithm, window.account) = (Algorithm::Account, Some(Rc::clone(account)));
                window.has_several_quotas |= has_several_overages;
            }
            let window = Rc::new(window);
            limits.into_iter().for_each(|limit| limit.window = Rc::clone(&window));
            window
        };
        self.windows.iter().map(finish).collect()
    }

    fn overridden_limits(&mut self, fields: &Fields, own: &Plan) -> Option<Vec<Limit>> {
        match (fields.get("limits"), own.limits.as_slice()) {
            (Some(list), _) => self.limits(&list, fields),
            _ if !fields.has("limit") && !fields.has("burst") => Some(own.limits.clone()),
            (None, [_, _, ..]) => fields.0.child("limit").fault("does not say which of the rule's periods it is for; write `limits: [{limit: N, per: D}]`"),
            (None, own) => limit(fields, own.first().map(|own| Rc::clone(&own.window)), self.unit).map(|limit| vec![limit]),
        }
    }

    fn limits(&mut self, list: &Node, parent: &Fields) -> Option<Vec<Limit>> {
        if let Some(name) = ["limit", "per", "burst"].into_iter().find(|name| parent.has(name)) {
            return parent
                .0
                .child(name)
                .fault("cannot be used with `limits`; move it into an entry of that list");
        }
        if list.list().len() > MAX_LIMITS {
            return list.fault(format!("may have at most {MAX_LIMITS} entries"));
        }
        let mut periods = Vec::new();
        list.each(|node| {
            let fields = node.fields(LIMIT)?;
            self.algorithm
                .into_iter()
                .for_each(|algorithm| fields.reject_ignored(LIMIT, algorithm));
            let window = self.window(&fields);
            let limit = limit(&fields, window, self.unit)?;
            if periods.contains(&limit.window.period) {
                return node
                    .child("per")
                    .fault("is the period of an earlier entry; keep one limit for each period");
            }
            periods.push(limit.window.period);
            Some(limit)
        })
    }

    fn window(&mut self, fields: &Fields) -> Option<Rc<Window>> {
        let (period, unit) = match self.algorithm? {
            Algorithm::Concurrency => (
                fields
                    .optional("lease", |lease| lease.duration(100 * MILLISECOND..=YEAR))
                    .unwrap_or(30 * SECOND),
                None,
            ),
            algorithm => {
                fields.required("per", |per| read_period(per, algorithm, self.zone.is_some()))?
            }
        };
        if let Some(known) = self.windows.iter().find(|known| known.period == period) {
            return Some(Rc::clone(known));
        }
        if self.windows.len() == MAX_WINDOWS {
            return fields
                .0
                .child("per")
                .fault(format!("a rule and its overrides may have at most {MAX_WINDOWS} periods"));
        }
        let calendar = self.zone.clone().zip(unit).map(|(zone, unit)| Calendar { zone, unit });
        self.windows.push(Rc::new(Window {
            identity: Identity::of(&self.shape, period),
            period,
            calendar,
            algorithm: self.algorithm?,
            has_several_quotas: false,
            account: None,
        }));
        self.windows.last().cloned()
    }
}

fn limit(fields: &Fields, window: Option<Rc<Window>>, unit: Unit) -> Option<Limit> {
    let limit = fields.required("limit", |it| costs::amount(it, unit));
    let usual = limit.as_ref().map_or(0, Amount::usual);
    let burst = fields.optional("burst", |node| {
        let burst = node.units(unit, usual.min(1)..=MAX_AMOUNT)?;
        let refill = i128::from(burst) * i128::from(window.as_ref()?.period);
        if usual > 0 && refill > i128::from(usual) * i128::from(10 * YEAR) {
            return node.fault("would take more than 10 years to refill");
        }
        Some(burst)
    });
    Some(Limit { window: window?, limit: limit?, burst })
}

fn read_period(
    per: &Node,
    algorithm: Algorithm,
    has_zone: bool,
) -> Option<(Micros, Option<CalendarUnit>)> {
    let unit = match (per.value.as_str().map(str::trim), has_zone) {
        (Some(text @ ("1mo" | "1y")), false) => return per.fault(format!("`{text}` needs `algorithm: fixedWindow` and a `timeZone`")),
        (Some("1mo"), true) => CalendarUnit::Month,
        (Some("1y"), true) => CalendarUnit::Year,
        _ => match per.duration(MILLISECOND..=YEAR)? {
            period if algorithm == Algorithm::SpringCloudGateway && period != SECOND => {
                return per.fault("must be 1s, the only period of Spring Cloud Gateway");
            }
            period if !has_zone => return Some((period, None)),
            DAY => CalendarUnit::Day,
            WEEK => CalendarUnit::Week,
            period if period % SECOND == 0 && DAY % period == 0 => CalendarUnit::PartOfDay(period),
            _ => return per.fault("must be 1d, 1w, 1mo, 1y, or whole seconds that divide a day, such as 15m or 6h, with a `timeZone`"),
        },
    };
    Some((unit.period(), Some(unit)))
}
