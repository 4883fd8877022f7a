//! Tables from other limiters' tests, and faults that limiters have shipped.

use weir_core::limit::{Algorithm, Detail, Op, Owner, Quota, Receipt, Units, Wait};
use weir_core::time::{HOUR, MILLISECOND, Micros, SECOND, Span};

use super::Twins;
use crate::fixtures::{START, request, rule};
use crate::support::Redis;

struct Counter {
    twins: Twins,
    quota: Quota,
    _redis: Redis,
}

fn counter(fields: &str) -> Counter {
    let (policy, _redis) = (rule(fields), Redis::start());
    let quota = request("/").claim(&policy).counter.quota;
    Counter { twins: Twins::new(policy.rules[0].windows[0].algorithm, &_redis), quota, _redis }
}

impl Counter {
    fn take(&mut self, milliseconds: i64, cost: i64) -> super::Step {
        self.twins.take(&self.quota, cost, START + milliseconds * MILLISECOND)
    }

    /// Whether a request at each time passes.
    fn passes<const N: usize>(&mut self, milliseconds: [i64; N]) -> [bool; N] {
        milliseconds.map(|time| self.take(time, 1).passed)
    }
}

#[test]
fn a_long_limit_admits_no_more_in_any_period_unless_it_asks_for_a_plain_bucket() {
    for (fields, expected) in [
        ("", 1000),
        (", algorithm: tokenBucket", 1999),
        (", burst: 1000", 1999),
        (", prefetch: true", 1999),
    ] {
        let mut day = counter(&format!("limit: 1000, per: 1d{fields}"));
        let at_once = day.take(0, 1000).passed;
        let later = (1..1000).filter(|step| day.take(step * 86_400, 1).passed).count();
        assert_eq!((at_once, 1000 + later), (true, expected), "{fields}");
    }
}

#[test]
fn a_plain_bucket_s_units_seed_the_window_once() {
    let mut day = counter("limit: 1000, per: 1d, algorithm: tokenBucket");
    assert!(day.take(0, 600).passed);
    day.twins.set_algorithm(Algorithm::BoundedBucket);
    day.quota.detail = Detail::Bounded;
    let hours = |count: i64| count * HOUR / MILLISECOND;
    assert_eq!(
        [(12, 401), (12, 400), (23, 1), (25, 601), (25, 600)]
            .map(|(time, cost)| day.take(hours(time), cost).passed),
        [false, true, false, false, true]
    );
}

#[test]
fn the_token_bucket_table_of_redis_cell_and_throttled() {
    let mut bucket = counter("limit: 1, per: 1s, burst: 5");
    for (time, cost, remaining, reset, refusal) in [
        (0, 6, 5, 0, Some(Wait::Never)),
        (0, 1, 4, 1000, None),
        (0, 1, 3, 2000, None),
        (0, 1, 2, 3000, None),
        (0, 1, 1, 4000, None),
        (0, 1, 0, 5000, None),
        (0, 1, 0, 5000, Some(Wait::For(SECOND))),
        (3000, 1, 2, 3000, None),
        (3100, 1, 1, 3900, None),
        (4000, 1, 1, 4000, None),
        (8000, 1, 4, 1000, None),
        (9500, 1, 4, 1000, None),
        (9500, 0, 4, 1000, None),
        (9500, 2, 2, 3000, None),
        (9500, 5, 2, 3000, Some(Wait::For(3 * SECOND))),
        (15000, 6, 5, 0, Some(Wait::Never)),
    ] {
        let step = bucket.take(time, cost);
        let found = (
            step.reading.remaining,
            step.reading.reset,
            (!step.passed).then_some(step.reading.wait),
        );
        assert_eq!(found, (remaining, reset * MILLISECOND, refusal), "cost {cost} at {time} ms");
    }
}

#[test]
fn spring_cloud_gateway_s_own_table() {
    for (calls, passed, left) in [
        (&[(0, 1)][..], true, 9),
        (&[(0, 5), (3000, 5)], true, 3),
        (&[(0, 1), (10_000, 1)], true, 9),
        (&[(0, 20)], false, 10),
        // Refill is by whole seconds.
        (&[(999, 10), (1000, 1), (1999, 1)], false, 0),
    ] {
        let mut bucket = counter(
            "algorithm: springCloudGateway, key: ip, routeId: r, limit: 1, per: 1s, burst: 10",
        );
        let last = calls
            .iter()
            .map(|&(time, cost)| bucket.take(time, cost))
            .collect::<Vec<_>>()
            .pop()
            .unwrap();
        assert_eq!((last.passed, last.reading.remaining), (passed, left), "{calls:?}");
    }
}

const BUCKETS: [&str; 2] =
    ["algorithm: tokenBucket", "algorithm: springCloudGateway, key: ip, legacyKeys: true"];

#[test]
fn an_expiry_never_rounds_to_zero() {
    for algorithm in BUCKETS {
        assert_eq!(
            counter(&format!("{algorithm}, limit: 3, per: 1s, burst: 1")).passes([0, 0]),
            [true, false]
        );
    }
}

