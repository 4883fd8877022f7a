//! What `fairAmong` and waiting for a permit promise, checked on a run.

use std::collections::HashMap;

use weir_core::request::Counter;
use weir_core::time::Micros;

use super::client::Request;
use super::guarantees::{TICK, charged, everything_is_bounded};
use super::scenario::{TIMEOUT, Weather};
use super::world::World;

pub fn check(mut world: World) {
    everything_is_bounded(&mut world);
    every_wait_ends_in_time(&world);
    if world.scenario.weather == Weather::Calm {
        redis_holds_only_what_was_served(&world);
        permits_are_shared_out(&world);
        the_window_is_shared_out(&world);
    }
}

fn under<'a>(world: &'a World, rule: &'a str) -> impl Iterator<Item = &'a Request> + Clone {
    world.requests.iter().filter(move |it| it.is_under(rule))
}

fn sharer(request: &Request) -> Option<&Counter> {
    request.claims.iter().map(|it| &*it.counter).find(|it| it.is_sharer())
}

/// In any weather. It may wait for a first status before it, and its last attempt may begin as the wait ends.
fn every_wait_ends_in_time(world: &World) {
    for request in &world.requests {
        let longest = request.claims[0].counter.rule.longest_wait().unwrap_or_default().0
            + 2 * (TIMEOUT + TICK);
        let answered = request.verdict.as_ref().map(|(time, _)| *time).or(request.ended);
        assert!(
            answered.is_some_and(|it| it - request.arrived <= longest),
            "waited too long: {request:?}"
        );
    }
}

/// No attempt that failed, and no client that left, has kept a unit or a permit.
fn redis_holds_only_what_was_served(world: &World) {
    let mut served = HashMap::new();
    for (request, claim) in
        world.requests.iter().flat_map(|it| it.claims.iter().map(move |claim| (it, claim)))
    {
        let is_kept = request.passed() && !claim.counter.algorithm().leases();
        served.entry(claim.counter.id()).or_insert((&claim.counter, 0)).1 +=
            if is_kept { claim.cost.0 } else { 0 };
    }
    for (counter, units) in served.into_values() {
        assert_eq!(charged(world, counter), units, "{counter:?}");
    }
}

fn permits_are_shared_out(world: &World) {
    let (rule, holders) =
        (&world.policies[0].rules[0], under(world, "backend").filter(|it| it.passed()));
    let holding = |now: Micros| {
        holders.clone().filter(move |it| (it.answered()..it.ended.unwrap()).contains(&now))
    };
    let mut most = 0;
    for holder in holders.clone() {
        most = most.max(holding(holder.answered()).count());
        let own = holding(holder.answered())
            .filter(|it| sharer(it).is_some() && sharer(it) == sharer(holder));
        assert!(own.count() <= 16, "more than four fifths: {holder:?}");
    }
    assert!((17..=20).contains(&most), "at most {most} were in flight");
    if rule.longest_wait().is_some() {
        // Redis answers within the timeout, so any longer was spent in the queue. A short queue keeps that brief.
        let waited = holders.clone().filter(|it| it.answered() - it.arrived > TIMEOUT).count();
        assert!(waited >= 20, "only {waited} got in by waiting");
        for modest in
            world.requests[..3].iter().filter(|it| rule.sharers.is_some() && it.verdict.is_some())
        {
            assert!(modest.passed(), "a sharer that held nothing was refused: {modest:?}");
        }
    }
}

/// Nothing lapses, so Redis had at least what had passed when a request came, and at most what had come when it
/// was answered. Each verdict must be what the threshold gives somewhere between the two.
fn the_window_is_shared_out(world: &World) {
    let (all, cost) = (under(world, "tokens"), |request: &Request| request.claims[0].cost.0);
    let fits_after = |request: &Request, is_counted: &dyn Fn(&Request) -> bool| {
        let counted = all.clone().filter(|it| !std::ptr::eq(*it, request) && is_counted(it));
        let held: i64 = counted.clone().filter(|it| sharer(it) == sharer(request)).map(cost).sum();
        let left = 200 - counted.map(cost).sum::<i64>() - cost(request);
        left >= 0 && (held == 0 || held + cost(request) - 1 < 4 * (left + 1))
    };
    let is_refused = |request: &Request| request.verdict.is_some() && !request.passed();
    for request in all.clone().filter(|it| it.passed()) {
        let had_passed = |it: &Request| it.passed() && it.answered() < request.arrived;
        assert!(fits_after(request, &had_passed), "passed beyond its share: {request:?}");
    }
    for request in all.clone().filter(|it| is_refused(it)) {
        let had_come = |it: &Request| !is_refused(it) && it.arrived <= request.answered();
        assert!(!fits_after(request, &had_come), "refused within its share: {request:?}");
    }
    assert!(all.clone().any(is_refused), "no share was spent");
}
