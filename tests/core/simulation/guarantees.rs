//! The guarantees, checked on what a run's clients saw and what Redis was left with.

use std::collections::BTreeMap;

use weir::engine::{Decider, Outcome};
use weir::limit::Tally;
use weir::redis::keys;
use weir::request::Counter;
use weir::time::{MILLISECOND, Micros, SECOND};

use super::scenario::{END, RATE, SLOTS, TEAM, TIMEOUT, USER, Weather};
use super::world::{Request, World};
use crate::fixtures::START;

/// Ticks come up to 4 ms late, and are set in whole milliseconds.
const TICK: Micros = 6 * MILLISECOND;

pub fn check(world: &World) {
    let mut accounts = BTreeMap::new();
    for request in &world.requests {
        for claim in request.claims.iter().filter(|claim| matches!(claim.counter.rule, USER | TEAM))
        {
            let account = accounts.entry((claim.counter.rule, claim.counter.key.digest));
            account.or_insert((&claim.counter, Vec::new())).1.push((request, claim.cost));
        }
    }
    accounts
        .values()
        .for_each(|(counter, requests)| every_unit_is_accounted_for(world, counter, requests));
    the_rate_holds_in_every_span(world);
    slots_are_never_oversubscribed(world);
    every_request_is_answered_in_time(world);
    everything_is_bounded(world);
}

fn passed(request: &Request) -> bool {
    request.verdict.is_some_and(|(_, verdict)| verdict.outcome.passes())
}

fn is_by(request: &Request, decider: Decider) -> bool {
    request.verdict.is_some_and(|(_, verdict)| verdict.decider == decider)
}

fn was_immediate(request: &Request) -> bool {
    request.verdict.is_some_and(|(time, _)| time == request.arrived)
}

/// Guarantees 1, 2 and 5.
fn every_unit_is_accounted_for(world: &World, counter: &Counter, requests: &[(&Request, i64)]) {
    let (rule, limit, scenario) =
        (&world.policy.rules[counter.rule], counter.quota.limit, &world.scenario);
    let units = |counts: &dyn Fn(&Request) -> bool| {
        requests.iter().filter(|it| counts(it.0)).map(|it| it.1).sum::<i64>()
    };
    let state = world
        .redis
        .states
        .get(&keys::counter_name(rule, &counter.key))
        .cloned()
        .unwrap_or_default();
    let charged = Tally::open(rule.algorithm, &state, &counter.quota, START + END).unwrap().used();
    let admitted = units(&passed);
    let context = format!("{}: limit {limit}, admitted {admitted}, charged {charged}", rule.name);

    // On a cluster, a verdict names who decided only one of a request's rules.
    let by_redis = units(&|it| passed(it) && is_by(it, Decider::Redis));
    if !scenario.sharded || scenario.weather == Weather::Calm {
        assert!(by_redis <= limit, "1: Redis admitted {by_redis}; {context}");
    }
    assert!(charged <= limit, "5: charged below empty; {context}");

    match scenario.weather {
        Weather::Calm => {
            assert_eq!(by_redis, admitted, "1: Redis decides all; {context}");
            assert_eq!(charged, admitted, "2: a refusal costs nothing; {context}");
            // On a cluster, units that await their refund can refuse a request that fits.
            for (request, cost) in requests.iter().filter(|_| !scenario.sharded) {
                let verdict = request.verdict.unwrap().1;
                let is_refused_here =
                    verdict.outcome == Outcome::Refused && verdict.rule == counter.rule;
                assert!(
                    !is_refused_here || admitted + cost > limit,
                    "1: refused what fits; {context}"
                );
            }
        }
        Weather::Outage(_) => {
            for proxy in 0..scenario.proxies {
                let (span, _) = &scenario.outages[0];
                let here = units(&|it| {
                    passed(it) && it.worker / scenario.workers == proxy && it.arrived < span.end
                });
                let in_doubt =
                    units(&|it| passed(it) && !was_immediate(it) && is_by(it, Decider::Fallback));
                assert!(here <= limit + in_doubt, "5: one proxy admitted {here}; {context}");
            }
            let certain = units(&|it| {
                passed(it)
                    && (was_immediate(it) || (is_by(it, Decider::Redis) && !scenario.sharded))
            });
            assert!(charged >= certain.min(limit), "5: {certain} must be charged; {context}");
        }
        Weather::Rough => {}
    }
    // A request that was turned away can stay charged only if a call about it was lost.
    let maybe_lost = units(&|it| {
        !passed(it) && !was_immediate(it) && (scenario.sharded || !is_by(it, Decider::Redis))
    });
    let is_lossless = matches!(
        scenario.weather,
        Weather::Calm | Weather::Outage(super::scenario::Failure::ReadOnly)
    );
    assert!(
        charged <= admitted + if is_lossless { 0 } else { maybe_lost },
        "5: charged twice; {context}"
    );
}

