//! Works out which of a rule's limits a counter was charged under, since a key does not say.

use std::collections::HashMap;
use std::rc::Rc;

use weir::limit::{Algorithm, Quota};
use weir::policy::{Amount, Rule};
use weir::request::Counter;
use weir::time::Wall;

/// By each window's identity.
pub struct Allowances(HashMap<u128, Choices>);

#[derive(Default)]
struct Choices {
    /// From the least capacity up.
    quotas: Vec<Quota>,
    /// A request can bring its own limit, and this is the `burst` that goes with it.
    open_ended: Option<Option<i64>>,
}

impl Allowances {
    pub fn of(rules: &[&Rc<Rule>]) -> Self {
        let mut all: HashMap<u128, Choices> = HashMap::new();
        for (rule, limit) in rules.iter().flat_map(|rule| {
            rule.plans().flat_map(|plan| &plan.limits).map(move |limit| (rule, limit))
        }) {
            let choices = all.entry(limit.window.identity.hash).or_default();
            choices.quotas.extend(
                Some(rule.quota(&limit.window, limit.limit.usual(), limit.burst, Wall(0)))
                    .filter(Quota::counts),
            );
            choices.open_ended = choices
                .open_ended
                .or(matches!(limit.limit, Amount::From { .. }).then_some(limit.burst));
        }
        for choices in all.values_mut() {
            choices.quotas.sort_by_key(|quota| (quota.capacity, quota.limit));
            choices.quotas.dedup();
        }
        Self(all)
    }

    /// Also says whether it is a guess.
    pub fn find(&self, counter: &Counter, state: &[i64], used: i64) -> (Quota, bool) {
        let Some(Choices { quotas, open_ended }) = self.0.get(&counter.identity().hash) else {
            return (counter.quota, true);
        };
        let is_certain = quotas.len() == 1 && open_ended.is_none();
        match (counter.rule.algorithm(), state) {
            _ if is_certain => (quotas[0], false),
            // A bucket keeps the rate at which it refills.
            (Algorithm::TokenBucket | Algorithm::LeakyBucket, &[_, _, _, limit, _]) => {
                let brought =
                    || counter.rule.quota(&counter.window, limit, open_ended.flatten(), Wall(0));
                (
                    quotas
                        .iter()
                        .copied()
                        .find(|quota| quota.limit == limit)
                        .unwrap_or_else(brought),
                    false,
                )
            }
            _ => {
                let lowest = quotas.get(quotas.partition_point(|quota| quota.capacity < used));
                (lowest.or(quotas.last()).copied().unwrap_or(counter.quota), true)
            }
        }
    }
}
