//! A push parser that checks JSON's grammar and notes the numbers at some pointers.
//!
//! General ones buffer each string, and a model's answer can be one string of any length.

use crate::limit::MAX_AMOUNT;

const MAX_DEPTH: usize = 256;
/// Longer keys and numbers are passed over. It allows for a pointer's step written all in escapes.
const MAX_TOKEN_BYTES: usize = 1_024;

/// A set of pointers, one bit for each.
type Pointers = u32;

pub(super) struct Json {
    pointers: Vec<Vec<String>>,
    /// The last figure seen at each pointer.
    figures: Vec<Option<i64>>,
    stack: Vec<Container>,
    expecting: Expecting,
    /// The pointers that lead to the value being read, or through it.
    leading: Pointers,
    token: Vec<u8>,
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

impl Json {
    /// There may be at most 32 pointers.
    pub fn new(pointers: Vec<Vec<String>>) -> Self {
        let figures = vec![None; pointers.len()];
        Self {
            pointers,
            figures,
            stack: Vec::new(),
            expecting: Expecting::Document,
            leading: 0,
            token: Vec::new(),
        }
    }

    pub fn is_malformed(&self) -> bool {
        self.expecting == Expecting::Nothing
    }

    /// No document may be open here.
    pub fn end_document(&mut self) {
        if self.expecting != Expecting::Document {
            self.expecting = Expecting::Nothing;
        }
    }

    pub fn finish(self) -> Option<Vec<Option<i64>>> {
        (self.expecting == Expecting::Document).then_some(self.figures)
    }

    pub fn push(&mut self, byte: u8) {
        self.expecting = self.step(byte).unwrap_or(Expecting::Nothing);
    }

    fn step(&mut self, byte: u8) -> Option<Expecting> {
        use Expecting::*;
        let is_literal = byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        Some(match (self.expecting, byte) {
            (RestOfString { .. }, ..0x20) | (Nothing, _) => return None,
            (RestOfString { is_key, is_escaped }, _) => {
                if is_key {
                    self.keep(byte);
                }
                match (is_escaped, byte) {
                    (false, b'"') if is_key => Colon,
                    (false, b'"') => CommaOrClose,
                    _ => RestOfString { is_key, is_escaped: !is_escaped && byte == b'\\' },
                }
            }
            (RestOfLiteral, _) if is_literal => {
                self.keep(byte);
                RestOfLiteral
            }
            (RestOfLiteral, _) => {
                self.end_literal()?;
                self.expecting = CommaOrClose;
                self.step(byte)?
            }
            (expecting, b' ' | b'\t' | b'\r' | b'\n') => expecting,
            (Document, b'{' | b'[') => {
                self.leading = Pointers::MAX;
                self.open(byte)?
            }
            (Value { .. }, b'{' | b'[') => self.open(byte)?,
            (Value { .. }, b'"') => RestOfString { is_key: false, is_escaped: false },
            (Value { .. }, _) if is_literal => self.begin_token(byte, RestOfLiteral),
            (Key { .. }, b'"') => {
                self.begin_token(byte, RestOfString { is_key: true, is_escaped: false })
            }
            (Colon, b':') => {
                let is_wanted = self.stack.last()?.leading != 0;
                let key =
                    is_wanted.then(|| serde_json::from_slice::<String>(&self.token).ok()).flatten();
                self.descend(key.as_deref());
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
            (CommaOrClose | Value { or_close: true }, b']') => self.close(true)?,
            (CommaOrClose | Key { or_close: true }, b'}') => self.close(false)?,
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

    fn close(&mut self, is_array: bool) -> Option<Expecting> {
        self.stack.pop().filter(|container| container.place.is_some() == is_array)?;
        Some(if self.stack.is_empty() { Expecting::Document } else { Expecting::CommaOrClose })
    }

    fn descend_to_element(&mut self) {
        let wanted = self.stack.last().filter(|array| array.leading != 0);
        self.descend(
            wanted.and_then(|array| array.place).map(|place| place.to_string()).as_deref(),
        );
    }

    /// Narrows the innermost container's pointers to those whose next step is `step`.
    fn descend(&mut self, step: Option<&str>) {
        let (depth, leading) = (self.stack.len() - 1, self.stack.last().map_or(0, |it| it.leading));
        let follows =
            |pointer: &[String]| step.is_some() && pointer.get(depth).map(String::as_str) == step;
        let following =
            self.pointers.iter().zip(0..Pointers::BITS).filter(|(pointer, _)| follows(pointer));
        self.leading = leading & following.fold(0, |set, (_, bit)| set | 1 << bit);
    }

    fn begin_token(&mut self, byte: u8, expecting: Expecting) -> Expecting {
        self.token.clear();
        self.token.push(byte);
        expecting
    }

    fn keep(&mut self, byte: u8) {
        if self.token.len() < MAX_TOKEN_BYTES {
            self.token.push(byte);
        }
    }

    /// Anything but a whole number that is not negative leaves the figure as it was.
    fn end_literal(&mut self) -> Option<()> {
        if matches!(self.token.as_slice(), b"true" | b"false" | b"null") {
            return Some(());
        }
        let number: f64 = serde_json::from_slice(&self.token).ok()?;
        let wanted = self.pointers.iter().zip(&mut self.figures).zip(0..Pointers::BITS);
        for ((pointer, figure), bit) in wanted.filter(|_| number >= 0.0 && number.fract() == 0.0) {
            if self.leading >> bit & 1 == 1 && pointer.len() == self.stack.len() {
                *figure = Some((number as i64).min(MAX_AMOUNT));
            }
        }
        Some(())
    }
}
