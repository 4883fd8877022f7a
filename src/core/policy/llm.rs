//! What calls of a language model cost.

use rust_decimal::Decimal;

use super::Condition;
use crate::decimal;
use crate::limit::MAX_AMOUNT;

const BYTES_PER_TOKEN: usize = 4;

pub struct Llm {
    pub prices: Vec<ModelPrice>,
    /// For a model that none of them matches: the highest of each kind. With none, a token is a unit.
    pub other_price: Price,
    pub max_output: i64,
}

pub struct ModelPrice {
    /// The same tests, of the body's model and of the path's. `None` matches any model.
    pub model: Option<[Condition; 2]>,
    pub price: Price,
}

/// One figure for each kind of token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByKind<T> {
    /// The input that was neither read from the cache nor written to it.
    pub input: T,
    pub cache_read: T,
    pub cache_write: T,
    pub cache_write_1h: T,
    pub output: T,
}

pub type Tokens = ByKind<i64>;
/// In units for a token. Money is counted in millionths, so that is its price for a million.
pub type Price = ByKind<Decimal>;

/// What the request says of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelCall {
    pub price: Price,
    /// An estimate.
    pub prompt_tokens: i64,
}

/// An estimate, for text of this many bytes.
pub fn tokens_in(bytes: usize) -> i64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as i64
}

impl<T: Copy> ByKind<T> {
    pub fn each(&self) -> [T; 5] {
        [self.input, self.cache_read, self.cache_write, self.cache_write_1h, self.output]
    }

    pub fn from_each([input, cache_read, cache_write, cache_write_1h, output]: [T; 5]) -> Self {
        Self { input, cache_read, cache_write, cache_write_1h, output }
    }
}

impl Price {
    pub fn of(&self, tokens: &Tokens) -> i64 {
        let products = tokens.each().into_iter().zip(self.each()).filter(|(count, _)| *count > 0);
        decimal::total(products.map(|(count, price)| (count.into(), price)))
            .unwrap_or(0)
            .min(MAX_AMOUNT)
    }
}
