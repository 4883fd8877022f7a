//! What calls of a language model cost.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use rust_decimal::Decimal;

use super::{Condition, Matcher};
use crate::decimal;
use crate::limit::MAX_AMOUNT;

pub const MAX_PRICES: usize = 1_000;
const BYTES_PER_TOKEN: usize = 4;

pub struct Llm {
    pub prices: Vec<ModelPrice>,
    /// For a call that none of them matches: the highest of each kind. With none, a token is a unit.
    pub other_price: Price,
    pub max_output: i64,
    pub asks_for_usage: bool,
}

pub struct ModelPrice {
    /// The same tests, of the body's model and of the path's. `None` matches any model.
    pub model: Option<[Condition; 2]>,
    pub tier: Option<Condition>,
    /// It holds only for a longer prompt than this.
    pub prompt_over: Option<i64>,
    pub price: Price,
}

/// What is priced. Each token is of one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Input,
    CacheRead,
    CacheWrite,
    CacheWrite1h,
    AudioInput,
    Output,
    AudioOutput,
    ImageOutput,
    WebSearch,
    Call,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByKind<T>(pub [T; Kind::ALL.len()]);

pub type Quantities = ByKind<i64>;
/// In units for one. Money is counted in millionths, so for a token that is its price for a million.
pub type Price = ByKind<Decimal>;

/// What the request says of a call.
pub struct ModelCall {
    pub llm: Rc<Llm>,
    /// The policy's, for the tests of a tier.
    pub matchers: Rc<[Matcher]>,
    /// For each model that the request names, the places of the prices that could apply to it.
    pub candidates: Vec<Vec<usize>>,
    pub asked_tiers: Vec<Vec<u8>>,
    /// An estimate.
    pub prompt_tokens: i64,
    /// The most that the model can write.
    pub max_output: i64,
    /// It costs nothing, unless it reports usage.
    pub is_free: bool,
    /// It is a stream that will not report its usage, and that Weir may not change.
    pub hides_usage: bool,
}

/// An estimate, for text of this many bytes.
pub fn tokens_in(bytes: usize) -> i64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as i64
}

impl Kind {
    /// Each with its field, and the kind whose price it has by default, which comes before it.
    pub const ALL: [(Self, &str, Option<Self>); 10] = [
        (Self::Input, "input", None),
        (Self::CacheRead, "cacheRead", Some(Self::Input)),
        (Self::CacheWrite, "cacheWrite", Some(Self::Input)),
        (Self::CacheWrite1h, "cacheWrite1h", Some(Self::CacheWrite)),
        (Self::AudioInput, "audioInput", Some(Self::Input)),
        (Self::Output, "output", None),
        (Self::AudioOutput, "audioOutput", Some(Self::Output)),
        (Self::ImageOutput, "imageOutput", Some(Self::Output)),
        (Self::WebSearch, "webSearch", None),
        (Self::Call, "call", None),
    ];

    pub fn is_token(self) -> bool {
        !matches!(self, Self::WebSearch | Self::Call)
    }
}

impl<T> Index<Kind> for ByKind<T> {
    type Output = T;

    #[expect(clippy::indexing_slicing, reason = "there is a place for each kind")]
    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<Kind> for ByKind<T> {
    #[expect(clippy::indexing_slicing, reason = "there is a place for each kind")]
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

impl Quantities {
    /// One call, with so much plain input and output.
    pub fn of_call(input: i64, output: i64) -> Self {
        let mut used = Self::default();
        (used[Kind::Input], used[Kind::Output], used[Kind::Call]) = (input, output, 1);
        used
    }

    /// With its cached parts.
    pub fn prompt(&self) -> i64 {
        self.0.iter().take(Kind::Output as usize).sum()
    }
}

impl Price {
    pub fn of(&self, used: &Quantities) -> i64 {
        let products = used.0.into_iter().zip(self.0).filter(|(count, _)| *count > 0);
        decimal::total(products.map(|(count, price)| (count.into(), price)))
            .unwrap_or(0)
            .min(MAX_AMOUNT)
    }
}

impl ModelCall {
    /// Also says whether that is at the highest prices, because none matched. Of several models the dearer
    /// counts, and so it is for the tiers that may have served it if the response reports none.
    pub fn cost(&self, used: &Quantities, reported_tier: Option<&[u8]>) -> (i64, bool) {
        let asked = self.asked_tiers.iter().filter(|_| reported_tier.is_none());
        let tiers = asked.map(|tier| Some(tier.as_slice())).chain([reported_tier]);
        let cost = |candidates: &Vec<usize>, tier| {
            let mut prices = candidates.iter().filter_map(|place| self.llm.prices.get(*place));
            let listed = prices.find(|it| {
                it.prompt_over.is_none_or(|tokens| used.prompt() > tokens)
                    && it.tier.as_ref().is_none_or(|tests| tests.holds_for(tier, &self.matchers))
            });
            let price = listed.map_or(&self.llm.other_price, |it| &it.price);
            (price.of(used), listed.is_none() && !self.llm.prices.is_empty())
        };
        let costs = tiers.flat_map(|tier| self.candidates.iter().map(move |it| cost(it, tier)));
        costs.max().unwrap_or_default()
    }

    /// For a call with no figures, whose model is taken to have written so much.
    pub fn estimate(&self, output: i64) -> i64 {
        if self.is_free {
            0
        } else {
            self.cost(&Quantities::of_call(self.prompt_tokens, output), None).0
        }
    }
}

/// Each belongs to one request.
impl PartialEq for ModelCall {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for ModelCall {}

impl fmt::Debug for ModelCall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a call with {} tokens of prompt", self.prompt_tokens)
    }
}
