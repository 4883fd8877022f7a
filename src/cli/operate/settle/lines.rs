//! Finds the debts in Envoy's log.
//!
//! A client's headers reach the same log, and may imitate a debt. So a debt counts only as the whole of a
//! message from a Wasm filter, with nothing before it but what Envoy and a log collector put there.

use std::borrow::Cow;

use regex_lite::Regex;
use serde_json::Value;
use weir_core::stored::debts::{self, Debt, LOG_PREFIX};

/// Those of `kubectl logs --prefix`, Docker Compose, syslog and `--timestamps`.
const COLLECTORS: &str = r"(?:\[pod/[\w./-]+\] |[\w.-]+ +\| |\w{3} [ \d]\d [\d:]{8} [\w.-]+ [\w.-]+(?:\[\d+\])?: )?(?:\d{4}-[\dTZ:.+-]+ (?:[\w.-]+ [\w.-]+\[\d+\]: )?)?";
const ENVOY: &str = r"\[[\d :.-]+\]\[\d+\]\[warning\]\[wasm\] (?:\[[\w./-]+:\d+\] )?";
const ISTIO: &str = r"[\dTZ:.-]+\s+warning\s+envoy wasm(?: [\w./-]+:\d+)?\s+";

pub enum Line {
    Debts(Vec<Debt>),
    Unreadable(&'static str),
    Other,
}

pub struct Reader {
    message: Regex,
    head: Regex,
    json: Regex,
    container: Regex,
    /// Whether the last line on standard output, and on standard error, was cut by a container runtime. What
    /// follows it is then no line of its own.
    is_continued: [bool; 2],
}

impl Reader {
    pub fn new(domain: &str) -> Self {
        let regex = |pattern: &str| Regex::new(pattern).expect("the pattern is valid");
        let marker = format!(": weir {domain:?}: {LOG_PREFIX}");
        Self {
            message: regex(&format!(
                r#"^([^"']*?)wasm log[^:"']*{}(\S*)(?:\s+thread=\d+)?$"#,
                regex_lite::escape(&marker)
            )),
            head: regex(&format!("^{COLLECTORS}(?:{ENVOY}|{ISTIO})$")),
            json: regex(&format!(r"^{COLLECTORS}(\{{.*\}})$")),
            container: regex(r"^[\dTZ:.+-]+ std(out|err) ([FP]) "),
            is_continued: [false; 2],
        }
    }

    pub fn read(&mut self, line: &str) -> Line {
        let Some(line) = self.unwrap(line.trim_end()).filter(|line| line.contains(LOG_PREFIX))
        else {
            return Line::Other;
        };
        let fields = self
            .json
            .captures(line.trim_end())
            .and_then(|it| serde_json::from_str::<Value>(&it[1]).ok());
        let in_json = fields
            .as_ref()
            .and_then(|fields| fields["msg"].as_str().or(fields["message"].as_str()));
        let Some(message) = self.message.captures(in_json.unwrap_or(&line).trim_end()) else {
            return Line::Other;
        };
        if !in_json.map_or_else(|| self.head.is_match(&message[1]), |_| message[1].is_empty()) {
            return Line::Unreadable(
                "is in neither Envoy's nor Istio's default format, so a client may have written it",
            );
        }
        debts::from_text(&message[2])
            .map_or(Line::Unreadable("is cut short or damaged"), Line::Debts)
    }

    /// Takes off what a container runtime has put around a line. Gives `None` for the rest of a long one.
    fn unwrap<'a>(&mut self, line: &'a str) -> Option<Cow<'a, str>> {
        let (text, is_error, is_cut) = if line.starts_with(r#"{"log":"#)
            && let Ok(Value::Object(mut fields)) = serde_json::from_str(line)
            && let Some(Value::String(text)) = fields.remove("log")
        {
            let is_cut = !text.ends_with('\n');
            (Cow::Owned(text), fields.get("stream").is_some_and(|it| it == "stderr"), is_cut)
        } else if let Some(head) =
            self.container.captures(line.get(..line.floor_char_boundary(64))?)
        {
            (Cow::Borrowed(&line[head[0].len()..]), &head[1] == "err", &head[2] == "P")
        } else {
            return Some(Cow::Borrowed(line));
        };
        (!std::mem::replace(&mut self.is_continued[usize::from(is_error)], is_cut)).then_some(text)
    }
}
