//! Reads conditions, and registers their patterns.

use rustc_hash::FxHashSet;

use crate::policy::condition::Start;
use crate::policy::node::Node;
use crate::policy::patterns::{MatcherId, Pattern, Place, Regex, fold_case};
use crate::policy::{Attribute, Clause, Condition, Literal, Tests, fields, lint};
use crate::sort;
use crate::uri;

const MAX_STARTS: usize = 16;
const MAX_REGEXES: usize = 1_000;
const MAX_REGEX_BYTES: usize = 1_024;

/// Reads a condition with every test as it is written.
pub(super) fn read(node: &Node) -> Option<Condition> {
    read_with(node, Reading::AsWritten)
}

/// For a rule's `match`. Many servers ignore the case of a path, and run GET's handler for HEAD, so by default
/// its tests do too.
pub(super) fn read_widely(node: &Node) -> Option<Condition> {
    read_with(node, Reading::Widely)
}

/// The same `match` as it is written.
pub(super) fn read_again(node: &Node) -> Option<Condition> {
    quietly(node, read)
}

/// Reads tests whose attribute is not written beside them.
pub(super) fn read_for(attribute: Attribute, node: &Node) -> Option<Condition> {
    let matcher = node.findings.patterns.borrow_mut().matcher(&attribute);
    let tests = Subject { attribute: &attribute, matcher, is_wide: false }.read_tests(node)?;
    Some(Condition { alternatives: vec![vec![Clause { tests, matcher, attribute }]] })
}

/// For what has been read once already, so that nothing is counted or reported twice.
pub(super) fn quietly(node: &Node, read: impl Fn(&Node) -> Option<Condition>) -> Option<Condition> {
    let findings = node.findings;
    let (regexes, warnings) = (findings.regexes.take(), findings.warnings.take());
    let condition = read(node);
    findings.regexes.set(regexes);
    findings.warnings.replace(warnings);
    condition
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    AsWritten,
    Widely,
}

fn read_with(node: &Node, reading: Reading) -> Option<Condition> {
    Some(Condition { alternatives: node.each(|map| read_clauses(map, reading))? })
}

fn read_clauses(map: &Node, reading: Reading) -> Option<Vec<Clause>> {
    let entries = map.entries()?;
    let mut seen = FxHashSet::default();
    let read_clause = |(name, node): &(&str, Node)| {
        let attribute: Attribute = name.parse().map_or_else(|why: String| node.fault(why), Some)?;
        if !seen.insert(attribute.clone()) {
            return node.fault(format!("duplicate key: this map already tests `{attribute}`"));
        }
        let matcher = node.findings.patterns.borrow_mut().matcher(&attribute);
        let is_wide = reading == Reading::Widely;
        Some(Clause {
            tests: Subject { attribute: &attribute, matcher, is_wide }.read_tests(node)?,
            matcher,
            attribute,
        })
    };
    entries.iter().map(read_clause).collect::<Vec<_>>().into_iter().collect()
}

/// What is being tested.
struct Subject<'a> {
    attribute: &'a Attribute,
    matcher: MatcherId,
    is_wide: bool,
}

