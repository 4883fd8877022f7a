//! Follows a response for the rules whose cost depends on it.

use std::rc::Rc;

use rust_decimal::Decimal;
use smallvec::SmallVec;

use super::grpc;
use super::usage::{Decoder, Scanner, Usage};
use crate::decimal;
use crate::engine::Settlement;
use crate::limit::{MAX_AMOUNT, Units};
use crate::policy::{ResponseCost, Rule, RuleId, Statuses, UsageIn};
use crate::request::{Claim, HeaderMap, whole_number};
use crate::time::Monotonic;

const UPGRADED: u16 = 101;

/// What a response has shown about one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observation {
    pub rule: RuleId,
    pub settlement: Settlement,
    /// `None` unless the rule has a cost from the response.
    pub source: Option<CostSource>,
}

/// Where a final cost has come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CostSource {
    /// Part of it was reckoned, for want of a figure.
    pub is_estimate: bool,
    /// The response was whole, but had no figure that could be read, or a bad one.
    pub is_unreadable: bool,
    /// A model's call pays the highest prices, because none matched.
    pub is_unpriced: bool,
}

#[derive(Default)]
pub struct Watch {
    rules: SmallVec<[Watched; 1]>,
    logged: Option<Box<LoggedCost>>,
    /// When a model's call was let through.
    began: Option<Monotonic>,
}

struct Watched {
    rule: Rc<Rule>,
    awaits_status: bool,
    cost: Option<Rc<ResponseCost>>,
    /// The figure of a header or of metadata, kept until it is settled.
    figure: Option<i64>,
    body: Option<Box<Decoder>>,
}

/// The access log is written before Weir hears that a response was cut off. So it is told all along
/// what the request would cost if it ended there.
struct LoggedCost {
    rule: Rc<Rule>,
    settled: Option<i64>,
    last: Option<i64>,
}

/// Reads a value of the request's dynamic metadata.
pub type ReadMetadata<'a> = &'a dyn Fn(&[String]) -> Option<Vec<u8>>;

impl Watch {
    pub fn new(claims: &[Claim]) -> Self {
        let mut rules = SmallVec::<[Watched; 1]>::new();
        for Claim { counter, response_cost, .. } in claims {
            let rule = &counter.rule;
            if (rule.reads_status() || response_cost.is_some() || counter.window.is_long())
                && rules.last().is_none_or(|it| it.rule.id != rule.id)
            {
                rules.push(Watched {
                    rule: Rc::clone(rule),
                    awaits_status: rule.reads_status(),
                    cost: response_cost.clone(),
                    figure: None,
                    body: None,
                });
            }
        }
        let priced = rules.iter().filter(|it| it.cost.is_some()).min_by_key(|it| it.rule.shadow);
        let logged =
            priced.map(|it| LoggedCost { rule: Rc::clone(&it.rule), settled: None, last: None });
        Self { logged: logged.map(Box::new), rules, began: None }
    }

    /// What the access log must now say that the request costs, if that has changed.
    pub fn cost_to_log(&mut self) -> Option<String> {
        let logged = self.logged.as_mut()?;
        let watched = self.rules.iter().find(|it| it.rule.id == logged.rule.id);
        let cost = logged.settled.or_else(|| Some(watched?.cost_so_far(false)?.0))?;
        (logged.last.replace(cost) != Some(cost)).then(|| logged.rule.unit.text(cost))
    }

    /// What the response has shown to be used so far, under each rule that reads that.
    pub fn used_so_far(&self) -> impl Iterator<Item = (RuleId, Units)> {
        self.rules.iter().filter(|it| !it.awaits_status).filter_map(|watched| {
            match watched.cost_so_far(false)?.1 {
                Usage::Final(used) | Usage::Estimated(used) | Usage::AtLeast(used) => {
                    Some((watched.rule.id, Units(used.min(MAX_AMOUNT))))
                }
                Usage::Queued | Usage::Unknown => None,
            }
        })
    }

    /// For when the request is let through, before each part of its response, and before its end. It reads
    /// the clock only while a model has yet to write anything.
    pub fn note_time(&mut self, now: impl Fn() -> Monotonic) {
        for watched in self.rules.iter_mut().filter(|it| it.rule.llm.is_some()) {
            let began = *self.began.get_or_insert_with(&now);
            if let Some(scanner) = watched.body.as_mut().and_then(|body| body.scanner()) {
                scanner.note_silence(|| now() - began);
            }
        }
    }

