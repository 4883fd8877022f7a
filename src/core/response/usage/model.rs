//! What a call of a language model has used, by its figures or else by its text.

use std::rc::Rc;

use super::providers::{self, FIGURES, Figure, Meaning, UNFINISHED};
use super::{Usage, with_endings};
use crate::decimal;
use crate::json::{Found, Pointer, Pointers};
use crate::policy::{Kind, ModelCall, Quantities, tokens_in};
use crate::time::{SECOND, Span};

/// No call uses so many.
const MAX_TOKENS: i64 = 1_000_000_000;
/// A model that has written nothing for longer than this is taken to be reasoning, at so many tokens a second.
const USUAL_SILENCE: Span = Span::seconds(2);
const REASONING_RATE: i64 = 100;

thread_local! {
    static TABLE: (Rc<Pointers>, Rc<[Meaning]>) = table();
}

pub(super) struct ModelFigures {
    call: Rc<ModelCall>,
    meanings: Rc<[Meaning]>,
    /// Streams repeat their figures as they grow, so these are the highest.
    figures: [i64; FIGURES],
    /// What the record that is being read has added up.
    sums: [i64; FIGURES],
    /// What the label of a list's entry has meant, and its count.
    entry: (Option<Figure>, i64),
    tier: Option<Vec<u8>>,
    is_fast: bool,
    /// The size of the text since the last figure for the output.
    bytes: usize,
    pieces: i64,
    /// How long the first text took to come, or has taken so far, unless a figure since has covered that.
    silence: Span,
    has_text: bool,
    /// The record that is being read has a figure that covers all the text so far.
    is_accounted_for: bool,
    has_figure: bool,
    has_sums: bool,
    has_bad_figure: bool,
    has_picture: bool,
    is_known_shape: bool,
    is_unfinished: bool,
}

fn table() -> (Rc<Pointers>, Rc<[Meaning]>) {
    let all = providers::all();
    let pointers = all.iter().map(|(pattern, meaning)| Pointer {
        measures: matches!(
            meaning,
            Meaning::Text | Meaning::Sign | Meaning::Picture | Meaning::Each(_, None)
        ),
        ..Pointer::pattern(pattern)
    });
    (with_endings(pointers), all.iter().map(|(_, meaning)| *meaning).collect())
}

pub(super) fn pointers() -> Rc<Pointers> {
    TABLE.with(|(pointers, _)| Rc::clone(pointers))
}

impl ModelFigures {
    pub fn new(call: &Rc<ModelCall>) -> Self {
        Self {
            call: Rc::clone(call),
            meanings: TABLE.with(|(_, meanings)| Rc::clone(meanings)),
            figures: [0; _],
            sums: [0; _],
            entry: (None, 0),
            tier: None,
            is_fast: false,
            bytes: 0,
            pieces: 0,
            silence: Span::ZERO,
            has_text: false,
            is_accounted_for: false,
            has_figure: false,
            has_sums: false,
            has_bad_figure: false,
            has_picture: false,
            is_known_shape: false,
            is_unfinished: false,
        }
    }

    /// `age` gives how long ago the call began. It is asked only until there is text.
    pub fn note_silence(&mut self, age: impl FnOnce() -> Span) {
        if !self.has_text {
            self.silence = age();
        }
    }

    pub fn found(&mut self, pointer: usize, value: Found) {
        let Some(&meaning) = self.meanings.get(pointer) else { return };
        match (meaning, value) {
            (_, Found::Null) => {}
            (Meaning::Text, Found::Length(length @ 1..)) => {
                (self.bytes, self.pieces) = (self.bytes.saturating_add(length), self.pieces + 1);
                (self.is_known_shape, self.has_text) = (true, true);
            }
            (Meaning::Sign, _) => self.is_known_shape = true,
            (Meaning::Picture, _) => self.has_picture = true,
            (Meaning::Number(figure), _) => {
                let number = self.number(value);
                self.raise(figure, number);
            }
            (Meaning::Part(figure), _) => {
                let number = self.number(value);
                self.add(figure, number);
            }
            (Meaning::Each(figure, None), Found::Length(1..)) => self.add(figure, 1),
            (Meaning::Each(figure, Some(wanted)), Found::Text(text)) if text == wanted => {
                self.add(figure, 1)
            }
            (Meaning::Entry, _) => self.entry = (None, 0),
            (Meaning::Label(labels), Found::Text(text)) => {
                let meant = labels.iter().find(|(label, _)| text.eq_ignore_ascii_case(label));
                self.entry.0 = meant.map(|(_, figure)| *figure);
            }
            (Meaning::Count, _) => self.entry.1 = self.number(value),
            // Vertex AI writes ON_DEMAND_PRIORITY. At its start, a stream may only repeat that it was asked for `auto`.
            (Meaning::Tier, Found::Text(tier)) if tier != "auto" => {
                self.tier = Some(tier.trim_start_matches("ON_DEMAND_").to_ascii_lowercase().into())
            }
            (Meaning::Speed, Found::Text(speed)) => self.is_fast = speed == "fast",
            (Meaning::Status, Found::Text(status)) => {
                self.is_unfinished = UNFINISHED.contains(&status)
            }
            (Meaning::Background, Found::Flag(goes_on)) => self.is_unfinished = goes_on,
            _ => {}
        }
        if let (Meaning::Label(_) | Meaning::Count, (Some(figure), count)) = (meaning, self.entry) {
            self.raise(figure, count);
        }
    }

