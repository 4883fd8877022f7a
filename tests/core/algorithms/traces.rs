//! Random traces, from the smallest amounts and periods to the largest.

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use weir_core::limit::{
    Algorithm, Boundaries, Detail, MAX_AMOUNT, Op, Owner, Quota, Receipt, Units, Wait,
};
use weir_core::policy::Policy;
use weir_core::time::{MILLISECOND, SECOND, Span, Wall, YEAR};

use super::Twins;
use super::models::{Admission, assert_within_limit};
use crate::fixtures::{START, request, seeded};
use crate::support::{Redis, yaml};

/// Amounts are in thousandths of the capacity, and times in thousandths of the period.
#[derive(Clone, Debug)]
enum Event {
    Take(i64),
    Wait(i64),
    Refund(prop::sample::Index),
    Renew(prop::sample::Index),
    Charge(i64, bool),
    Retune(Quota),
    /// An operation under an override whose limit is 0.
    Closed(Op),
}

const CLOSED_OPS: [Op; 3] =
    [Op::Take { cost: Units::ONE, owner: Owner(1) }, Op::Ban { until: Wall(0) }, Op::Reset];

/// Any amount that a policy takes, and often one at an end of the range.
fn amounts() -> impl Strategy<Value = i64> + Clone {
    prop_oneof![1 => Just(0), 8 => 1..12_i64, 2 => 1..100_000_i64, 3 => 1..=MAX_AMOUNT, 1 => Just(MAX_AMOUNT)]
}

/// The policy's own reader makes these, so they are all that it accepts and no more.
fn quotas(algorithm: Algorithm) -> impl Strategy<Value = Quota> + Clone {
    const YEAR_MS: i64 = YEAR / MILLISECOND;
    let periods = prop_oneof![1 => Just(1), 4 => Just(1_000), 4 => 1..100_000_i64, 4 => 1..=YEAR_MS, 1 => Just(YEAR_MS)];
    let read = move |(limit, burst, period, delay): (i64, i64, i64, i64)| {
        let (name, per) = (algorithm.name(), format!("per: {period}ms"));
        let fields = match algorithm {
            Algorithm::TokenBucket => format!("{per}, burst: {burst}"),
            Algorithm::LeakyBucket => format!(
                "{per}, queue: {burst}, maxDelay: {}ms",
                (period * delay / 2).min(86_400_000)
            ),
            Algorithm::Concurrency => format!("lease: {period}ms"),
            Algorithm::SpringCloudGateway => {
                format!("per: 1s, burst: {burst}, key: ip, routeId: r")
            }
            _ => per,
        };
        let text = format!(
            "{{domain: test, rules: {{name: rule, algorithm: {name}, limit: {limit}, {fields}}}}}"
        );
        let policy = Policy::from_value(&yaml(&text)).ok()?;
        let quota = request("/").claim(&policy).counter.quota;
        // A policy gives this one only to long periods, but it works for any.
        let is_bounded = algorithm == Algorithm::BoundedBucket;
        Some(if is_bounded { Quota { detail: Detail::Bounded, ..quota } } else { quota })
    };
    (amounts(), amounts(), periods, 0..3_i64).prop_filter_map("the policy is valid", read)
}

/// An account has tests of its own.
fn plain_algorithms() -> impl Iterator<Item = Algorithm> {
    Algorithm::ALL.into_iter().filter(|it| *it != Algorithm::Account)
}

fn plain_events() -> impl Strategy<Value = Event> + Clone {
    prop_oneof![
        6 => prop_oneof![Just(1), 0..400_i64, 0..1100_i64].prop_map(Event::Take),
        3 => prop_oneof![0..50_i64, 0..1200_i64].prop_map(Event::Wait),
        1 => any::<prop::sample::Index>().prop_map(Event::Refund),
    ]
}

