//! A push parser that checks JSON's grammar and reports the values at some pointers.
//!
//! General ones buffer each string, and a body can be one string of any length. This one keeps only
//! what it is asked for, so neither its answer nor its memory depends on where chunks are cut.

mod pointers;

pub use pointers::{Pointer, Pointers, Root};

use std::borrow::Cow;
use std::rc::Rc;

use self::pointers::Place;

pub const MAX_DEPTH: usize = 256;
/// Longer keys and numbers are passed over. It allows for a pointer's step written all in escapes.
const MAX_TOKEN_BYTES: usize = 1_024;

#[derive(Clone, Copy)]
pub enum Found<'a> {
    Text(&'a str),
    /// As it was written.
    Number(&'a [u8]),
    Flag(bool),
    Null,
    Container,
    /// Text that was only to be measured, or is too long to keep, in bytes as it was written.
    Length(usize),
}

pub trait Sink {
    fn found(&mut self, pointer: usize, value: Found);

    /// The length of any text that [`Parser::measure_prose`] asks for.
    fn prose(&mut self, _length: usize) {}

    /// An element of a top-level array is over, or a document that is no array.
    fn end_record(&mut self) {}

    fn end_document(&mut self, _was_array: bool) {}
}

pub struct Parser {
    pointers: Rc<Pointers>,
    max_text_bytes: usize,
    /// The keys whose text is no prose, if prose is measured.
    not_prose: Option<&'static [&'static str]>,
    stack: Vec<Container>,
    expecting: Expecting,
    /// Where the value that is being read stands.
    place: Place,
    is_prose: bool,
    token: Token,
}

struct Container {
    place: Place,
    is_prose: bool,
    /// For an array, that of the element being read.
    index: Option<u64>,
}

/// The inside of a string, or a literal.
#[derive(Default)]
struct Token {
    /// What earlier chunks had of it, up to `room` bytes.
    kept: Vec<u8>,
    room: usize,
    length: usize,
    has_escape: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    Document,
    Value,
    ValueOrClose,
    Key,
    KeyOrClose,
    Colon,
    CommaOrClose,
    RestOfKey,
    RestOfText,
    /// The byte after a backslash.
    EscapeInKey,
    EscapeInText,
    /// A number, `true`, `false` or `null`.
    RestOfLiteral,
    Nothing,
}

impl Parser {
    pub fn new(pointers: Rc<Pointers>, max_text_bytes: usize) -> Self {
        Self {
            pointers,
            max_text_bytes,
            not_prose: None,
            stack: Vec::new(),
            expecting: Expecting::Document,
            place: None,
            is_prose: false,
            token: Token::default(),
        }
    }