    pub fn is_active(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether an enforced rule depends on being able to read the body.
    pub fn needs_readable_body(&self) -> bool {
        self.rules.iter().any(|it| {
            !it.rule.shadow && matches!(it.usage_in(), Some(UsageIn::Body(_) | UsageIn::Model(_)))
        })
    }

    pub fn reads_body(&self) -> bool {
        self.rules.iter().any(|it| it.body.is_some())
    }

    /// `details` gives Envoy's reason for the response.
    pub fn on_headers(
        &mut self,
        headers: &HeaderMap,
        details: impl FnOnce() -> Vec<u8>,
    ) -> Vec<Observation> {
        let is_unavailable =
            status_in(headers) == Some(503) || headers.get("grpc-status").next() == Some(b"14");
        let is_unreached = is_unavailable && self.is_active() && reached_no_upstream(&details());
        let unreached = self.rules.iter_mut().filter(|_| is_unreached);
        let unreached = unreached.map(|watched| watched.settle(Settlement::Unreached));
        let mut observations: Vec<Observation> = unreached.collect();
        observations.append(&mut self.on_trailers(headers));
        self.note(observations)
    }

    /// All that headers and trailers have in common. Trailers have no `:status`.
    pub fn on_trailers(&mut self, headers: &HeaderMap) -> Vec<Observation> {
        let (header, http_status) = (|name: &str| headers.get(name).next(), status_in(headers));
        let status = match http_status {
            _ if !self.rules.iter().any(|it| it.awaits_status) => None,
            Some(200) | None if let Some(code) = header("grpc-status") => {
                Some(grpc::http_equivalent(code))
            }
            Some(200) if header("content-type").is_some_and(grpc::is_grpc) => None,
            status => status,
        };
        let coding = header("content-encoding").unwrap_or_default();
        let decoder = |scanner| Some(Box::new(Decoder::new(scanner, coding)));
        let mut observations = Vec::new();
        for watched in &mut self.rules {
            match watched.cost.as_deref().map(|cost| &cost.usage_in) {
                Some(UsageIn::Header { name, times }) => {
                    watched.figure = watched.figure.or(product(header(name), *times))
                }
                Some(UsageIn::Body(terms)) if http_status.is_some() => {
                    watched.body = decoder(Scanner::new(terms))
                }
                Some(UsageIn::Model(call)) if let Some(200..300) = http_status => {
                    watched.body = decoder(Scanner::for_model(call))
                }
                Some(UsageIn::Model(_)) if http_status.is_some() => watched.figure = Some(0),
                _ => {}
            }
            // What passes over an upgraded connection cannot be read.
            if let (Some(UPGRADED), Some(cost)) = (http_status, &watched.cost) {
                (watched.figure, watched.body) = (watched.figure.max(Some(cost.default)), None);
            }
            observations.extend(status.and_then(|status| watched.on_status(status)));
            if let Some(figure) = watched.figure.filter(|_| watched.cost.is_some())
                && !(watched.awaits_status || watched.awaits_metadata())
            {
                observations.push(watched.settle(cost_of(figure)));
            }
        }
        self.rules.retain(|it| it.awaits_status || it.cost.is_some());
        self.note(observations)
    }

    pub fn on_body(&mut self, chunk: &[u8]) {
        self.rules.iter_mut().filter_map(|it| it.body.as_mut()).for_each(|body| body.feed(chunk));
    }

    /// The response is whole. A filter that sees it later may still set metadata.
    pub fn on_end(&mut self, metadata: ReadMetadata) -> Vec<Observation> {
        self.rules.iter_mut().for_each(|watched| watched.read(metadata));
        let observations = self
            .rules
            .iter_mut()
            .filter(|it| !it.awaits_metadata())
            .filter_map(|it| it.finish(true));
        let observations = observations.collect();
        self.rules.retain(|it| it.awaits_metadata());
        self.note(observations)
    }

    /// The request is over, whether or not its response was whole.
    pub fn finish(&mut self, was_answered: bool, metadata: ReadMetadata) -> Vec<Observation> {
        self.rules.iter_mut().for_each(|watched| watched.read(metadata));
        self.rules.drain(..).filter_map(|mut watched| watched.finish(was_answered)).collect()
    }

    fn note(&mut self, observations: Vec<Observation>) -> Vec<Observation> {
        if let Some(logged) = &mut self.logged {
            let own = observations.iter().filter(|it| it.rule == logged.rule.id);
            logged.settled = logged.settled.or(own.filter_map(Observation::final_cost).next());
        }
        observations
    }
}

impl Observation {
    /// Under a rule with a cost from the response.
    pub fn final_cost(&self) -> Option<i64> {
        self.source
            .map(|_| if let Settlement::Cost(Units(cost)) = self.settlement { cost } else { 0 })
    }
}

impl Watched {
    fn usage_in(&self) -> Option<&UsageIn> {
        self.cost.as_deref().map(|cost| &cost.usage_in)
    }

