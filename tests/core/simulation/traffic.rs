//! The requests of one run.

use fastrand::Rng;
use weir::time::{MILLISECOND, Micros, SECOND};

use super::scenario::{LAST_REQUEST, Scenario};

pub struct Arrival {
    pub path: String,
    /// Which of the scenario's policies it meets.
    pub policy: usize,
    /// Counted over all the proxies.
    pub worker: usize,
    pub time: Micros,
    /// What its response says that it cost.
    pub final_cost: Option<i64>,
}

pub fn plan(scenario: &Scenario, random: &mut Rng) -> Vec<Arrival> {
    let workers = scenario.proxies * scenario.workers;
    // A crowd on one worker makes a key busy enough to prefetch. One comes as the policy is replaced.
    let crowded = random.usize(..workers);
    let [crowd_start, burst_start] = [(); 2].map(|()| random.i64(0..LAST_REQUEST - SECOND));
    let last_crowd_end = scenario.replaced_at.unwrap_or(LAST_REQUEST);
    let arrival = |place: usize| {
        let (user, cost) = (random.u8(..6), random.u8(1..4));
        let anywhere = (random.usize(..workers), random.i64(0..LAST_REQUEST / 50_000) * 50_000);
        let during_crowd = random.i64(0..300 * MILLISECOND);
        let (path, (worker, time), final_cost) = match place {
            ..130 => ("/quota", anywhere, None),
            130..180 => ("/slots", anywhere, None),
            180..200 => ("/rate", anywhere, None),
            200..330 => ("/rate", (crowded, crowd_start + during_crowd), None),
            330..370 => ("/logins", anywhere, random.bool().then_some(0)),
            370..410 => ("/tokens", anywhere, Some(random.i64(0..12))),
            410..420 => ("/trial", anywhere, None),
            420..440 => ("/smooth", (anywhere.0, crowd_start + during_crowd), None),
            440..460 => ("/neighbour", anywhere, None),
            460..500 => ("/ahead", (crowded, (last_crowd_end - during_crowd / 4).max(0)), None),
            500..520 => ("/jail", anywhere, None),
            520..540 => ("/guesses", anywhere, Some(random.i64(0..5).min(1))),
            _ if place < 540 + scenario.burst => ("/burst", (crowded, burst_start), None),
            // A trickle, and then a flood on every worker.
            _ if place.is_multiple_of(5) => ("/tolerant", anywhere, None),
            _ => ("/tolerant", (anywhere.0, crowd_start + during_crowd / 8), None),
        };
        let policy = usize::from(path == "/neighbour");
        let path = format!("{path}?user={user}&team={}&cost={cost}", user % 2);
        Arrival { path, policy, worker, time, final_cost }
    };
    (0..540 + scenario.burst + scenario.tolerance.map_or(0, |_| 250)).map(arrival).collect()
}