    /// Has it report the length of all text, wherever that is, except under these keys.
    pub fn measure_prose(&mut self, except: &'static [&'static str]) {
        self.not_prose = Some(except);
    }

    pub fn is_malformed(&self) -> bool {
        self.expecting == Expecting::Nothing
    }

    pub fn is_between_documents(&self) -> bool {
        self.expecting == Expecting::Document
    }

    /// No document may be open here.
    pub fn expect_no_more(&mut self) {
        if !self.is_between_documents() {
            self.fail();
        }
    }

    pub fn fail(&mut self) {
        self.expecting = Expecting::Nothing;
    }

    /// Takes objects and arrays, one after another.
    pub fn feed(&mut self, mut bytes: &[u8], sink: &mut impl Sink) {
        use Expecting::*;
        let mut expecting = self.expecting;
        while let [byte, rest @ ..] = bytes {
            let next;
            (next, bytes) = match (expecting, *byte) {
                (RestOfKey | RestOfText, _) => self.read_string(expecting, bytes, sink),
                (RestOfLiteral, _) => self.read_literal(bytes, sink),
                (Nothing, _) | (EscapeInKey | EscapeInText, ..0x20) => (None, &[][..]),
                (EscapeInKey | EscapeInText, _) => {
                    self.token.add(&[*byte]);
                    (Some(if expecting == EscapeInKey { RestOfKey } else { RestOfText }), rest)
                }
                (Colon, b':') => (Some(Value), rest),
                (Key | KeyOrClose, b'"') => (self.begin_key(), rest),
                (Value | ValueOrClose, b'"') => (self.begin_text(), rest),
                (CommaOrClose, b',') => (self.go_on(), rest),
                (_, b' ' | b'\t' | b'\r' | b'\n') => (Some(expecting), rest),
                (Document, b'{' | b'[') => {
                    let Pointers { in_object, in_array, .. } = *self.pointers;
                    self.place = if *byte == b'{' { in_object } else { in_array };
                    (self.open(*byte), rest)
                }
                (Value | ValueOrClose, b'{' | b'[') => {
                    self.report(sink, Found::Container);
                    (self.open(*byte), rest)
                }
                (CommaOrClose | ValueOrClose, b']') => (self.close(true, sink), rest),
                (CommaOrClose | KeyOrClose, b'}') => (self.close(false, sink), rest),
                (Value | ValueOrClose, _) if is_literal(*byte) => {
                    self.token.begin(MAX_TOKEN_BYTES);
                    (Some(RestOfLiteral), bytes)
                }
                _ => (None, rest),
            };
            expecting = next.unwrap_or(Nothing);
        }
        self.expecting = expecting;
    }

    #[inline]
    fn begin_key(&mut self) -> Option<Expecting> {
        let is_wanted = self.stack.last()?.place.is_some() || self.not_prose.is_some();
        self.token.begin(if is_wanted { MAX_TOKEN_BYTES } else { 0 });
        Some(Expecting::RestOfKey)
    }

    #[inline]
    fn begin_text(&mut self) -> Option<Expecting> {
        let is_wanted = self.pointers.node(self.place).is_some_and(|node| node.keeps_text);
        self.token.begin(if is_wanted { self.max_text_bytes } else { 0 });
        Some(Expecting::RestOfText)
    }

    /// Most of a body is the inside of strings, which needs no grammar.
    #[inline]
    fn read_string<'b>(
        &mut self,
        expecting: Expecting,
        bytes: &'b [u8],
        sink: &mut impl Sink,
    ) -> (Option<Expecting>, &'b [u8]) {
        let (plain, rest) =
            bytes.split_at_checked(plain_text_length(bytes)).unwrap_or((bytes, &[]));
        match (rest, expecting == Expecting::RestOfKey) {
            ([b'"', rest @ ..], true) => (self.end_key(plain), rest),
            ([b'"', rest @ ..], false) => (self.end_text(plain, sink), rest),
            ([b'\\', rest @ ..], is_key) => {
                self.token.add(bytes.get(..=plain.len()).unwrap_or_default());
                self.token.has_escape = true;
                (Some(if is_key { Expecting::EscapeInKey } else { Expecting::EscapeInText }), rest)
            }
            ([], _) => {
                self.token.add(plain);
                (Some(expecting), rest)
            }
            _ => (None, &[]),
        }
    }

    #[inline]
    fn end_key(&mut self, last: &[u8]) -> Option<Expecting> {
        let key = self.token.unescaped(last);
        let (key, container) = (key.as_deref(), self.stack.last()?.place);
        self.place = key.and_then(|key| self.pointers.after_key(container, key));
        if let Some(keys) = self.not_prose {
            self.is_prose = !keys.iter().any(|name| Some(name.as_bytes()) == key);
        }
        Some(Expecting::Colon)
    }

    #[inline]
    fn end_text(&mut self, last: &[u8], sink: &mut impl Sink) -> Option<Expecting> {
        let length = self.token.length + last.len();
        if self.is_prose {
            sink.prose(length);
        }
        match self.pointers.node(self.place) {
            Some(node) if node.keeps_text && length < self.token.room => {
                let text = self.token.unescaped(last)?;
                let text = str::from_utf8(&text).ok()?;
                node.ending.iter().for_each(|pointer| sink.found(*pointer, Found::Text(text)));
            }
            _ => self.report(sink, Found::Length(length)),
        }
        Some(self.end_value(sink))
    }

    fn read_literal<'b>(
        &mut self,
        bytes: &'b [u8],
        sink: &mut impl Sink,
    ) -> (Option<Expecting>, &'b [u8]) {
        let length = bytes.iter().take_while(|byte| is_literal(**byte)).count();
        let (last, rest) = bytes.split_at_checked(length).unwrap_or((bytes, &[]));
        if rest.is_empty() {
            self.token.add(last);
            return (Some(Expecting::RestOfLiteral), rest);
        }
        let value = match self.token.ending_in(last) {
            b"true" => Found::Flag(true),
            b"false" => Found::Flag(false),
            b"null" => Found::Null,
            number if is_number(number) => Found::Number(number),
            _ => return (None, &[]),
        };
        let pointers = self.pointers.node(self.place).into_iter().flat_map(|node| &node.ending);
        pointers.for_each(|pointer| sink.found(*pointer, value));
        (Some(self.end_value(sink)), rest)
    }

    fn open(&mut self, bracket: u8) -> Option<Expecting> {
        if self.stack.len() == MAX_DEPTH {
            return None;
        }
        let Self { place, is_prose, .. } = *self;
        self.stack.push(Container { place, is_prose, index: (bracket == b'[').then_some(0) });
        if bracket == b'{' {
            return Some(Expecting::KeyOrClose);
        }
        self.place = self.pointers.after_index(place, 0);
        Some(Expecting::ValueOrClose)
    }

    #[inline]
    fn go_on(&mut self) -> Option<Expecting> {
        let Container { place, is_prose, index: Some(index) } = self.stack.last_mut()? else {
            return Some(Expecting::Key);
        };
        *index += 1;
        (self.place, self.is_prose) = (self.pointers.after_index(*place, *index), *is_prose);
        Some(Expecting::Value)
    }

    fn close(&mut self, is_array: bool, sink: &mut impl Sink) -> Option<Expecting> {
        self.stack.pop().filter(|container| container.index.is_some() == is_array)?;
        if !self.stack.is_empty() {
            return Some(self.end_value(sink));
        }
        if !is_array {
            sink.end_record();
        }
        sink.end_document(is_array);
        Some(Expecting::Document)
    }

    #[inline]
    fn end_value(&self, sink: &mut impl Sink) -> Expecting {
        if let [Container { index: Some(_), .. }] = self.stack.as_slice() {
            sink.end_record();
        }
        Expecting::CommaOrClose
    }

    #[inline]
    fn report(&self, sink: &mut impl Sink, value: Found) {
        if let Some(node) = self.pointers.node(self.place) {
            node.ending.iter().for_each(|pointer| sink.found(*pointer, value));
        }
    }
}

