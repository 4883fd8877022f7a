//! The burst cache's bounds, and its debts.

use weir_core::cache::{BurstCache, DebtKind, Report, Terms, ahead, debt};
use weir_core::limit::{Op, Owner, Tally, Units};
use weir_core::policy::Policy;
use weir_core::time::{Micros, RedisTime, SECOND, Span};

use crate::fixtures::{Memory, START, at, policy, request, rule};

struct Proxy {
    policy: Policy,
    cache: BurstCache<Memory>,
}

fn proxy(fields: &str) -> Proxy {
    let policy = policy(&format!(
        "{{domain: test, local: {{maxKeys: 100}}, rules: {{name: rule, key: path, {fields}}}}}"
    ));
    Proxy { cache: BurstCache::new(Memory::default(), &policy), policy }
}

impl Proxy {
    fn take(&self, key: &str, debt_kind: DebtKind, time: Micros) -> bool {
        let counter = &request(key).claim(&self.policy).counter;
        self.cache
            .decide(counter, Units::ONE, Terms { debt_kind, ..Terms::PLAIN }, true, at(time))
            .fits
    }

    fn collect(&self, key: &str, time: Micros) -> Option<(i64, i64)> {
        let debt = debt::collect(
            &self.cache.table,
            &request(key).claim(&self.policy).counter,
            Span::ZERO,
            at(time),
        )?;
        Some((debt.owed.0, debt.unconfirmed.0))
    }
}

#[test]
fn a_flood_of_spent_keys_neither_grows_it_nor_frees_a_refused_one() {
    let proxy = proxy("limit: 1, per: 1h");
    assert_eq!([0, 1].map(|time| proxy.take("/refused", DebtKind::Owed, time)), [true, false]);
    let flood = |keys: std::ops::Range<i64>| {
        keys.for_each(|key| assert!(proxy.take(&format!("/{key}"), DebtKind::Owed, SECOND + key)));
        (proxy.cache.table.shared.cells.borrow().len(), proxy.cache.table.shared.bytes())
    };
    let (full, later) = (flood(0..1000), flood(1000..10_000));
    assert!(later.0 == full.0 && later.1 <= full.1 + 100, "{full:?}, then {later:?}");
    assert_eq!(proxy.cache.table.take_evictions(), 10_001 - 100);
    assert!(!proxy.take("/refused", DebtKind::Owed, 2 * SECOND));
}

#[test]
fn a_refund_follows_its_debt_to_redis() {
    let proxy = proxy("limit: 10, per: 1h");
    let counter = &request("/a").claim(&proxy.policy).counter;
    let terms = Terms { debt_kind: DebtKind::Owed, ..Terms::PLAIN };
    let take = || proxy.cache.decide(counter, Units(3), terms, true, at(0)).hold.unwrap();
    let refund = |hold| proxy.cache.settle(counter, hold, (Units(3), Units::ZERO), at(0));
    assert!(refund(take()).is_none(), "it only cancels the debt");
    let hold = take();
    assert_eq!(proxy.collect("/a", 0), Some((3, 0)));
    assert!(proxy.take("/a", DebtKind::Owed, 0));
    assert!(matches!(refund(hold), Some(Op::Refund { units: Units(2), .. })));
    assert_eq!(proxy.collect("/a", 0), None);
}

#[test]
fn a_debt_is_what_still_counts_and_is_collected_once() {
    let bucket = proxy("limit: 1, per: 1s, burst: 10");
    (0..8).for_each(|_| assert!(bucket.take("/a", DebtKind::Owed, 0)));
    assert_eq!(
        [bucket.collect("/a", 3 * SECOND), bucket.collect("/a", 3 * SECOND)],
        [Some((5, 0)), None]
    );

    let window = proxy("algorithm: fixedWindow, limit: 10, per: 1m");
    assert!([0, 0, 61].iter().all(|second| window.take("/a", DebtKind::Owed, second * SECOND)));
    assert_eq!(window.collect("/a", 62 * SECOND), Some((1, 0)));
}

#[test]
fn a_doubt_waits_for_later_calls_that_are_still_out() {
    let proxy = proxy("limit: 10, per: 1h");
    assert!(proxy.take("/a", DebtKind::Unconfirmed, 0));
    assert!(proxy.take("/a", DebtKind::Deferred, SECOND));
    let collected = [SECOND, 2 * SECOND].map(|time| proxy.collect("/a", time));
    assert_eq!(collected, [Some((0, 0)), Some((0, 1))]);
}

#[test]
fn a_doubt_waits_until_its_call_and_the_rest_of_the_debt_must_have_landed() {
    let proxy = proxy("limit: 10, per: 1h");
    assert!(proxy.take("/a", DebtKind::Unconfirmed, 0) && proxy.take("/a", DebtKind::Owed, 0));
    assert_eq!(
        [1, SECOND, SECOND + 1, SECOND + 1].map(|time| proxy.collect("/a", time)),
        [Some((1, 0)), Some((0, 0)), Some((0, 1)), None]
    );
}

#[test]
fn the_journal_does_not_undo_a_later_report_when_redis_s_clock_has_stepped_back() {
    let proxy = proxy("limit: 10, per: 1h");
    let counter = &request("/a").claim(&proxy.policy).counter;
    let report = |used, redis_time, time| {
        let mut tally = Tally::open(counter.algorithm(), &[], &counter.quota, redis_time).unwrap();
        tally.overdraw(Units(used), Owner::default());
        let report = Report::new(&tally, false, RedisTime(redis_time), at(time));
        proxy.cache.mirror_later(counter.id(), &report);
    };
    // Three make a page, and one goes straight to the table.
    (1..=3).for_each(|used| report(used, START + used, 0));
    proxy.cache.publish(at(0));
    report(4, START - 10 * SECOND, 1);
    proxy.cache.publish(at(1));
    assert_eq!(proxy.cache.look(counter, at(2)).unwrap().used(), 4);
}

#[test]
fn permits_take_no_more_room_however_many_are_held() {
    let proxy = proxy("algorithm: concurrency, limit: 100000, lease: 1m");
    (0..20_000).for_each(|n| assert!(proxy.take("/a", DebtKind::None, n * 2_000)));
    assert!(proxy.cache.table.shared.bytes() < 400);
}

#[test]
fn a_lead_does_not_refill_and_outlasts_an_empty_counter() {
    let policy = rule("limit: 1000, per: 1s, tolerance: 1%");
    let (cache, counter) =
        (BurstCache::new(Memory::default(), &policy), request("/").claim(&policy).counter);
    let extend = |time| {
        ahead::extend(&cache.table, &counter, Units(4), Units(10), Span::seconds(9), at(time))
            .is_some()
    };
    assert_eq!([0, 0, 0, 5 * SECOND].map(extend), [true, true, false, false]);
    ahead::shorten(&cache.table, &counter, Units(4), at(5 * SECOND));
    // Its worker is then taken to be gone.
    assert_eq!([5 * SECOND, 13 * SECOND, 14 * SECOND].map(extend), [true, false, true]);
}
