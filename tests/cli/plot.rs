//! Draws how each algorithm treats the same burst.

use std::fmt::Write;

use weir_core::limit::{Op, Owner, Receipt, Tally, Units};
use weir_core::policy::Policy;
use weir_core::time::{MILLISECOND, Micros, SECOND, Wall};

use crate::support::yaml;

const RULES: [(&str, &str); 6] = [
    ("tokenBucket", "per: 1s"),
    ("fixedWindow", "per: 1s"),
    ("slidingWindow", "per: 1s"),
    ("leakyBucket", "per: 1s"),
    ("concurrency", "lease: 30s"),
    ("springCloudGateway", "per: 1s, key: ip, routeId: r"),
];
/// How long the upstream takes, which only `concurrency` cares about.
const SERVICE_TIME: Micros = 600 * MILLISECOND;

/// For each request, when it arrives and when, if ever, it goes on.
fn fates(algorithm: &str, fields: &str) -> Vec<(Micros, Option<Micros>)> {
    let text =
        format!("{{domain: a, rules: {{name: a, algorithm: {algorithm}, limit: 5, {fields}}}}}");
    let policy = Policy::from_value(&yaml(&text)).ok().unwrap();
    let (rule, mut state, mut fates) =
        (&policy.rules[0], Vec::new(), Vec::<(Micros, Option<Micros>)>::new());
    let arrivals =
        [200 * MILLISECOND].into_iter().chain((0..40).map(|n| (820 + 40 * n) * MILLISECOND));
    for (now, owner) in arrivals.zip(1..) {
        let mut tally = Tally::open(
            rule.algorithm(),
            &state,
            &rule.usual_quotas(Wall(now)).next().unwrap().1,
            now,
        )
        .unwrap();
        for ((_, start), receipt) in fates.iter().zip(1..).filter(|_| rule.algorithm().leases()) {
            if start.is_some_and(|start| start + SERVICE_TIME <= now) {
                tally.apply(Op::Refund { units: Units(1), receipt: Receipt(receipt) });
            }
        }
        fates.push((
            now,
            tally
                .apply(Op::Take { cost: Units(1), owner: Owner(owner) })
                .then(|| now + tally.until_turn(Units::ONE).0),
        ));
        state = tally.state().to_vec();
    }
    fates
}

pub fn draw() -> String {
    let x = |time: Micros| 160 + time * 170 / SECOND;
    let mut svg = "<svg xmlns='http://www.w3.org/2000/svg' width='780' height='400' font-family='sans-serif' font-size='13'>\n\
        <rect width='100%' height='100%' fill='white'/>\n\
        <text x='12' y='24' font-weight='bold'>A limit of 5 a second meets one request, and then a burst of 25 a second</text>\n\
        <text x='12' y='44'>Ticks are arrivals, red if refused. Dots are requests as they reach the upstream.</text>\n"
        .to_owned();
    for second in 0..=3 {
        let x = x(second * SECOND);
        writeln!(svg, "<path d='M{x} 60V370' stroke='#ddd'/><text x='{x}' y='388' text-anchor='middle'>{second} s</text>").unwrap();
    }
    for ((algorithm, fields), y) in RULES.into_iter().zip((70..).step_by(50)) {
        writeln!(svg, "<text x='12' y='{}'>{algorithm}</text>", y + 20).unwrap();
        for (arrival, start) in fates(algorithm, fields) {
            let path = format!("M{} {y}v10", x(arrival));
            match start.map(x) {
                Some(start) => writeln!(svg, "<path d='{path}L{start} {0}' fill='none' stroke='#2a7ab0'/><circle cx='{start}' cy='{0}' r='3' fill='#2a7ab0'/>", y + 28),
                None => writeln!(svg, "<path d='{path}' stroke='#d1495b'/>"),
            }
            .unwrap();
        }
    }
    svg + "</svg>\n"
}
