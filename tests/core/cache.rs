//! The burst cache's bounds, and its debts.

use weir::cache::{Account, BurstCache, Liability};
use weir::policy::Policy;
use weir::time::{Micros, SECOND};

use crate::fixtures::{Memory, at, policy, request};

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
    fn take(&self, key: &str, liability: Liability, time: Micros) -> bool {
        let counter = &request(key).claim(&self.policy).counter;
        self.cache
            .decide(
                Account { rule: &self.policy.rules[0], counter, weight: 1, liability },
                1,
                Some(1),
                at(time),
            )
            .fits
    }

    fn collect(&self, key: &str, time: Micros) -> Option<(i64, i64)> {
        let debt = self.cache.collect(
            &self.policy.rules[0],
            &request(key).claim(&self.policy).counter,
            0,
            at(time),
        )?;
        Some((debt.owed, debt.doubted))
    }
}

#[test]
fn a_flood_of_spent_keys_neither_grows_it_nor_frees_a_refused_one() {
    let proxy = proxy("limit: 1, per: 1h");
    assert_eq!([0, 1].map(|time| proxy.take("/refused", Liability::Owed, time)), [true, false]);
    let flood = |keys: std::ops::Range<i64>| {
        keys.for_each(|key| assert!(proxy.take(&format!("/{key}"), Liability::Owed, SECOND + key)));
        (proxy.cache.shared().slots.borrow().len(), proxy.cache.shared().bytes())
    };
    let (full, later) = (flood(0..1000), flood(1000..10_000));
    assert!(later.0 == full.0 && later.1 <= full.1 + 100, "{full:?}, then {later:?}");
    assert_eq!(proxy.cache.take_evictions(), 10_001 - 100);
    assert!(!proxy.take("/refused", Liability::Owed, 2 * SECOND));
}

#[test]
fn a_debt_is_what_still_counts_and_is_collected_once() {
    let bucket = proxy("limit: 1, per: 1s, burst: 10");
    (0..8).for_each(|_| assert!(bucket.take("/a", Liability::Owed, 0)));
    assert_eq!(
        [bucket.collect("/a", 3 * SECOND), bucket.collect("/a", 3 * SECOND)],
        [Some((5, 0)), None]
    );

    let window = proxy("algorithm: fixedWindow, limit: 10, per: 1m");
    assert!([0, 0, 61].iter().all(|second| window.take("/a", Liability::Owed, second * SECOND)));
    assert_eq!(window.collect("/a", 62 * SECOND), Some((1, 0)));
}

#[test]
fn a_doubt_waits_until_its_call_must_have_landed() {
    let proxy = proxy("limit: 10, per: 1h");
    assert!(proxy.take("/a", Liability::Doubted, 0) && proxy.take("/a", Liability::Owed, 0));
    assert_eq!(
        [1, SECOND, SECOND].map(|time| proxy.collect("/a", time)),
        [Some((1, 0)), Some((0, 1)), None]
    );
}
