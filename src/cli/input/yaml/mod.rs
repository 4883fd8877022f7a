//! The files that the command reads, in YAML or JSON.

mod lines;

use std::cell::OnceCell;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use weir_core::policy::{Document, MAX_POLICY_BYTES};

use self::lines::Lines;

/// Manifests indent a policy, and may hold several.
pub const MAX_FILE_BYTES: usize = 4 * MAX_POLICY_BYTES;

/// Envoy skips a key with this tag, which is where people keep their anchors.
const IGNORE: &str = "!ignore";

pub struct File {
    pub name: String,
    pub text: String,
    lines: OnceCell<Lines>,
}

/// A file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    Ok(match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path)?),
    })
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_up_to(path, MAX_FILE_BYTES)
    }

    pub fn read_up_to(path: &Path, max_bytes: usize) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            open(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() <= max_bytes,
                "is too large; the limit is {} MiB, and 1 MiB for a policy",
                max_bytes >> 20
            );
            String::from_utf8(bytes).context("is not UTF-8 text; save it as UTF-8")
        };
        let name = path.display().to_string();
        Ok(Self::of(name.clone(), read().context(name)?))
    }

    pub fn of(name: String, text: String) -> Self {
        Self { name, text, lines: OnceCell::new() }
    }

    /// Its documents, apart from empty ones.
    pub fn documents(&self) -> Result<Vec<Value>> {
        Ok(self.parse()?.into_iter().map(|Document(value)| value).collect())
    }

    /// The same for another program's file. YAML's dialects differ on `yes`, `0x1F` and `1.10`, so each
    /// such word stays text, after the `prefix`. Keys that are tagged `!ignore` are left out.
    pub fn documents_as_written(&self, prefix: &str) -> Result<Vec<Value>> {
        let text = self.text.trim_start_matches('\u{feff}');
        let (mut quoted, mut copied) = (String::new(), 0);
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let (Event::Scalar { value, style, tag, .. }, Some(range)) = (event, span.byte_range())
            else {
                continue;
            };
            let word = match tag {
                Some(tag) if tag.to_string() == IGNORE => format!("{IGNORE} {}", range.start),
                None if matches!(style, ScalarStyle::Plain { .. }) && is_dialect(&value) => {
                    format!("{prefix}{value}")
                }
                _ => continue,
            };
            quoted += &format!("{}\"{word}\"", &text[copied..range.start]);
            copied = range.end;
        }
        let mut documents = Self::of(self.name.clone(), quoted + &text[copied..]).documents()?;
        documents.iter_mut().for_each(drop_ignored);
        Ok(documents)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let size = self.text.len().max(MAX_FILE_BYTES);
        let options = serde_saphyr::options! {
            // `no` is a country code, and `007` a name.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
            // These count what aliases expand to, which stops an alias bomb.
            budget: serde_saphyr::budget! {
                max_nodes: size / 8,
                max_events: size / 4,
                max_total_scalar_bytes: size,
                max_merge_keys: 20_000,
                enforce_alias_anchor_ratio: false,
            },
        };
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let hint = self.odd_space_fault().map(|fault| format!("\n{fault}"));
            anyhow!(
                "{}: cannot be read as YAML or JSON: {message}{}",
                self.name,
                hint.unwrap_or_default()
            )
        })
    }

    /// The line of a path such as `rules[0].limit`, or else of the nearest thing above it.
    pub fn line_of(&self, document: usize, path: &str) -> Option<usize> {
        self.lines.get_or_init(|| Lines::of(&self.text)).find(document, path)
    }

    /// The file's name, and that line.
    pub fn place_of(&self, document: usize, path: &str) -> String {
        self.line_of(document, path)
            .map_or(self.name.clone(), |line| format!("{}:{line}", self.name))
    }

    /// [`Self::odd_space`], after the file's name and the line.
    pub fn odd_space_fault(&self) -> Option<String> {
        self.odd_space().map(|(line, hint)| format!("{}:{line}: {hint}", self.name))
    }

    /// The first line with a space that YAML takes for text, as pasting from a web page leaves.
    pub fn odd_space(&self) -> Option<(usize, String)> {
        self.text.lines().zip(1..).find_map(|(line, number)| {
            let is_odd = |it: &char| !it.is_ascii() && (it.is_whitespace() || *it == '\u{200b}');
            let odd = line.split('#').next()?.chars().find(is_odd)?;
            let name = if odd == '\u{a0}' { "a non-breaking space" } else { "an unusual space" };
            Some((
                number,
                format!(
                    "has {name} (U+{:04X}), which YAML takes for text; type a plain space",
                    u32::from(odd)
                ),
            ))
        })
    }
}

fn drop_ignored(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !name.starts_with(IGNORE));
            fields.values_mut().for_each(drop_ignored);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_ignored),
        _ => {}
    }
}

fn is_dialect(word: &str) -> bool {
    let is_flag = ["y", "n", "yes", "no", "on", "off", "true", "false"]
        .iter()
        .any(|it| word.eq_ignore_ascii_case(it));
    let is_number = word.starts_with(|it: char| it.is_ascii_digit() || "+-.".contains(it))
        && word.chars().all(|it| it.is_ascii_hexdigit() || "+-._xXoO".contains(it));
    let is_same_in_all =
        word.parse::<Value>().is_ok_and(|it| serde_json::to_string(&it).is_ok_and(|it| it == word));
    (is_flag || is_number) && !is_same_in_all
}

/// Both protobuf and Spring accept `rate_limits` and `rateLimits` alike.
pub fn is_same_name(written: &str, name: &str) -> bool {
    let letters = |text| {
        str::bytes(text).filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    };
    letters(written).eq(letters(name))
}

/// Envoy and Spring read YAML 1.1, which has more words for true, and Spring adds 1.
pub fn is_true(word: &str) -> bool {
    ["true", "yes", "on", "y", "1"].iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// One value stands for a list of one.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// A number or a boolean counts as its text, and a list or a map as its JSON.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