    fn awaits_metadata(&self) -> bool {
        matches!(self.usage_in(), Some(UsageIn::Metadata { .. }))
    }

    fn read(&mut self, metadata: ReadMetadata) {
        if let Some(UsageIn::Metadata { steps, times }) = self.usage_in() {
            self.figure = product(metadata(steps).as_deref(), *times).or(self.figure);
        }
    }

    fn on_status(&mut self, status: u16) -> Option<Observation> {
        std::mem::take(&mut self.awaits_status).then_some(())?;
        let is_counted =
            |it: &Statuses| it.contains(status) || (status == UPGRADED && it.contains(200));
        Some(match (&self.rule.reset_on_statuses, &self.rule.count_statuses) {
            (Some(resets), _) if resets.contains(status) => self.settle(Settlement::Reset),
            (_, Some(counted)) if !is_counted(counted) => {
                self.settle(Settlement::Cost(Units::ZERO))
            }
            _ => {
                Observation { rule: self.rule.id, settlement: Settlement::Confirmed, source: None }
            }
        })
    }

    fn cost_so_far(&self, reached_end: bool) -> Option<(i64, Usage)> {
        let (default, given) =
            (self.cost.as_ref()?.default, self.figure.map_or(Usage::Unknown, Usage::Final));
        let usage = self.body.as_ref().map_or(given, |body| body.usage(reached_end));
        let cost = match usage {
            Usage::Final(figure) | Usage::Estimated(figure) => figure,
            Usage::AtLeast(figure) => figure.max(default),
            // Its client has left before any response.
            Usage::Unknown
                if let (Some(UsageIn::Model(call)), None) = (self.usage_in(), &self.body) =>
            {
                default.min(call.estimate(call.llm.max_output))
            }
            Usage::Queued | Usage::Unknown => default,
        };
        Some((cost.min(MAX_AMOUNT), usage))
    }

    fn finish(&mut self, reached_end: bool) -> Option<Observation> {
        let (cost, usage) = self.cost_so_far(reached_end)?;
        let source = CostSource {
            is_estimate: !matches!(usage, Usage::Final(_)),
            is_unreadable: reached_end && matches!(usage, Usage::AtLeast(_) | Usage::Unknown),
            is_unpriced: self.body.as_ref().is_some_and(|body| body.priced_usage(reached_end).1),
        };
        Some(Observation { source: Some(source), ..self.settle(cost_of(cost)) })
    }

    /// Nothing that follows can change its cost.
    fn settle(&mut self, settlement: Settlement) -> Observation {
        let source = self.cost.take().map(|_| CostSource::default());
        self.body = None;
        Observation { rule: self.rule.id, settlement, source }
    }
}

fn product(figure: Option<&[u8]>, times: Decimal) -> Option<i64> {
    decimal::total(figure.and_then(decimal::parse).map(|figure| (figure, times)).into_iter())
}

fn status_in(headers: &HeaderMap) -> Option<u16> {
    u16::try_from(whole_number(headers.get(":status").next()?)?).ok()
}

/// Whether Envoy's details say that it found no host, could not connect, or had no room. Of several
/// attempts, they tell only of the last.
fn reached_no_upstream(details: &[u8]) -> bool {
    const WITHOUT_A_HOST: [&str; 5] = [
        "no_healthy_upstream",
        "cluster_not_found",
        "maintenance_mode",
        "drop_overload",
        "unconditional_drop_overload",
    ];
    const RESETS: [&str; 5] = [
        "local_connection_failure",
        "remote_connection_failure",
        "connection_failure",
        "connection_timeout",
        "overflow",
    ];
    let is_among =
        |known: [&str; 5], text: &[u8]| known.iter().any(|it| text.starts_with(it.as_bytes()));
    let reset = details.strip_prefix(b"upstream_reset_before_response_started{");
    reset.map_or(is_among(WITHOUT_A_HOST, details), |reason| is_among(RESETS, reason))
}

fn cost_of(figure: i64) -> Settlement {
    Settlement::Cost(Units(figure.min(MAX_AMOUNT)))
}
