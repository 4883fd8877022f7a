//! What a call of a language model has used, by its figures or else by its text.

use std::rc::Rc;

use super::providers::{BACKGROUND, COUNTS, FIGURES, Figure, PROVIDERS, STATUSES, UNFINISHED};
use super::{Usage, with_endings};
use crate::decimal;
use crate::json::{Found, Pointer, Pointers};
use crate::policy::{ModelCall, Tokens, tokens_in};

/// No call uses so many.
const MAX_TOKENS: i64 = 1_000_000_000;

/// What a pointer is for.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Figure { provider: usize, figure: Figure },
    Text,
    Sign,
    Count,
    Status,
    Background,
}

thread_local! {
    static TABLE: (Rc<Pointers>, Rc<[Meaning]>) = table();
}

pub(super) struct ModelFigures {
    call: ModelCall,
    meanings: Rc<[Meaning]>,
    /// For each provider. Streams repeat their figures as they grow, so these are the highest.
    figures: [[Option<i64>; FIGURES]; PROVIDERS.len()],
    /// The size of the text since the last figure for the output.
    bytes: usize,
    pieces: i64,
    /// The record that is being read has a figure that covers all the text so far.
    is_accounted_for: bool,
    is_known_api: bool,
    is_count: bool,
    is_unfinished: bool,
    has_bad_figure: bool,
}

fn table() -> (Rc<Pointers>, Rc<[Meaning]>) {
    let mut all = vec![(BACKGROUND.to_owned(), Meaning::Background)];
    all.extend(COUNTS.map(|pattern| (pattern.to_owned(), Meaning::Count)));
    all.extend(STATUSES.map(|pattern| (pattern.to_owned(), Meaning::Status)));
    for (provider, shape) in PROVIDERS.iter().enumerate() {
        all.push((shape.sign.to_owned(), Meaning::Sign));
        all.extend(shape.text.iter().map(|pattern| ((*pattern).to_owned(), Meaning::Text)));
        for (start, &(figure, end)) in
            shape.usage.iter().flat_map(|start| shape.figures.iter().map(move |it| (start, it)))
        {
            all.push(([start, end].concat(), Meaning::Figure { provider, figure }));
        }
    }
    let pointers = all.iter().map(|(pattern, meaning)| Pointer {
        measures: matches!(meaning, Meaning::Text | Meaning::Sign),
        ..Pointer::pattern(pattern)
    });
    (with_endings(pointers), all.iter().map(|(_, meaning)| *meaning).collect())
}

pub(super) fn pointers() -> Rc<Pointers> {
    TABLE.with(|(pointers, _)| Rc::clone(pointers))
}

impl ModelFigures {
    pub fn new(call: &ModelCall) -> Self {
        Self {
            call: *call,
            meanings: TABLE.with(|(_, meanings)| Rc::clone(meanings)),
            figures: Default::default(),
            bytes: 0,
            pieces: 0,
            is_accounted_for: false,
            is_known_api: false,
            is_count: false,
            is_unfinished: false,
            has_bad_figure: false,
        }
    }

    pub fn found(&mut self, pointer: usize, value: Found) {
        match (self.meanings.get(pointer), value) {
            (Some(Meaning::Text), Found::Length(length @ 1..)) => {
                (self.bytes, self.pieces) = (self.bytes.saturating_add(length), self.pieces + 1);
                self.is_known_api = true;
            }
            (Some(Meaning::Sign), _) => self.is_known_api = true,
            (Some(&Meaning::Figure { provider, figure }), _) => self.note(provider, figure, value),
            (Some(Meaning::Count), Found::Number(_)) => self.is_count = true,
            (Some(Meaning::Status), Found::Text(status)) => {
                self.is_unfinished = UNFINISHED.contains(&status)
            }
            (Some(Meaning::Background), Found::Flag(goes_on)) => self.is_unfinished = goes_on,
            _ => {}
        }
    }

    fn note(&mut self, provider: usize, figure: Figure, value: Found) {
        let number = match value {
            Found::Null => return,
            Found::Text(life) if figure == Figure::CacheLife => Some((life == "1h").into()),
            Found::Number(text) => decimal::whole(text).filter(|tokens| *tokens < MAX_TOKENS),
            _ => None,
        };
        self.has_bad_figure |= number.is_none();
        if let Some(known) =
            self.figures.get_mut(provider).and_then(|it| it.get_mut(figure as usize))
        {
            self.is_accounted_for |= figure == Figure::Output && number > (*known).max(Some(0));
            *known = number.max(*known);
        }
    }

    pub fn end_record(&mut self) {
        if std::mem::take(&mut self.is_accounted_for) {
            (self.bytes, self.pieces) = (0, 0);
        }
    }

    pub fn usage(&self, is_whole: bool, is_malformed: bool) -> Usage {
        let given = self.given();
        let mut tokens = given.unwrap_or_default();
        let lacks_input = Tokens { output: 0, ..tokens } == Tokens::default();
        if lacks_input {
            tokens.input = self.call.prompt_tokens;
        }
        // Each piece of a stream is at least a token.
        let unreported =
            if self.is_accounted_for { 0 } else { tokens_in(self.bytes).max(self.pieces) };
        tokens.output += unreported;
        let cost = self.call.price.of(&tokens);
        match given {
            _ if self.has_bad_figure || is_malformed => Usage::AtLeast(cost),
            Some(_) if is_whole && !lacks_input && unreported == 0 => Usage::Final(cost),
            None if self.is_count && is_whole => Usage::Final(0),
            _ if self.is_unfinished => Usage::Queued,
            None if !self.is_known_api => Usage::Unknown,
            _ => Usage::Estimated(cost),
        }
    }

    /// By the provider of which most figures were found. Those that share names agree on what they mean.
    fn given(&self) -> Option<Tokens> {
        let found = |figures: &[Option<i64>; FIGURES]| figures.iter().flatten().count();
        let candidates =
            self.figures.iter().zip(&PROVIDERS).rev().filter(|(figures, _)| found(figures) > 0);
        let (figures, provider) = candidates
            .max_by_key(|(figures @ [input, ..], _)| (input.is_some(), found(figures)))?;
        let [input, more_input, output, more_output, total, cache_read, written, long, _] =
            figures.map(Option::unwrap_or_default);
        let [.., life] = figures;
        let (long, output) = (if *life == Some(0) { 0 } else { long }, output + more_output);
        let written = written.max(long);
        // An API that gives only a total has no output, as with some embeddings.
        let input = if input == 0 { (total - output).max(0) } else { input + more_input };
        Some(Tokens {
            input: (input - if provider.input_has_cache { cache_read + written } else { 0 }).max(0),
            cache_read,
            cache_write: written - long,
            cache_write_1h: long,
            output: output.max(total - input),
        })
    }
}
