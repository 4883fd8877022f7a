//! The tables.

use std::fmt::Write;

use crate::cases::{BUSY, Case, EARLIER, PLAIN};
use crate::measure::{self, Sample};

/// One case at one load.
pub struct Row<'a> {
    pub case: &'a Case,
    pub connections: usize,
    pub samples: Vec<Sample>,
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [values.len() / 4, values.len() / 2, values.len() - 1 - values.len() / 4].map(|it| values[it])
}

fn find<'a>(rows: &'a [Row], name: &str, connections: usize) -> Option<&'a Row<'a>> {
    rows.iter().find(|row| row.case.name == name && row.connections == connections)
}

impl<'a> Row<'a> {
    pub fn for_each_load(case: &'a Case) -> impl Iterator<Item = Self> {
        case.loads.iter().map(move |&connections| Self { case, connections, samples: Vec::new() })
    }

    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        quartiles(self.samples.iter().map(figure))[1]
    }

    /// The quartiles of its CPU over plain Envoy's, at the same load and in the same round.
    pub fn added(&self, rows: &[Row]) -> [f64; 3] {
        let plain = find(rows, PLAIN, self.connections.min(BUSY)).unwrap();
        quartiles(self.samples.iter().zip(&plain.samples).map(|(own, plain)| own.cpu - plain.cpu))
    }
}

pub fn tables(rows: &[Row]) -> String {
    let mut text = format!(
        "| Case | Connections | CPU, µs | Added (quartiles) | In Redis | Requests/s | p50 / p99, µs \
         | Script calls per request | Host calls, one at a time | Memory, MB |\n| --- |{}\n",
        " --: |".repeat(9)
    );
    for row in rows {
        let [low, added, high] = row.added(rows);
        let cells = [
            row.case.name.clone(),
            row.connections.to_string(),
            format!("{:.1}", row.median(|it| it.cpu)),
            format!("{added:.1} ({low:.1} to {high:.1})"),
            format!("{:.1}", row.median(|it| it.redis_cpu)),
            format!("{:.0}", (row.median(|it| it.rate) / 10.0).round() * 10.0),
            format!(
                "{:.0} / {:.0}",
                row.median(|it| it.latency[0]),
                row.median(|it| it.latency[1])
            ),
            format!("{:.4}", row.median(|it| it.calls)),
            format!("{:.0}", measure::host_calls(row.case)),
            format!("{:.0}", row.median(|it| it.megabytes)),
        ];
        writeln!(text, "| {} |", cells.join(" | ")).unwrap();
    }
    text += "\n| Added CPU, as a ratio to the baseline | Connections | In all | In Redis |\n| --- | --: | --: | --: |\n";
    for row in rows {
        if let Some(old) = find(rows, &format!("{EARLIER}{}", row.case.name), row.connections) {
            let in_all = row.added(rows)[1] / old.added(rows)[1];
            let in_redis = row.median(|it| it.redis_cpu) / old.median(|it| it.redis_cpu);
            let in_redis =
                if in_redis.is_finite() { format!("{in_redis:.2}") } else { String::new() };
            writeln!(
                text,
                "| {} | {} | {in_all:.2} | {in_redis} |",
                row.case.name, row.connections
            )
            .unwrap();
        }
    }
    text
}