/// Guarantees 1 and 8.
fn the_rate_holds_in_every_span(world: &World) {
    let admitted =
        world.requests.iter().filter(|it| it.claims[0].counter.rule == RATE && passed(it));
    let mut times: Vec<Micros> = admitted.map(|request| request.verdict.unwrap().0).collect();
    times.sort_unstable();
    // A verdict comes some time after Redis gave it.
    let delay = if world.scenario.weather == Weather::Calm {
        4 * world.scenario.longest_hop
    } else {
        TIMEOUT + TICK
    };
    let ahead = if world.policy.rules[RATE].prefetch { 250 * MILLISECOND } else { 0 };
    // A bucket that was full, and so forgotten, refills when Redis's clock leaps forward again.
    let leap = if world.clock_stepped() { 60 } else { 0 };
    for (first, start) in times.iter().enumerate() {
        for (count, end) in (1..).zip(&times[first..]) {
            assert!(
                count <= 60 + leap + 100 * (end - start + delay + ahead) / SECOND,
                "1, 8: {count} from {start} to {end}"
            );
        }
    }
}

/// Guarantee 1. A leap of Redis's clock, or a lost renewal, can make a slot lapse.
fn slots_are_never_oversubscribed(world: &World) {
    let holders: Vec<&Request> = world
        .requests
        .iter()
        .filter(|it| it.claims[0].counter.rule == SLOTS && passed(it))
        .collect();
    for holder in
        holders.iter().filter(|_| world.scenario.weather == Weather::Calm && !world.clock_stepped())
    {
        let now = holder.verdict.unwrap().0;
        let in_flight = holders
            .iter()
            .filter(|it| (it.verdict.unwrap().0..it.ended.unwrap()).contains(&now))
            .count();
        assert!(in_flight <= 3, "1: {in_flight} in flight at {now}");
    }
}

/// Guarantees 4 and 5.
fn every_request_is_answered_in_time(world: &World) {
    let scenario = &world.scenario;
    for request in &world.requests {
        let answered = request.verdict.map(|(time, _)| time).or(request.ended);
        assert!(
            answered.is_some_and(|time| time - request.arrived <= TIMEOUT + TICK),
            "4: waited too long: {request:?}"
        );

        let (Weather::Outage(_), [(span, _)]) = (scenario.weather, &scenario.outages[..]) else {
            continue;
        };
        let is_witness = |it: &&Request| {
            it.worker / scenario.workers == request.worker / scenario.workers
                && it.arrived >= span.start
                && !was_immediate(it)
        };
        let noticed = world.requests.iter().filter(is_witness).map(|it| it.arrived).min();
        let is_known = noticed
            .is_some_and(|noticed| (noticed + 3 * TIMEOUT..span.end).contains(&request.arrived));
        assert!(!is_known || was_immediate(request), "4: waited in a known outage: {request:?}");
        assert!(
            request.arrived < span.end + 5 * SECOND || !is_by(request, Decider::Fallback),
            "5: no recovery: {request:?}"
        );
    }
}

/// Guarantee 6.
fn everything_is_bounded(world: &World) {
    assert!(
        world.workers.iter().all(|worker| worker.engine.is_idle()),
        "6: a worker still holds something"
    );
    assert!(world.most_unanswered <= 130, "6: {} messages were unanswered", world.most_unanswered);
    assert!(
        world.memories.iter().all(
            |memory| memory.slots.borrow().len() <= 128 / 32 + 1 && memory.bytes() < 128 * 1024
        )
    );
}
