//! The table and the chart.

use std::fmt::Write;

use crate::cases::{Case, Expects};
use crate::measure::{self, Sample};

pub struct Row<'a> {
    case: &'a Case,
    samples: &'a [Sample],
    /// CPU over plain Envoy's in the same round, in order of size.
    added: Vec<f64>,
    plain: f64,
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn middle(values: &[f64]) -> f64 {
    values[values.len() / 2]
}

fn quartiles(values: &[f64]) -> [f64; 3] {
    [values[values.len() / 4], middle(values), values[values.len() - 1 - values.len() / 4]]
}

impl Row<'_> {
    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        middle(&sorted(self.samples.iter().map(figure)))
    }
}

/// The first case is plain Envoy.
pub fn rows<'a>(cases: &'a [Case], samples: &'a [Vec<Sample>]) -> Vec<Row<'a>> {
    let plain = middle(&sorted(samples[0].iter().map(|sample| sample.cpu)));
    let added = |own: &[Sample]| {
        sorted(own.iter().zip(&samples[0]).map(|(own, plain)| own.cpu - plain.cpu))
    };
    cases
        .iter()
        .zip(samples)
        .map(|(case, samples)| Row { case, samples, added: added(samples), plain })
        .collect()
}

pub fn table(rows: &[Row]) -> String {
    let mut text = format!(
        "Plain Envoy takes {:.1} µs of CPU per request.\n\n\
         | Case | Added CPU, µs (quartiles) | × plain | In Redis, µs | Requests/s | p50 / p99 at one connection, µs \
         | p50 / p99 under load, ms | Script calls per request | Host calls, one at a time | Memory, MB |\n| --- |{}\n",
        rows[0].plain,
        " --: |".repeat(9)
    );
    for row in rows {
        let [low, added, high] = quartiles(&row.added);
        let cells = [
            row.case.name.to_owned(),
            format!("{added:.1} ({low:.1} to {high:.1})"),
            format!("{:.2}", added / row.plain),
            format!("{:.1}", row.median(|it| it.redis_cpu)),
            format!("{:.0}", (row.median(|it| it.rate) / 10.0).round() * 10.0),
            format!("{:.0} / {:.0}", row.median(|it| it.alone[0]), row.median(|it| it.alone[1])),
            format!(
                "{:.2} / {:.2}",
                row.median(|it| it.loaded[0]) / 1e3,
                row.median(|it| it.loaded[1]) / 1e3
            ),
            format!("{:.4}", row.median(|it| it.calls)),
            format!("{:.0}", measure::host_calls(row.case)),
            format!("{:.0}", row.median(|it| it.megabytes)),
        ];
        writeln!(text, "| {} |", cells.join(" | ")).unwrap();
    }
    text
}

/// Refusals never reach the upstream, and large requests cost more in any proxy, so neither compares
/// with the rest. The manual shows no baseline.
pub fn chart(rows: &[Row]) -> String {
    let rows: Vec<&Row> = rows[1..]
        .iter()
        .filter(|row| !row.case.name.starts_with("Earlier"))
        .filter(|row| {
            row.case.expects != Expects::Refusals && row.case.requests[0].bytes().len() < 1_000
        })
        .collect();
    let scale = 400.0 / rows.iter().map(|row| quartiles(&row.added)[2]).fold(1.0, f64::max);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='24' font-weight='bold'>CPU added per request over plain Envoy, all processes (median and quartiles)</text>\n",
        50 + 26 * rows.len()
    );
    for (row, y) in rows.iter().zip((44..).step_by(26)) {
        let x = |added: f64| 230.0 + added.max(0.0) * scale;
        let [low, added, high] = quartiles(&row.added);
        let (low, high) = (x(low), x(high));
        let colour = if row.case.name.starts_with("Weir") { "#2a7ab0" } else { "#a5abb1" };
        writeln!(svg, "<text x='222' y='{}' text-anchor='end'>{}</text>", y + 13, row.case.name)
            .unwrap();
        writeln!(
            svg,
            "<rect x='230' y='{y}' width='{:.1}' height='18' fill='{colour}'/>",
            x(added) - 230.0
        )
        .unwrap();
        writeln!(svg, "<path d='M{low:.1} {}H{high:.1}' stroke='black'/>", y + 9).unwrap();
        writeln!(svg, "<text x='{:.1}' y='{}'>{added:.1} µs</text>", high + 6.0, y + 13).unwrap();
    }
    svg + "</svg>\n"
}
