//! Prints the rows of `weir usage` as they come, since there may be millions.

use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;
use weir_core::limit::Quota;
use weir_core::request::Counter;
use weir_core::stored::books::Window;

use crate::output;

const COLUMNS: [&str; 7] = ["client", "start", "end", "limit", "used", "credit", "overage"];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub struct Report {
    format: Format,
    rows: usize,
    /// What has yet to be printed.
    text: String,
}

impl Report {
    pub fn new(format: Format) -> Self {
        let text = match format {
            Format::Table => String::new(),
            Format::Json => "[".to_owned(),
            Format::Csv => COLUMNS.join(",") + "\n",
        };
        Self { format, rows: 0, text }
    }

    pub fn add(&mut self, counter: &Counter, window: &Window) -> Result<()> {
        let (client, [start, end]) =
            (counter.client(), [window.start, window.ends].map(output::instant));
        let [limit, used, credit, overage] =
            [window.limit, window.used(), window.credit, window.overage]
                .map(|units| counter.rule.unit.text(units));
        let limit = match self.format {
            _ if window.limit < Quota::UNLIMITED => limit,
            Format::Table => "unlimited".to_owned(),
            Format::Json => "null".to_owned(),
            Format::Csv => String::new(),
        };
        let (text, is_first) = (&mut self.text, self.rows == 0);
        self.rows += 1;
        Ok(match self.format {
            Format::Table => {
                let mut line = |[client, start, end, limit, used, credit, overage]: [&str; 7]| {
                    writeln!(
                        text,
                        "{start:20}  {end:20}  {limit:>10}  {used:>10}  {credit:>10}  {overage:>10}  {client}"
                    )
                };
                if is_first {
                    line(COLUMNS.map(str::to_uppercase).each_ref().map(String::as_str))?;
                }
                line([&client, &start, &end, &limit, &used, &credit, &overage])
            }
            Format::Json => write!(
                text,
                r#"{}{{"client": {}, "start": "{start}", "end": "{end}", "limit": {limit}, "used": {used}, "credit": {credit}, "overage": {overage}}}"#,
                if is_first { "\n  " } else { ",\n  " },
                Value::from(client),
            ),
            Format::Csv => {
                writeln!(
                    text,
                    "{},{start},{end},{limit},{used},{credit},{overage}",
                    cell(counter, client)
                )
            }
        }?)
    }

    pub fn flush(&mut self) -> Result<()> {
        output::print(&std::mem::take(&mut self.text))
    }

    /// Until this, the JSON is incomplete, so that a failure cannot pass for a whole report.
    pub fn finish(mut self) -> Result<()> {
        self.text += match (self.format, self.rows) {
            (Format::Table, 0) => "No client has used that much in that period.\n",
            (Format::Json, 0) => "]\n",
            (Format::Json, _) => "\n]\n",
            _ => "",
        };
        self.flush()
    }
}

/// A client that a spreadsheet would take for a formula gets another spelling, which `--client` reads too.
/// It has no quotes or line breaks to escape.
fn cell(counter: &Counter, client: String) -> String {
    let client = match client.as_bytes() {
        [b'-', ..] if !counter.rule.show_key => format!("~{client}"),
        [first @ (b'=' | b'+' | b'-' | b'@'), ..] => format!("%{first:02X}{}", &client[1..]),
        _ => client,
    };
    if client.contains(',') { format!("\"{client}\"") } else { client }
}
