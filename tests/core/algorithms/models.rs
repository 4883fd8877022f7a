//! What each algorithm promises, checked on the list of what it admitted and with none of its code.

use weir_core::limit::Quota;
use weir_core::time::{Micros, SECOND};

#[derive(Clone, Copy, Debug)]
pub struct Admission {
    pub at: Micros,
    pub cost: i64,
    pub turn: Micros,
    pub refunded_at: Option<Micros>,
}

pub fn assert_within_limit(algorithm: &str, quota: &Quota, admissions: &[Admission]) {
    let Quota { limit, capacity, period, .. } = *quota;
    let (limit, capacity, period) = (i128::from(limit), i128::from(capacity), i128::from(period));
    let kept: Vec<Admission> =
        admissions.iter().copied().filter(|it| it.refunded_at.is_none()).collect();
    let total = |span: &[Admission]| span.iter().map(|it| i128::from(it.cost)).sum::<i128>();
    // Refill that accrued while refunded units were held is kept.
    let held_at = |time: Micros| {
        let held = admissions
            .iter()
            .filter(|it| it.at <= time && it.refunded_at.is_some_and(|refund| refund >= time));
        held.map(|it| i128::from(it.cost)).sum::<i128>()
    };

    for start in 0..kept.len() {
        for end in start..kept.len() {
            let (first, last, spent) = (kept[start], kept[end], total(&kept[start..=end]));
            let span = i128::from(last.at - first.at);
            let holds = match algorithm {
                "tokenBucket" => (spent - capacity - held_at(first.at)) * period <= limit * span,
                "springCloudGateway" => {
                    spent - capacity - held_at(first.at)
                        <= limit * i128::from(last.at / SECOND - first.at / SECOND)
                }
                "slidingWindow" | "boundedBucket" => span >= period || spent <= limit,
                // Any span touches at most two windows.
                "fixedWindow" => span >= period || spent <= 2 * limit,
                "leakyBucket" => {
                    let apart = i128::from(last.at + last.turn - first.at - first.turn);
                    last.turn <= quota.max_delay()
                        && (spent - i128::from(last.cost)) * period <= limit * (apart + 1)
                }
                "concurrency" => {
                    let is_in_flight = |it: &&Admission| {
                        it.at <= last.at
                            && last.at < it.at + quota.period
                            && it.refunded_at.is_none_or(|end| end > last.at)
                    };
                    admissions.iter().filter(is_in_flight).count() as i128 <= limit
                }
                other => panic!("{other} needs a model"),
            };
            assert!(holds, "{algorithm} under {quota:?} admitted {:?}", &kept[start..=end]);
        }
    }

    if algorithm == "fixedWindow" && kept.len() == admissions.len() {
        let mut rest = kept.as_slice();
        while let Some(first) = rest.first() {
            let window;
            (window, rest) =
                rest.split_at(rest.partition_point(|it| it.at < first.at + quota.period));
            assert!(total(window) <= limit, "one window under {quota:?} admitted {window:?}");
        }
    }
}