// A test's value may be an API key, so no message here repeats it.
impl Subject<'_> {
    fn read_tests(&self, list: &Node) -> Option<Tests> {
        let mut tests = Tests::default();
        list.each(|node| self.read_test(node, &mut tests))?;
        sort::ascending(&mut tests.patterns);
        tests.patterns.dedup();
        Some(tests)
    }

    fn read_test(&self, node: &Node, tests: &mut Tests) -> Option<()> {
        let (kind, value, said) = read_kind(node)?;
        let ignore_case = said.unwrap_or(self.is_wide && *self.attribute == Attribute::Path);
        let pattern = match (kind, self.attribute) {
            ("not", _) if said == Some(true) => {
                node.child("ignoreCase").fault("belongs inside `not`, beside its test")
            }
            ("present", _) | (_, Attribute::Ip) if said == Some(true) => {
                node.child("ignoreCase").fault("has no meaning in this test")
            }
            ("not", _) => {
                let as_written = Self { is_wide: false, ..*self };
                return as_written.read_tests(&value).map(|negated| tests.negated.push(negated));
            }
            ("present", _) => {
                *if value.flag()? { &mut tests.if_present } else { &mut tests.if_absent } = true;
                return Some(());
            }
            ("exact", Attribute::Ip) => value.network().map(Pattern::Network),
            ("exact" | "template", Attribute::Path) => {
                self.read_template(&value, kind, ignore_case)
            }
            ("template", _) => value.fault("is only for `path`"),
            (_, Attribute::Ip) => value.fault("is not for `ip`; give an address or a CIDR"),
            ("regex", Attribute::Host | Attribute::Method) => read_regex(&value, true),
            ("regex", _) if said.is_none() && ignore_case => self.widen_regex(&value, tests),
            ("regex", _) => read_regex(&value, ignore_case),
            _ => self.read_text(&value, kind, ignore_case),
        }?;
        let pattern = node.findings.patterns.borrow_mut().add(self.matcher, pattern);
        tests.patterns.push(pattern);
        if self.is_wide
            && said.is_none()
            && *self.attribute == Attribute::Method
            && takes_get(kind, &value.text()?)
        {
            let head =
                Pattern::Text { place: Place::Whole, text: b"HEAD".into(), ignore_case: false };
            tests.patterns.push(node.findings.patterns.borrow_mut().add(self.matcher, head));
        }
        let has_start =
            matches!(kind, "exact" | "template" | "prefix") && *self.attribute != Attribute::Ip;
        if has_start && said != Some(true) && tests.starts.len() < MAX_STARTS {
            let text = value.text()?;
            let text = text
                .split_once('{')
                .map_or(text.trim_end_matches("/**"), |(start, _)| start)
                .to_owned();
            tests.starts.push(Start {
                pattern,
                is_whole: kind == "exact",
                is_prefix: kind == "prefix" && text == value.text()?,
                text,
            });
        }
        if matches!(kind, "exact" | "template") {
            tests.literals.push(Literal {
                matcher: self.matcher,
                pattern,
                written: value.text()?,
                is_template: kind == "template",
            });
        }
        Some(())
    }

    /// Ignoring case must lose no match, but it narrows a class such as `[^A-Z]`, and can make a regex
    /// too large.
    fn widen_regex(&self, node: &Node, tests: &mut Tests) -> Option<Pattern> {
        let (as_written, text) = (read_regex(node, false)?, node.text()?);
        let Ok(folded) = Regex::new(&text, true) else { return Some(as_written) };
        let has_letters =
            |class: &str| class.chars().take_while(|it| *it != ']').any(char::is_alphabetic);
        if text.split("[^").skip(1).any(has_letters) || text.contains("[:^") {
            tests.patterns.push(node.findings.patterns.borrow_mut().add(self.matcher, as_written));
        }
        Some(Pattern::Regex(folded))
    }

    fn read_text(&self, node: &Node, kind: &str, ignore_case: bool) -> Option<Pattern> {
        let written = node.text()?;
        lint::literal(node, kind, self.attribute, &written);
        let place = match kind {
            "prefix" => Place::Start,
            "suffix" => Place::End,
            "contains" => Place::Anywhere,
            _ => Place::Whole,
        };
        Some(Pattern::Text {
            place,
            text: self.spell(written.as_bytes(), kind, ignore_case),
            ignore_case,
        })
    }

    fn read_template(&self, node: &Node, kind: &str, ignore_case: bool) -> Option<Pattern> {
        let written = node.text()?;
        let start = written.strip_suffix("/**").filter(|_| kind == "template");
        lint::literal(
            node,
            kind,
            self.attribute,
            &start.map_or(written.clone(), |start| format!("{start}/")),
        );
        let read_segment = |segment: &[u8]| {
            match segment {
            _ if kind == "exact" || !segment.iter().any(|byte| b"{}".contains(byte)) => Some(Some(self.spell(segment, kind, ignore_case))),
            [b'{', name @ .., b'}'] if is_variable_name(name) => Some(None),
            _ => node.fault("a variable must be a name and a whole segment, as in /users/{id}; for the rest of a path, end in /**"),
        }
        };
        let segments =
            uri::segments(uri::without_final_slash(start.unwrap_or(&written).as_bytes()));
        Some(Pattern::Template {
            segments: segments.map(read_segment).collect::<Option<_>>()?,
            is_open_ended: start.is_some(),
            ignore_case,
        })
    }

    /// As the attribute's values are spelt when they are matched.
    fn spell(&self, text: &[u8], kind: &str, ignore_case: bool) -> Vec<u8> {
        let text = match self.attribute {
            Attribute::Path => uri::normalise_escapes(text),
            Attribute::Method => text.to_ascii_uppercase(),
            Attribute::Host if matches!(kind, "prefix" | "contains") => text.to_ascii_lowercase(),
            Attribute::Host => uri::normalise_host(text),
            _ => text.to_vec(),
        };
        if ignore_case { fold_case(&text) } else { text }
    }
}

fn takes_get(kind: &str, text: &str) -> bool {
    let mut words = text.split(|it: char| !it.is_ascii_alphabetic());
    matches!(kind, "exact" | "regex") && words.any(|word| word.eq_ignore_ascii_case("GET"))
}

/// A test's kind, its value, and what it says of letter case.
fn read_kind<'a>(node: &Node<'a>) -> Option<(&'static str, Node<'a>, Option<bool>)> {
    if !node.value.is_object() {
        return Some(("exact", node.clone(), None));
    }
    let fields = node.fields(fields::TEST)?;
    let kinds = fields::TEST.iter().map(|field| field.name).filter(|name| *name != "ignoreCase");
    let mut given = kinds.clone().filter_map(|kind| Some((kind, fields.get(kind)?)));
    let (Some((kind, value)), None) = (given.next(), given.next()) else {
        return node
            .fault(format!("needs exactly one of {}", kinds.collect::<Vec<_>>().join(", ")));
    };
    Some((kind, value, fields.optional("ignoreCase", Node::flag)))
}

/// Other routers give a meaning to `{rest=**}`, `{id:[0-9]+}` and `{rest...}`.
fn is_variable_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| !byte.is_ascii_punctuation() || b"_-".contains(byte);
    !name.is_empty() && name.iter().all(is_plain)
}

fn read_regex(node: &Node, ignore_case: bool) -> Option<Pattern> {
    let pattern = node.text()?;
    let count = node.findings.regexes.get() + 1;
    node.findings.regexes.set(count);
    if count > MAX_REGEXES {
        return node.fault(format!("a policy may have at most {MAX_REGEXES} regexes"));
    }
    if pattern.len() > MAX_REGEX_BYTES {
        return node.fault(format!("a regex may be at most {MAX_REGEX_BYTES} bytes long"));
    }
    let regex = Regex::new(&pattern, ignore_case)
        .map_or_else(|error| node.fault(format!("is not a usable regex: {error}")), Some)?;
    if let Some(reason) = regex.costliness() {
        node.warn(format!("can hold up a worker on a long value, because {reason}; use `prefix`, `suffix`, `contains` or `template` if you can"));
    }
    Some(Pattern::Regex(regex))
}
