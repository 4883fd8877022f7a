use serde_json::json;

use super::*;
use crate::cache::Report;
use crate::engine::job::NEVER_SENT;
use crate::engine::testing::{Memory, at, claim, policy, reply_to, submitted};
use crate::limit::{Owner, Receipt};
use crate::redis::call::Status;
use crate::time::RedisTime;

const OWED: Terms = Terms { weight: Weight::ONE, debt_kind: DebtKind::Owed };
const REFUND: Op = Op::Refund { units: Units::ONE, receipt: Receipt(0) };

/// With ten million keys in its cache, and a debt of three under one of them.
fn indebted() -> (Ledger, Policy, BurstCache<Memory>) {
    let mut policy = policy(json!({}));
    policy.local.max_keys = 10_000_000;
    let (cache, counter) = (BurstCache::new(Memory::default(), &policy), claim(&policy, 1).counter);
    let mut ledger = Ledger::new(&policy, Owner(1));
    cache.decide(&counter, Units(3), OWED, true, at(0));
    ledger.on_indebted(&counter, &cache, at(0));
    (ledger, policy, cache)
}

fn repaid(ledger: &mut Ledger, policy: &Policy, cache: &BurstCache<Memory>, time: i64) -> Vec<Job> {
    let mut out = Output::default();
    ledger.repay(policy, cache, |_| true, at(time), &mut out);
    submitted(&mut out)
}

#[test]
fn a_debt_is_found_at_once_however_large_the_cache_and_is_sent_again_after_a_failure() {
    let (mut ledger, policy, cache) = indebted();
    assert!(repaid(&mut ledger, &policy, &cache, 0).is_empty());
    for time in [250, 500] {
        let job = repaid(&mut ledger, &policy, &cache, time).pop().unwrap();
        assert!(
            matches!(job.op, Op::Charge { units: Units(3), ceiling: Units(10), .. })
                && ledger.is_empty()
        );
        ledger.on_failed(job, NEVER_SENT, Weight::ONE, &cache, at(time), &mut Output::default());
    }
}

#[test]
fn a_debt_that_is_put_back_stays_whole_after_replies_with_the_same_time() {
    let (mut ledger, policy, cache) = indebted();
    let counter = claim(&policy, 1).counter;
    let tally =
        &reply_to(&counter, Op::Take { cost: Units::ONE, owner: Owner(1) }, Status::Done).tally;
    let report = Report::new(tally, false, RedisTime(1), at(0));
    for _ in 0..4 {
        let mut out = Output::default();
        ledger.collect(&counter, &cache, at(0), &mut out);
        let job = submitted(&mut out).pop().unwrap();
        assert!(matches!(job.op, Op::Charge { units: Units(3), .. }));
        cache.mirror(counter.id(), &report, Units::ZERO, at(0));
        ledger.on_failed(job, NEVER_SENT, Weight::ONE, &cache, at(0), &mut out);
    }
}

#[test]
fn a_refund_is_repeated_only_if_it_cannot_have_run() {
    for (failure, repeats) in
        [(NEVER_SENT, 1), (Failure::maybe_after_running(Cause::Connection), 0)]
    {
        let (mut ledger, policy, cache) = indebted();
        let job = Job::adjustment(&claim(&policy, 2).counter, REFUND, false, at(0));
        ledger.on_failed(job, failure, Weight::ONE, &cache, at(0), &mut Output::default());
        assert_eq!(
            repaid(&mut ledger, &policy, &cache, 250).iter().filter(|job| job.op == REFUND).count(),
            repeats
        );
    }
}

#[test]
fn only_a_successor_with_the_same_rule_inherits_and_only_once() {
    let ((mut old, policy, cache), mut out) = (indebted(), Output::default());
    old.retire();
    assert!(old.hand_over(
        vec![Job::adjustment(&claim(&policy, 2).counter, REFUND, true, at(0))],
        &cache,
        |_| Reach::Ready,
        at(0),
        &mut out
    ));
    assert!(old.is_empty());
    let stranger = crate::engine::testing::policy(json!({"name": "other"}));
    let inherited = [&stranger, &policy, &policy].map(|policy| {
        let mut ledger = Ledger::new(policy, Owner(1));
        ledger.inherit(policy, &cache, at(1), &mut out);
        repaid(&mut ledger, policy, &cache, 1).len()
    });
    assert_eq!(inherited, [0, 2, 0]);
}
