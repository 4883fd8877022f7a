//! A push parser that checks JSON's grammar and reports the values at some pointers.
//!
//! General ones buffer each string, and a body can be one string of any length. This one keeps only
//! what it is asked for, so neither its answer nor its memory depends on where chunks are cut.

pub const MAX_DEPTH: usize = 256;
/// Longer keys and numbers are passed over. It allows for a pointer's step written all in escapes.
const MAX_TOKEN_BYTES: usize = 1_024;

/// A set of pointers, one bit for each.
type Pointers = u128;

/// Where a pointer starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    Document,
    /// At each element if the document is an array, and otherwise at the document.
    Record,
}

pub struct Pointer {
    pub root: Root,
    pub steps: Vec<String>,
}

pub enum Found<'a> {
    Text(&'a str),
    /// As it was written.
    Number(&'a [u8]),
    Flag(bool),
    Null,
    Container,
    /// Text of more bytes than may be kept.
    TooLong,
}

pub trait Sink {
    fn found(&mut self, pointer: usize, value: Found);

    /// An element of a top-level array is over, or a document that is no array.
    fn end_record(&mut self) {}

    fn end_document(&mut self, _was_array: bool) {}
}

pub struct Parser {
    pointers: Vec<Pointer>,
    /// Many decoders, Go's among them, take a key in any letter case.
    ignores_case: bool,
    max_text_bytes: usize,
    stack: Vec<Container>,
    expecting: Expecting,
    /// The pointers that lead to the value being read, or through it.
    leading: Pointers,
    token: Vec<u8>,
    /// How much of the current token to keep.
    room: usize,
}

struct Container {
    leading: Pointers,
    /// For an array, the place of the element being read.
    place: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    Document,
    Value {
        or_close: bool,
    },
    Key {
        or_close: bool,
    },
    Colon,
    CommaOrClose,
    RestOfString {
        is_key: bool,
        is_escaped: bool,
    },
    /// A number, `true`, `false` or `null`.
    RestOfLiteral,
    Nothing,
}

impl Parser {
    /// There may be at most 128 pointers.
    pub fn new(pointers: Vec<Pointer>, ignores_case: bool, max_text_bytes: usize) -> Self {
        let (stack, token) = (Vec::new(), Vec::new());
        Self {
            pointers,
            ignores_case,
            max_text_bytes,
            stack,
            expecting: Expecting::Document,
            leading: 0,
            token,
            room: 0,
        }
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
            self.expecting = Expecting::Nothing;
        }
    }

    /// Takes objects and arrays, one after another.
    pub fn feed(&mut self, mut bytes: &[u8], sink: &mut impl Sink) {
        while !self.is_malformed() {
            // Most of a body is the inside of strings and numbers, which needs no grammar.
            let run = match self.expecting {
                Expecting::RestOfString { is_escaped: false, .. } => plain_text_length(bytes),
                Expecting::RestOfLiteral => {
                    bytes.iter().take_while(|byte| is_literal(**byte)).count()
                }
                _ => 0,
            };
            let (plain, rest) = bytes.split_at_checked(run).unwrap_or((bytes, &[]));
            self.keep(plain);
            let [byte, rest @ ..] = rest else { return };
            self.expecting = self.step(*byte, sink).unwrap_or(Expecting::Nothing);
            bytes = rest;
        }
    }

    #[inline]
    fn step(&mut self, byte: u8, sink: &mut impl Sink) -> Option<Expecting> {
        use Expecting::*;
        if self.expecting == RestOfLiteral {
            self.end_literal(sink)?;
            self.expecting = self.end_value(sink);
        }
        Some(match (self.expecting, byte) {
            (RestOfString { .. }, ..0x20) => return None,
            (RestOfString { is_key, is_escaped }, _) => {
                self.keep(&[byte]);
                match (is_escaped, byte) {
                    (false, b'"') if is_key => Colon,
                    (false, b'"') => {
                        self.end_text(sink)?;
                        self.end_value(sink)
                    }
                    _ => RestOfString { is_key, is_escaped: !is_escaped && byte == b'\\' },
                }
            }
            (expecting, b' ' | b'\t' | b'\r' | b'\n') => expecting,
            (Document, b'{' | b'[') => {
                self.leading = Pointers::MAX;
                self.open(byte)?
            }
            (Value { .. }, b'{' | b'[') => {
                self.report(sink, || Found::Container);
                self.open(byte)?
            }
            (Value { .. }, b'"') => {
                self.begin_token(byte, if self.leading == 0 { 0 } else { self.max_text_bytes });
                RestOfString { is_key: false, is_escaped: false }
            }
            (Value { .. }, _) if is_literal(byte) => {
                self.begin_token(byte, MAX_TOKEN_BYTES);
                RestOfLiteral
            }
            (Key { .. }, b'"') => {
                self.begin_token(
                    byte,
                    if self.stack.last()?.leading == 0 { 0 } else { MAX_TOKEN_BYTES },
                );
                RestOfString { is_key: true, is_escaped: false }
            }
            (Colon, b':') => {
                self.leading = if self.room == 0 {
                    0
                } else {
                    unquote(&self.token).map_or(0, |key| self.following(&key))
                };
                Value { or_close: false }
            }
            (CommaOrClose, b',') => match &mut self.stack.last_mut()?.place {
                Some(place) => {
                    *place += 1;
                    self.descend_to_element();
                    Value { or_close: false }
                }
                None => Key { or_close: false },
            },
            (CommaOrClose | Value { or_close: true }, b']') => self.close(true, sink)?,
            (CommaOrClose | Key { or_close: true }, b'}') => self.close(false, sink)?,
            _ => return None,
        })
    }

    fn open(&mut self, bracket: u8) -> Option<Expecting> {
        if self.stack.len() == MAX_DEPTH {
            return None;
        }
        self.stack.push(Container { leading: self.leading, place: (bracket == b'[').then_some(0) });
        if bracket == b'{' {
            return Some(Expecting::Key { or_close: true });
        }
        self.descend_to_element();
        Some(Expecting::Value { or_close: true })
    }

    fn close(&mut self, is_array: bool, sink: &mut impl Sink) -> Option<Expecting> {
        self.stack.pop().filter(|container| container.place.is_some() == is_array)?;
        if !self.stack.is_empty() {
            return Some(self.end_value(sink));
        }
        if !is_array {
            sink.end_record();
        }
        sink.end_document(is_array);
        Some(Expecting::Document)
    }

    fn end_value(&mut self, sink: &mut impl Sink) -> Expecting {
        if let [Container { place: Some(_), .. }] = self.stack.as_slice() {
            sink.end_record();
        }
        Expecting::CommaOrClose
    }

    fn descend_to_element(&mut self) {
        let place =
            self.stack.last().filter(|array| array.leading != 0).and_then(|array| array.place);
        self.leading = place.map_or(0, |place| self.following(itoa::Buffer::new().format(place)));
    }

    /// Each of a set's pointers, with how many of its steps the open containers stand for.
    fn members(&self, mut set: Pointers) -> impl Iterator<Item = (usize, &Pointer, usize)> {
        let is_array = self.stack.first().is_some_and(|document| document.place.is_some());
        std::iter::from_fn(move || {
            let bit = set.trailing_zeros() as usize;
            let pointer = self.pointers.get(bit).filter(|_| set != 0)?;
            set &= set - 1;
            Some((
                bit,
                pointer,
                self.stack.len() - usize::from(is_array && pointer.root == Root::Record),
            ))
        })
    }

    /// Those of the innermost container's pointers that go on with `step`.
    fn following(&self, step: &str) -> Pointers {
        let is_step = |wanted: &String| {
            wanted == step || (self.ignores_case && is_same_in_any_case(wanted, step))
        };
        let members = self.members(self.stack.last().map_or(0, |container| container.leading));
        let following = members.filter(|(_, pointer, depth)| {
            depth.checked_sub(1).is_none_or(|place| pointer.steps.get(place).is_some_and(is_step))
        });
        following.fold(0, |set, (bit, ..)| set | 1 << bit)
    }

    fn report<'v>(&self, sink: &mut impl Sink, value: impl Fn() -> Found<'v>) {
        let ending =
            self.members(self.leading).filter(|(_, pointer, depth)| pointer.steps.len() == *depth);
        ending.for_each(|(bit, ..)| sink.found(bit, value()));
    }

    fn begin_token(&mut self, byte: u8, room: usize) {
        self.token.clear();
        self.room = room;
        self.keep(&[byte]);
    }

    #[inline]
    fn keep(&mut self, bytes: &[u8]) {
        if let room @ 1.. = self.room - self.token.len() {
            self.token.extend_from_slice(bytes.get(..room).unwrap_or(bytes));
        }
    }

    fn end_text(&mut self, sink: &mut impl Sink) -> Option<()> {
        if self.members(self.leading).any(|(_, pointer, depth)| pointer.steps.len() == depth) {
            let text =
                if self.token.len() < self.room { Some(unquote(&self.token)?) } else { None };
            self.report(sink, || text.as_deref().map_or(Found::TooLong, Found::Text));
        }
        Some(())
    }

    fn end_literal(&mut self, sink: &mut impl Sink) -> Option<()> {
        match self.token.as_slice() {
            b"true" => self.report(sink, || Found::Flag(true)),
            b"false" => self.report(sink, || Found::Flag(false)),
            b"null" => self.report(sink, || Found::Null),
            number => {
                let is_plain = matches!(number, [b'0'] | [b'1'..=b'9', ..])
                    && number.iter().all(u8::is_ascii_digit);
                (is_plain || serde_json::from_slice::<serde::de::IgnoredAny>(number).is_ok())
                    .then_some(())?;
                self.report(sink, || Found::Number(number));
            }
        }
        Some(())
    }
}

fn is_literal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')
}

/// How many bytes come before the next quote, backslash or control character.
fn plain_text_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let has_below = |word: u64, bound: u8| {
        word.wrapping_sub(ONES * u64::from(bound)) & !word & (ONES * 0x80) != 0
    };
    let is_plain = |word: &&[u8; 8]| {
        let word = u64::from_le_bytes(**word);
        !has_below(word, 0x20)
            && b"\"\\".iter().all(|byte| !has_below(word ^ (ONES * u64::from(*byte)), 1))
    };
    let start = 8 * bytes.as_chunks().0.iter().take_while(is_plain).count();
    start
        + bytes.iter().skip(start).take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

fn unquote(token: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    match token {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => {
            str::from_utf8(text).ok().map(Into::into)
        }
        _ => serde_json::from_slice::<String>(token).ok().map(Into::into),
    }
}

fn is_same_in_any_case(first: &str, second: &str) -> bool {
    match first.is_ascii() && second.is_ascii() {
        true => first.eq_ignore_ascii_case(second),
        false => crate::text::fold_fully(first) == crate::text::fold_fully(second),
    }
}
