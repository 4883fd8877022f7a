//! Finds usage figures in a JSON body, in server-sent events or in AWS's event stream, as they stream
//! past. None of the body is kept.

mod coding;
mod events;
mod frames;
mod model;
mod providers;
mod terms;
mod unasked;

pub use coding::{Decoder, readable_codings};
pub use unasked::UsageEventFilter;

use std::rc::Rc;

use self::events::Events;
use self::frames::Frames;
use self::model::ModelFigures;
use self::terms::TermFigures;
use crate::json::{Found, Parser, Pointer, Pointers, Sink};
use crate::policy::{ModelCall, Term};
use crate::time::Span;

/// Where an event says that it is the last, or that the stream has failed. They are every scanner's first
/// pointers.
const ENDINGS: [&str; 6] =
    ["type", "done", "candidates/0/finishReason", "metrics", "error", "event_type"];
const LAST_TYPES: [&str; 4] =
    ["message_stop", "response.completed", "response.incomplete", "interaction.completed"];
const FAILURE_TYPES: [&str; 2] = ["error", "response.failed"];
const MAX_TEXT_BYTES: usize = 64;

pub struct Scanner {
    parser: Parser,
    findings: Findings,
    format: Format,
}

enum Format {
    Unknown,
    /// One document, or several in a row.
    Json,
    Events(Events),
    Frames(Frames),
}

struct Findings {
    figures: Figures,
    has_seen_last_event: bool,
    /// The event that is being read will be the last.
    is_in_last_event: bool,
    has_failed: bool,
}

enum Figures {
    Terms(TermFigures),
    Model(Box<ModelFigures>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Final(i64),
    /// Some of it is reckoned from the length of the text.
    Estimated(i64),
    /// The job goes on, and its response will come to no request that is charged.
    Queued,
    /// The body was cut off or malformed, so the real figure may be higher.
    AtLeast(i64),
    Unknown,
}

fn with_endings<'a>(others: impl Iterator<Item = Pointer<'a>>) -> Rc<Pointers> {
    Pointers::new(ENDINGS.map(Pointer::pattern).into_iter().chain(others).collect(), false).into()
}

impl Scanner {
    pub fn new(terms: &[Term]) -> Self {
        Self::of(with_endings(terms::pointers(terms)), Figures::Terms(TermFigures::new(terms)))
    }

    pub fn for_model(call: &Rc<ModelCall>) -> Self {
        Self::of(model::pointers(), Figures::Model(Box::new(ModelFigures::new(call))))
    }

    fn of(pointers: Rc<Pointers>, figures: Figures) -> Self {
        let (has_seen_last_event, is_in_last_event, has_failed) = Default::default();
        Self {
            parser: Parser::new(pointers, MAX_TEXT_BYTES),
            findings: Findings { figures, has_seen_last_event, is_in_last_event, has_failed },
            format: Format::Unknown,
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8]) {
        while let (Format::Unknown, [byte, rest @ ..]) = (&self.format, chunk) {
            match byte {
                // White space, or a byte-order mark.
                b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf => chunk = rest,
                b'{' | b'[' => self.format = Format::Json,
                // The start of a frame's length.
                0 | 1 => self.format = Format::Frames(Frames::default()),
                _ => self.format = Format::Events(Events::default()),
            }
        }
        match &mut self.format {
            Format::Events(events) => events.feed(chunk, &mut self.parser, &mut self.findings),
            Format::Frames(frames) => frames.feed(chunk, &mut self.parser, &mut self.findings),
            Format::Json | Format::Unknown => self.parser.feed(chunk, &mut self.findings),
        }
    }

    /// If the body were to stop here. `reached_end` is false if that is early, which is no matter after
    /// its last event.
    pub fn usage(&self, reached_end: bool) -> Usage {
        self.priced_usage(reached_end).0
    }

    /// Also says whether a model's call pays the highest prices, because none matched.
    pub fn priced_usage(&self, reached_end: bool) -> (Usage, bool) {
        let Findings { figures, has_seen_last_event, has_failed, .. } = &self.findings;
        let is_whole = self.parser.is_between_documents()
            && !has_failed
            && (reached_end || *has_seen_last_event);
        match figures {
            Figures::Terms(figures) => (figures.usage(is_whole), false),
            Figures::Model(figures) => figures.usage(is_whole, self.parser.is_malformed()),
        }
    }

    /// `age` gives how long ago the call began.
    pub fn note_silence(&mut self, age: impl FnOnce() -> Span) {
        if let Figures::Model(figures) = &mut self.findings.figures {
            figures.note_silence(age);
        }
    }
}

impl Sink for Findings {
    fn found(&mut self, pointer: usize, value: Found) {
        match (pointer, value, &mut self.figures) {
            (0 | 5, Found::Text(kind), _) if FAILURE_TYPES.contains(&kind) => {
                self.has_failed = true
            }
            (0 | 5, Found::Text(kind), _) => self.is_in_last_event |= LAST_TYPES.contains(&kind),
            (1, Found::Flag(true), _) | (2, Found::Text(_), _) | (3, Found::Container, _) => {
                self.is_in_last_event = true
            }
            (4, Found::Container | Found::Text(_) | Found::Length(_), _) => self.has_failed = true,
            (..6, ..) => {}
            (_, _, Figures::Terms(figures)) => figures.found(pointer - ENDINGS.len(), value),
            (_, _, Figures::Model(figures)) => figures.found(pointer - ENDINGS.len(), value),
        }
    }

    fn end_record(&mut self) {
        self.has_seen_last_event = std::mem::take(&mut self.is_in_last_event);
        if let Figures::Model(figures) = &mut self.figures {
            figures.end_record();
        }
    }
}
