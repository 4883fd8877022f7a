//! Whether a limiter's requests may meet another of its domain. Few do, and only those need their
//! [charges](super::charges) noted.
//!
//! Filters with different VM IDs share no memory, only the stats. So they count themselves in a gauge.

use super::{Host, MetricId};
use crate::policy::{Identity, Policy};
use crate::stored::cells;
use crate::time::{Monotonic, Span};

const RECOUNT_INTERVAL: Span = Span::milliseconds(50);
const MAX_NAMES: usize = 64;

pub(super) struct OtherFilters {
    gauge: MetricId,
    next_count: Monotonic,
    /// The gauge is at anything but 1. It stays at 0 if Envoy is set to drop it.
    is_counted_with_others: bool,
    /// Another root of this VM has the domain.
    pub has_sibling: bool,
}

impl OtherFilters {
    pub fn join(host: &impl Host, policy: &Policy, gauge: MetricId) -> Self {
        let (cell, name) =
            (Identity::domain_prefix(&policy.domain) + cells::FILTERS, host.plugin_name());
        let is_new = host.edit(&cell, |names: &mut Vec<Vec<u8>>| {
            let is_new = !names.contains(&name) && names.len() < MAX_NAMES;
            names.extend(is_new.then(|| name.clone()));
            is_new
        });
        if is_new == Some(true) {
            host.increment_metric(gauge, 1);
        }
        Self {
            gauge,
            next_count: Monotonic::LONG_AGO,
            is_counted_with_others: true,
            has_sibling: false,
        }
    }

    /// Whether the request may meet another limiter.
    pub fn is_possible(&mut self, host: &impl Host, now: Monotonic) -> bool {
        if self.next_count <= now {
            self.next_count = now + RECOUNT_INTERVAL;
            self.is_counted_with_others = host.metric(self.gauge) != 1;
        }
        self.is_counted_with_others || self.has_sibling
    }
}