    fn number(&mut self, value: Found) -> i64 {
        let number = match value {
            Found::Number(text) => decimal::whole(text).filter(|tokens| *tokens < MAX_TOKENS),
            _ => None,
        };
        self.has_bad_figure |= number.is_none();
        self.has_figure |= number.is_some();
        number.unwrap_or(0)
    }

    fn raise(&mut self, figure: Figure, number: i64) {
        if let Some(known) = self.figures.get_mut(figure as usize).filter(|known| **known < number)
        {
            *known = number;
            self.is_accounted_for |= figure == Figure::Output;
        }
    }

    fn add(&mut self, figure: Figure, number: i64) {
        if let Some(sum) = self.sums.get_mut(figure as usize) {
            (*sum, self.has_sums) = ((*sum + number).min(MAX_TOKENS), true);
            let sum = *sum;
            self.raise(figure, sum);
        }
    }

    pub fn end_record(&mut self) {
        if std::mem::take(&mut self.has_sums) {
            self.sums = [0; _];
        }
        if std::mem::take(&mut self.is_accounted_for) {
            (self.bytes, self.pieces) = (0, 0);
            self.silence = if self.has_text { Span::ZERO } else { self.silence };
        }
    }

    /// Also says whether that is at the highest prices, because none matched.
    pub fn usage(&self, is_whole: bool, is_malformed: bool) -> (Usage, bool) {
        let (call, mut used) = (&self.call, self.given());
        if call.is_free && !self.has_figure {
            return (Usage::Final(0), false);
        }
        used[Kind::Call] = (!call.is_free).into();
        let lacks_input = used.prompt() == 0;
        if lacks_input && !call.is_free {
            used[Kind::Input] = call.prompt_tokens;
        }
        // Each piece of a stream is at least a token.
        let unreported =
            if self.is_accounted_for { 0 } else { tokens_in(self.bytes).max(self.pieces) };
        used[Kind::Output] += unreported;
        if !is_whole && self.silence > USUAL_SILENCE {
            let reasoned = self.silence.0 / SECOND * REASONING_RATE;
            used[Kind::Output] += reasoned.min(call.max_output - used[Kind::Output]).max(0);
        }
        let tier = if self.is_fast { Some(&b"fast"[..]) } else { self.tier.as_deref() };
        let (cost, is_unpriced) = call.cost(&used, tier);
        let usage = match self.has_figure {
            false if self.is_unfinished && !is_malformed => Usage::Queued,
            false if !self.is_known_shape && !self.has_bad_figure => {
                match call.cost(&Quantities::of_call(0, 0), tier).0 {
                    price @ 1.. => Usage::Final(price),
                    _ if is_malformed => Usage::AtLeast(cost),
                    _ => Usage::Unknown,
                }
            }
            _ if self.has_bad_figure || is_malformed => Usage::AtLeast(cost),
            true if is_whole && !lacks_input && unreported == 0 => Usage::Final(cost),
            _ if self.is_unfinished => Usage::Queued,
            false if call.hides_usage => Usage::AtLeast(cost),
            _ => Usage::Estimated(cost),
        };
        (usage, is_unpriced)
    }

    fn given(&self) -> Quantities {
        use Figure::*;
        let figure = |figure: Figure| self.figures.get(figure as usize).copied().unwrap_or(0);
        let (total, output) = (figure(Total), figure(Output) + figure(MoreOutput));
        let (read, long) = (figure(CacheRead).max(figure(CacheReadBeside)), figure(LongCacheWrite));
        let written = figure(CacheWrite).max(figure(CacheWriteBeside)).max(long);

        let (named, beside) =
            (figure(Prompt).max(figure(Input)), figure(CacheReadBeside) + figure(CacheWriteBeside));
        let lacks_cache = named < beside
            || if total > 0 {
                named + beside + output <= total
            } else {
                figure(Prompt) + figure(CacheRead) == 0
            };
        let prompt = match named + if lacks_cache { beside } else { 0 } {
            // An API that gives only a total has no output, as with some embeddings.
            0 => (total - output).max(0),
            prompt => prompt + figure(MoreInput),
        };
        let (uncached, output) = ((prompt - read - written).max(0), output.max(total - prompt));
        let audio_input = (figure(AudioInput) - figure(CachedAudio)).clamp(0, uncached);
        let audio_output = figure(AudioOutput).min(output);
        let image_output = match figure(ImageOutput) {
            0 if self.has_picture => output - audio_output,
            tokens => tokens.min(output - audio_output),
        };
        let mut used =
            Quantities::of_call(uncached - audio_input, output - audio_output - image_output);
        (used[Kind::CacheRead], used[Kind::CacheWrite], used[Kind::CacheWrite1h]) =
            (read, written - long, long);
        (used[Kind::AudioInput], used[Kind::AudioOutput]) = (audio_input, audio_output);
        (used[Kind::ImageOutput], used[Kind::WebSearch]) = (image_output, figure(WebSearches));
        used
    }
}