/// Both versions agree at every step, and a refusal's advertised wait is exact.
fn run(algorithm: Algorithm, redis: &Redis, mut quota: Quota, events: &[Event]) -> Vec<Admission> {
    let (mut twins, mut now) = (Twins::new(algorithm, redis), START);
    let (mut admissions, mut receipts): (Vec<Admission>, Vec<i64>) = (Vec::new(), Vec::new());
    for (event, owner) in events.iter().zip(1..) {
        let units =
            |share: i64| if algorithm.leases() { 1 } else { (quota.capacity * share + 999) / 1000 };
        match *event {
            Event::Take(share) => {
                let cost = units(share);
                let step =
                    twins.apply(&quota, Op::Take { cost: Units(cost), owner: Owner(owner) }, now);
                if step.passed && cost > 0 {
                    admissions.push(Admission {
                        at: now,
                        cost,
                        turn: step.turn,
                        refunded_at: None,
                    });
                    receipts.push(if algorithm.leases() { owner } else { step.receipt });
                }
                match step.reading.wait {
                    Wait::For(wait) if !algorithm.leases() && wait < 10 * YEAR => {
                        assert!(
                            twins.would_pass(&quota, cost, now + wait)
                                && !twins.would_pass(&quota, cost, now + wait - 1)
                        );
                    }
                    wait => assert_eq!(wait == Wait::Never, cost.max(1) > quota.capacity),
                }
            }
            Event::Wait(share) => now += quota.period * share / 1000 + share % 7,
            Event::Refund(which) if !admissions.is_empty() => {
                let which = which.index(admissions.len());
                if admissions[which].refunded_at.is_none() {
                    admissions[which].refunded_at = Some(now);
                    twins.apply(
                        &quota,
                        Op::Refund {
                            units: Units(admissions[which].cost),
                            receipt: Receipt(receipts[which]),
                        },
                        now,
                    );
                }
            }
            Event::Renew(which) if algorithm.leases() && !receipts.is_empty() => {
                twins.apply(
                    &quota,
                    Op::Renew { units: Units(1), owner: Owner(*which.get(&receipts)) },
                    now,
                );
            }
            Event::Charge(share, is_capped) if !algorithm.leases() => {
                let ceiling = if is_capped { quota.capacity } else { i64::MAX };
                twins.apply(
                    &quota,
                    Op::Charge {
                        units: Units(units(share)),
                        ceiling: Units(ceiling),
                        life: Span(quota.period / 2),
                    },
                    now,
                );
            }
            Event::Closed(op) => {
                _ = twins.apply(&Quota { limit: 0, capacity: 0, ..quota }, op, now)
            }
            // Spring's keys expire by the old limit and refill by the new, as they do in Spring.
            Event::Retune(Quota { limit, capacity, .. })
                if algorithm == Algorithm::SpringCloudGateway =>
            {
                quota = Quota {
                    limit: limit.max(quota.limit),
                    capacity: capacity.min(quota.capacity),
                    ..quota
                };
                twins.take(&quota, 0, now);
            }
            Event::Retune(other) if algorithm == Algorithm::BoundedBucket => {
                let capacity = other.limit + other.limit % 2;
                quota = Quota { limit: other.limit, capacity, ..quota }
            }
            Event::Retune(other) => {
                quota = Quota { limit: other.limit, capacity: other.capacity, ..quota }
            }
            _ => {}
        }
    }
    admissions
}

#[test]
fn rust_and_lua_agree_through_refunds_debts_and_changed_limits() {
    let redis = Redis::start();
    for algorithm in plain_algorithms() {
        let events = prop_oneof![
            12 => plain_events(),
            1 => any::<prop::sample::Index>().prop_map(Event::Renew),
            1 => (0..3000_i64, any::<bool>()).prop_map(|(share, is_capped)| Event::Charge(share, is_capped)),
            1 => quotas(algorithm).prop_map(Event::Retune),
            1 => prop::sample::select(CLOSED_OPS.as_slice()).prop_map(Event::Closed),
        ];
        let traces =
            (quotas(algorithm), prop::option::of(-3..3_i64), prop::collection::vec(events, 0..60));
        let agrees = |(mut quota, skew, events): (Quota, Option<i64>, Vec<Event>)| {
            let start = skew
                .filter(|_| algorithm == Algorithm::FixedWindow)
                .map(|skew| START + skew * quota.period - 17);
            let (period, around) = (quota.period, |start, period| Boundaries {
                start,
                end: start + period,
                next_end: start + 2 * period,
            });
            quota.detail =
                start.map_or(quota.detail, |start| Detail::Calendar(around(start, period)));
            run(algorithm, &redis, quota, &events);
            Ok(())
        };
        TestRunner::new(seeded(300))
            .run(&traces, agrees)
            .unwrap_or_else(|error| panic!("{}: {error}", algorithm.name()));
    }
}

#[test]
fn a_naive_model_never_sees_the_limit_exceeded() {
    let redis = Redis::start();
    for algorithm in plain_algorithms() {
        let traces =
            (quotas(algorithm), any::<bool>(), prop::collection::vec(plain_events(), 0..60));
        let holds = |(quota, refunds, mut events): (Quota, bool, Vec<Event>)| {
            events.retain(|event| refunds || !matches!(event, Event::Refund(_)));
            let name = if algorithm == Algorithm::BoundedBucket {
                "boundedBucket"
            } else {
                algorithm.name()
            };
            assert_within_limit(name, &quota, &run(algorithm, &redis, quota, &events));
            Ok(())
        };
        TestRunner::new(seeded(200))
            .run(&traces, holds)
            .unwrap_or_else(|error| panic!("{}: {error}", algorithm.name()));
    }
}

#[test]
fn a_sliding_window_stays_small_and_holds_a_unit_at_most_a_fiftieth_too_long() {
    let (redis, algorithm) = (
        Redis::start(),
        Algorithm::ALL.into_iter().find(|it| it.name() == "slidingWindow").unwrap(),
    );
    let quota =
        Quota { limit: MAX_AMOUNT, capacity: MAX_AMOUNT, period: SECOND, ..Quota::default() };
    let mut twins = Twins::new(algorithm, &redis);
    for now in (START..START + 3 * SECOND).step_by(1_999) {
        let reset = twins.take(&quota, 1, now).reading.reset;
        assert!((SECOND..=SECOND + SECOND / 50).contains(&reset));
        assert!(twins.state_length() <= 2 * 52);
    }
}

#[test]
fn a_bucket_that_was_stored_with_a_rate_of_0_heals() {
    let redis = Redis::start();
    let quota = Quota { limit: 120, capacity: 120, period: 60 * SECOND, ..Quota::default() };
    for algorithm in [Algorithm::TokenBucket, Algorithm::LeakyBucket] {
        let mut twins = Twins::new(algorithm, &redis);
        twins.plant(&[120, 0, START, 0, START]);
        assert_eq!(twins.take(&quota, 0, START + SECOND).used, 118);
        assert_eq!(twins.take(&quota, 1, START + 60 * SECOND).used, 1);
    }
}
