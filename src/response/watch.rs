//! Follows a response for the rules whose cost depends on it.

use std::rc::Rc;

use smallvec::SmallVec;

use super::grpc;
use super::usage::{Decoder, Scanner, Usage};
use crate::decimal;
use crate::engine::Settlement;
use crate::limit::{MAX_AMOUNT, Units};
use crate::policy::{ResponseCost, Rule, RuleId, UsageIn};
use crate::request::{Claim, HeaderMap, whole_number};

const UPGRADED: u16 = 101;

/// What a response has shown about one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observation {
    pub rule: RuleId,
    pub settlement: Settlement,
    /// The response was whole, but had no figure that could be read.
    pub is_unreadable: bool,
}

#[derive(Default)]
pub struct Watch {
    rules: SmallVec<[Watched; 1]>,
}

struct Watched {
    rule: Rc<Rule>,
    awaits_status: bool,
    cost: Option<Rc<ResponseCost>>,
    /// A header's figure, kept until the status is known.
    figure: Option<i64>,
    body: Option<Box<Decoder>>,
}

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
        Self { rules }
    }

    pub fn is_active(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether an enforced rule depends on being able to read the body.
    pub fn needs_readable_body(&self) -> bool {
        self.rules
            .iter()
            .any(|it| !it.rule.shadow && matches!(it.usage_in(), Some(UsageIn::Body(_))))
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
        let unreached = self.rules.iter_mut().filter(|_| is_unreached).map(|watched| {
            watched.cost = None;
            watched.observation(Settlement::Unreached)
        });
        let mut observations: Vec<Observation> = unreached.collect();
        observations.append(&mut self.on_trailers(headers));
        observations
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
        let mut observations = Vec::new();
        for watched in &mut self.rules {
            match watched.cost.as_deref().map(|cost| &cost.usage_in) {
                Some(UsageIn::Header { name, times }) => {
                    let figure = header(name).and_then(decimal::parse);
                    watched.figure = watched
                        .figure
                        .or(decimal::total(figure.map(|figure| (figure, *times)).into_iter()));
                }
                Some(UsageIn::Body(terms)) if http_status.is_some() => {
                    watched.body = Some(Box::new(Decoder::new(
                        Scanner::new(terms),
                        header("content-encoding").unwrap_or_default(),
                    )));
                }
                _ => {}
            }
            // What passes over an upgraded connection cannot be read.
            if let (Some(UPGRADED), Some(cost)) = (http_status, &watched.cost) {
                (watched.figure, watched.body) = (watched.figure.max(Some(cost.default)), None);
            }
            let by_status = status.and_then(|status| watched.on_status(status));
            let by_header = watched
                .figure
                .filter(|_| !watched.awaits_status && watched.cost.take().is_some())
                .map(cost_of);
            observations.extend(
                by_status
                    .into_iter()
                    .chain(by_header)
                    .map(|settlement| watched.observation(settlement)),
            );
        }
        self.rules.retain(|it| it.awaits_status || it.cost.is_some());
        observations
    }

    pub fn on_body(&mut self, chunk: &[u8]) {
        self.rules.iter_mut().filter_map(|it| it.body.as_mut()).for_each(|body| body.feed(chunk));
    }

    /// `reached_end` is false if the response was cut off, or never came.
    pub fn finish(&mut self, reached_end: bool) -> Vec<Observation> {
        let settle = |mut watched: Watched| {
            let default = watched.cost.as_ref()?.default;
            let from_header = watched.figure.map_or(Usage::Unknown, Usage::Final);
            let (cost, is_read) =
                match watched.body.take().map_or(from_header, |body| body.finish(reached_end)) {
                    Usage::Final(figure) => (figure, true),
                    Usage::AtLeast(figure) => (figure.max(default), false),
                    Usage::Unknown => (default, false),
                };
            Some(Observation {
                is_unreadable: reached_end && !is_read,
                ..watched.observation(cost_of(cost))
            })
        };
        self.rules.drain(..).filter_map(settle).collect()
    }
}

impl Watched {
    fn usage_in(&self) -> Option<&UsageIn> {
        self.cost.as_deref().map(|cost| &cost.usage_in)
    }

    fn on_status(&mut self, status: u16) -> Option<Settlement> {
        std::mem::take(&mut self.awaits_status).then_some(())?;
        let settlement = match (&self.rule.reset_on_statuses, &self.rule.count_statuses) {
            (Some(resets), _) if resets.contains(status) => Settlement::Reset,
            (_, Some(counted)) if status == UPGRADED && counted.contains(200) => {
                return Some(Settlement::Confirmed);
            }
            (_, Some(counted)) if !counted.contains(status) => Settlement::Cost(Units::ZERO),
            _ => return Some(Settlement::Confirmed),
        };
        self.cost = None;
        Some(settlement)
    }

    fn observation(&self, settlement: Settlement) -> Observation {
        Observation { rule: self.rule.id, settlement, is_unreadable: false }
    }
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