#[test]
fn a_clock_that_steps_back_and_returns_creates_no_tokens() {
    let windows = ["fixedWindow", "slidingWindow"]
        .map(|name| format!("algorithm: {name}, limit: 4, per: 2s"));
    for fields in BUCKETS
        .map(|algorithm| format!("{algorithm}, limit: 2, per: 1s, burst: 4"))
        .iter()
        .chain(&windows)
    {
        let passes = counter(fields).passes([0, 0, 0, -10_000, -10_000, -5000, 0, 0]);
        assert_eq!(passes, [true, true, true, true, false, false, false, false], "{fields}");
    }
}

#[test]
fn a_changed_limit_keeps_what_was_used() {
    for algorithm in ["tokenBucket", "fixedWindow", "slidingWindow"] {
        let mut counter = counter(&format!("algorithm: {algorithm}, limit: 10, per: 1m"));
        counter.take(0, 8);
        for (limit, left) in [(5, 0), (20, 12)] {
            counter.quota = Quota { limit, capacity: limit, ..counter.quota };
            assert_eq!(counter.take(0, 0).reading.remaining, left, "{algorithm}");
        }
    }
}

#[test]
fn a_window_is_not_extended_by_later_requests() {
    let times: [i64; 12] = std::array::from_fn(|place| place as i64 * 2000);
    for algorithm in ["fixedWindow", "slidingWindow"] {
        assert_eq!(
            counter(&format!("algorithm: {algorithm}, limit: 2, per: 3s")).passes(times),
            [true; 12]
        );
    }
}

#[test]
fn requests_after_the_first_pass_too() {
    for algorithm in ["tokenBucket", "fixedWindow", "slidingWindow"] {
        let passes =
            counter(&format!("algorithm: {algorithm}, limit: 3, per: 1m")).passes([0, 1, 2, 3]);
        assert_eq!(passes, [true, true, true, false]);
    }
}

#[test]
fn a_calendar_window_ends_at_local_midnight() {
    // It is 09:00 in Tokyo.
    let mut window = counter("algorithm: fixedWindow, limit: 1, per: 1d, timeZone: Asia/Tokyo");
    assert_eq!(window.take(0, 1).reading.reset, 15 * HOUR);
    assert_eq!(window.passes([15 * 3_600_000 - 1, 15 * 3_600_000]), [false, true]);
}

#[test]
fn a_response_that_costs_more_than_is_left_leaves_a_debt() {
    let mut bucket = counter("limit: 10, per: 1s");
    bucket.take(0, 1);
    bucket.twins.apply(
        &bucket.quota,
        Op::Charge { units: Units(29), ceiling: Units(i64::MAX), life: Span(SECOND) },
        START,
    );
    assert_eq!(bucket.passes([0, 2099, 2100]), [false, false, true]);
}

#[test]
fn a_refund_goes_only_where_its_charge_went() {
    for algorithm in ["tokenBucket", "fixedWindow", "slidingWindow", "leakyBucket"] {
        let mut counter = counter(&format!("algorithm: {algorithm}, limit: 2, per: 1s"));
        let (old, new) = (counter.take(0, 1).receipt, counter.take(2000, 2).receipt);
        let mut refund = |receipt| {
            counter
                .twins
                .apply(
                    &counter.quota,
                    Op::Refund { units: Units(1), receipt: Receipt(receipt) },
                    START + 2 * SECOND,
                )
                .used
        };
        assert_eq!([refund(old), refund(new)], [2, 1], "{algorithm}");
    }
}

#[test]
fn a_leaky_bucket_refuses_past_its_queue_or_its_longest_delay() {
    let turns = |fields: &str, times: &[i64]| -> Vec<Option<Micros>> {
        let mut queue = counter(&format!("algorithm: leakyBucket, {fields}"));
        times
            .iter()
            .map(|time| {
                Some(queue.take(*time, 1)).filter(|it| it.passed).map(|it| it.turn / MILLISECOND)
            })
            .collect()
    };
    assert_eq!(
        turns("limit: 10, per: 1s, queue: 2", &[0; 4]),
        [Some(0), Some(100), Some(200), None]
    );
    assert_eq!(turns("limit: 1, per: 1m", &[0, 29_999, 30_000]), [Some(0), None, Some(30_000)]);
}

#[test]
fn a_request_whose_slot_lapsed_cannot_free_its_successor_s() {
    let Counter { mut twins, quota, _redis } =
        counter("algorithm: concurrency, limit: 1, lease: 1s");
    let mut apply = |op, seconds| twins.apply(&quota, op, START + seconds * SECOND);
    assert!(apply(Op::Take { cost: Units(1), owner: Owner(1) }, 0).passed);
    assert!(apply(Op::Take { cost: Units(1), owner: Owner(2) }, 1).passed);
    assert_eq!(apply(Op::Renew { units: Units(1), owner: Owner(1) }, 1).used, 1);
    assert_eq!(apply(Op::Refund { units: Units(1), receipt: Receipt(1) }, 1).used, 1);
    assert_eq!(apply(Op::Refund { units: Units(1), receipt: Receipt(2) }, 1).used, 0);
}