impl Token {
    #[inline]
    fn begin(&mut self, room: usize) {
        self.kept.clear();
        (self.room, self.length, self.has_escape) = (room, 0, false);
    }

    fn add(&mut self, bytes: &[u8]) {
        self.length = self.length.saturating_add(bytes.len());
        if let room @ 1.. = self.room - self.kept.len() {
            self.kept.extend_from_slice(bytes.get(..room).unwrap_or(bytes));
        }
    }

    /// As much of it as there is room for. One that lies in a single chunk is not copied.
    #[inline]
    fn ending_in<'t>(&'t mut self, last: &'t [u8]) -> &'t [u8] {
        if self.length == 0 {
            return last.get(..self.room).unwrap_or(last);
        }
        self.add(last);
        &self.kept
    }

    /// `None` if there is no room for all of it, or an escape is wrong.
    #[inline]
    fn unescaped<'t>(&'t mut self, last: &'t [u8]) -> Option<Cow<'t, [u8]>> {
        let (has_escape, fits) = (self.has_escape, self.length + last.len() < self.room);
        let text = fits.then(|| self.ending_in(last))?;
        if !has_escape {
            return Some(text.into());
        }
        let quoted = [b"\"", text, b"\""].concat();
        serde_json::from_slice::<String>(&quoted).ok().map(|text| text.into_bytes().into())
    }
}

fn is_number(text: &[u8]) -> bool {
    let is_plain =
        matches!(text, [b'0'] | [b'1'..=b'9', ..]) && text.iter().all(u8::is_ascii_digit);
    is_plain || serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok()
}

fn is_literal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')
}

/// How many bytes come before the next quote, backslash or control character.
#[inline]
fn plain_text_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // The lowest byte that this marks is the first that is below the bound.
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, rest) = bytes.as_chunks::<8>();
    for (place, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let marks = (below(word, 0x20) | equal(word, b'"') | equal(word, b'\\')) & (ONES * 0x80);
        if marks != 0 {
            return 8 * place + marks.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}
