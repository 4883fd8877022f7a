//! What each of four proxies admits in an outage.

use std::time::{Duration, Instant};

use crate::support::*;

struct Fleet {
    stack: Stack,
    others: [Envoy; 3],
}

impl Fleet {
    fn start(rules: &str) -> Self {
        let stack = Stack::start(&patient(rules));
        let others = [(); 3].map(|()| stack.another(&patient(rules)).start());
        let fleet = Self { stack, others };
        (0..4).for_each(|proxy| drop(get("/").send(fleet.proxy(proxy))));
        eventually(5, "the proxies count themselves", || {
            fleet.stack.redis.query::<u32>("ZCARD weir:1:test:proxies:0") == 4
        });
        pause(2000);
        fleet
    }

    fn proxy(&self, place: usize) -> &Envoy {
        self.others.get(place).unwrap_or(&self.stack.envoy)
    }

    /// How many pass of so many, sent to the proxies in `route` in turn, `gap` apart.
    fn passes(
        &self,
        request: &client::Request,
        route: &[usize],
        count: u32,
        gap: Duration,
    ) -> usize {
        let start = Instant::now();
        let send = |(place, proxy): (u32, &usize)| {
            std::thread::sleep((start + gap * place).saturating_duration_since(Instant::now()));
            request.passes(1, self.proxy(*proxy))
        };
        (0..count).zip(route.iter().cycle()).map(send).sum()
    }
}

#[test]
fn an_observed_share_follows_uneven_traffic_and_holds_a_spread_client() {
    let mut fleet = Fleet::start(
        "- {name: all, match: {path: /all}, limit: 100, per: 1s, localShare: observed}\n\
         - {name: user, match: {path: /user}, key: header.x-user, algorithm: fixedWindow, limit: 100, per: 1h, localShare: observed}",
    );
    let (uneven, even, ninety_a_second) =
        ([0, 0, 1, 0, 0, 2, 0, 0, 3, 0], [0, 1, 2, 3], Duration::from_secs(1) / 90);
    let user = |name| get("/user").user(name);
    assert_eq!(fleet.passes(&user("spread"), &even, 20, Duration::ZERO), 20);
    assert_eq!(fleet.passes(&user("sticky"), &[0], 40, Duration::ZERO), 40);
    assert_eq!(fleet.passes(&get("/all"), &uneven, 270, ninety_a_second), 270);

    fleet.stack.redis.process.kill();
    let refused = 540 - fleet.passes(&get("/all"), &uneven, 540, ninety_a_second);
    let spread = 20 + fleet.passes(&user("spread"), &even, 400, Duration::ZERO);
    let stranger = fleet.passes(&user("stranger"), &even, 400, Duration::ZERO);
    let sticky = 40 + fleet.passes(&user("sticky"), &[0], 100, Duration::ZERO);
    println!(
        "refused {refused} of 540; of 100 each, spread {spread}, stranger {stranger}, sticky {sticky}"
    );
    assert!(
        refused < 27
            && (90..=120).contains(&spread)
            && stranger == 100
            && (90..=100).contains(&sticky)
    );
}

#[test]
fn a_cost_above_the_share_passes_at_the_share_s_rate() {
    let policy = patient("- {name: all, limit: 100, per: 2s, cost: 30}");
    let mut stack = Stack::start(&format!("local: {{replicas: 4}}\n{policy}"));
    stack.redis.process.kill();
    let start = Instant::now();
    assert_eq!(get("/").send(&stack.envoy).status, 200);
    eventually(10, "another passes", || get("/").send(&stack.envoy).status == 200);
    assert!(start.elapsed() >= Duration::from_millis(2_400), "30 units at 12.5 a second");
}
