//! Finds usage figures in a JSON body or in server-sent events, as they stream past.
//!
//! It looks at one byte at a time and keeps none of the body, so neither its answer nor its memory
//! depends on where chunks are cut or how long the body is.

mod events;
mod json;

use self::events::Events;
use self::json::Json;
use crate::limit::MAX_AMOUNT;

pub struct Scanner {
    /// How many of the pointers belong to each term of the sum.
    term_sizes: Vec<usize>,
    json: Json,
    format: Format,
}

enum Format {
    Unknown,
    /// One document, or several in a row.
    Json,
    Events(Events),
}

impl Scanner {
    /// Each term is a list of pointers, of which the first that is found counts.
    pub fn new(terms: &[Vec<Vec<String>>]) -> Self {
        let json = Json::new(terms.iter().flatten().cloned().collect());
        Self { term_sizes: terms.iter().map(Vec::len).collect(), json, format: Format::Unknown }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        for &byte in chunk {
            if self.json.is_malformed() {
                return;
            }
            if let Format::Unknown = self.format {
                self.format = match byte {
                    // White space, or a byte-order mark.
                    b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf => continue,
                    b'{' | b'[' => Format::Json,
                    _ => Format::Events(Events::default()),
                };
            }
            match &mut self.format {
                Format::Events(events) => events.push(byte, &mut self.json),
                _ => self.json.push(byte),
            }
        }
    }

    /// `None` if the body was malformed, stopped inside a document, or had none of the figures.
    pub fn finish(self) -> Option<i64> {
        let mut figures = self.json.finish()?.into_iter();
        let terms = self
            .term_sizes
            .iter()
            .filter_map(|&size| figures.by_ref().take(size).fold(None, Option::or));
        terms.reduce(|sum, term| (sum + term).min(MAX_AMOUNT))
    }
}
