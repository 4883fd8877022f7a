//! Finds usage figures in a JSON body or in server-sent events, as they stream past. None of the
//! body is kept.

mod coding;
mod events;

pub use coding::{Decoder, readable_codings};

use rust_decimal::Decimal;

use self::events::Events;
use crate::decimal;
use crate::json::{Found, Parser, Pointer, Root, Sink};
use crate::limit::MAX_AMOUNT;
use crate::policy::Term;

/// Where an event says that it is the last: Anthropic's and OpenAI's, Ollama's, and Gemini's.
const ENDINGS: [&[&str]; 4] =
    [&["type"], &["done"], &["candidates", "0", "finishReason"], &["error"]];
const LAST_TYPES: [&str; 3] = ["message_stop", "response.completed", "response.incomplete"];
const FAILURE_TYPES: [&str; 2] = ["error", "response.failed"];
const MAX_ENDING_BYTES: usize = 64;

pub struct Scanner {
    /// For each term of the sum, how many of the pointers are its, and its factor.
    terms: Vec<(usize, Decimal)>,
    parser: Parser,
    figures: Figures,
    format: Format,
}

enum Format {
    Unknown,
    /// One document, or several in a row.
    Json,
    Events(Events),
}

struct Figures {
    /// The last that was seen at each of the terms' pointers.
    values: Vec<Option<Decimal>>,
    has_seen_last_event: bool,
    /// The event that is being read will be the last.
    is_in_last_event: bool,
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Final(i64),
    /// The body was cut off or malformed, so the real figure may be higher.
    AtLeast(i64),
    Unknown,
}

impl Scanner {
    pub fn new(terms: &[Term]) -> Self {
        // An element of a top-level array is an event, but a pointer may also name one.
        let wanted = terms.iter().flat_map(|term| &term.first_of);
        let figures = wanted.clone().flat_map(|steps| {
            [Root::Document, Root::Record].map(|root| Pointer { root, steps: steps.clone() })
        });
        let endings = ENDINGS.map(|steps| Pointer {
            root: Root::Record,
            steps: steps.iter().map(ToString::to_string).collect(),
        });
        Self {
            terms: terms.iter().map(|term| (term.first_of.len(), term.times)).collect(),
            parser: Parser::new(
                endings.into_iter().chain(figures).collect(),
                false,
                MAX_ENDING_BYTES,
            ),
            figures: Figures {
                values: vec![None; wanted.count()],
                has_seen_last_event: false,
                is_in_last_event: false,
                has_failed: false,
            },
            format: Format::Unknown,
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8]) {
        while let (Format::Unknown, [byte, rest @ ..]) = (&self.format, chunk) {
            match byte {
                // White space, or a byte-order mark.
                b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf => chunk = rest,
                b'{' | b'[' => self.format = Format::Json,
                _ => self.format = Format::Events(Events::default()),
            }
        }
        match &mut self.format {
            Format::Events(events) => events.feed(chunk, &mut self.parser, &mut self.figures),
            _ => self.parser.feed(chunk, &mut self.figures),
        }
    }

    /// `reached_end` is false if the body stopped early, which is no matter after its last event.
    pub fn finish(self, reached_end: bool) -> Usage {
        let mut values = self.figures.values.into_iter();
        let products = self.terms.iter().filter_map(|&(size, times)| {
            Some((values.by_ref().take(size).fold(None, Option::or)?, times))
        });
        let is_whole = self.parser.is_between_documents()
            && !self.figures.has_failed
            && (reached_end || self.figures.has_seen_last_event);
        match decimal::total(products).map(|total| total.min(MAX_AMOUNT)) {
            Some(total) if is_whole => Usage::Final(total),
            Some(total) => Usage::AtLeast(total),
            None => Usage::Unknown,
        }
    }
}

impl Sink for Figures {
    /// Anything but a number that is not negative leaves a figure as it was.
    fn found(&mut self, pointer: usize, value: Found) {
        match (pointer, value) {
            (0, Found::Text(kind)) if FAILURE_TYPES.contains(&kind) => self.has_failed = true,
            (3, Found::Container | Found::Text(_) | Found::TooLong) => self.has_failed = true,
            (0, Found::Text(kind)) => self.is_in_last_event |= LAST_TYPES.contains(&kind),
            (1, Found::Flag(true)) | (2, Found::Text(_)) => self.is_in_last_event = true,
            (4.., Found::Number(text))
                if let Some(value) = self.values.get_mut((pointer - ENDINGS.len()) / 2) =>
            {
                *value = decimal::parse(text).or(*value);
            }
            _ => {}
        }
    }

    fn end_record(&mut self) {
        self.has_seen_last_event = std::mem::take(&mut self.is_in_last_event);
    }
}
