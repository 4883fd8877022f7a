//! What a request to a language model says that it could cost.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::{Request, Scope, whole_number};
use crate::policy::body_fields::{ANSWERS, MAX_OUTPUT, MODEL, PROSE};
use crate::policy::{Llm, ModelCall, ResponseCost, Tokens, UsageIn, tokens_in};

/// Above what any model can write, and low enough to multiply.
const MAX_FIGURE: i64 = 1 << 30;

impl Request<'_> {
    /// Its `default` is the deposit.
    pub(super) fn model_cost(&self, llm: &Llm, scope: Scope) -> ResponseCost {
        let field = |name| scope.record.and_then(|record| record.own(name));
        let most = |names: &[&'static str]| {
            let figures = names.iter().filter_map(|name| whole_number(field(name)?));
            figures.filter(|figure| *figure > 0).max().map(|figure| figure.min(MAX_FIGURE))
        };
        let prompt_tokens = tokens_in(most(&[PROSE]).unwrap_or(0) as usize);
        let output = most(&MAX_OUTPUT).unwrap_or(llm.max_output) * most(&ANSWERS).unwrap_or(1);
        let deposit = Tokens { input: prompt_tokens, output, ..Tokens::default() };

        // An API that takes the model from the path ignores the body's, so of two the dearer counts.
        let is_named = [field(MODEL).is_some_and(|it| !it.is_empty()), self.path_model().is_some()];
        let places =
            (0..2).filter(|place| is_named.get(*place) == Some(&true) || is_named == [false; 2]);
        let prices = places.map(|place| {
            let matches =
                |tests: &[_; 2]| tests.get(place).is_some_and(|it| self.qualifies(it, scope));
            let listed = llm.prices.iter().find(|it| it.model.as_ref().is_none_or(matches));
            listed.map_or(llm.other_price, |it| it.price)
        });
        let price = prices.max_by_key(|price| price.of(&deposit)).unwrap_or(llm.other_price);
        ResponseCost {
            default: price.of(&deposit),
            usage_in: UsageIn::Model(ModelCall { price, prompt_tokens }),
        }
    }

    /// From Gemini's `/models/NAME:METHOD`, or Bedrock's `/model/NAME/METHOD`.
    pub(super) fn path_model(&self) -> Option<Cow<'_, [u8]>> {
        let mut segments =
            self.paths().first()?.rsplit(|byte| *byte == b'/').filter(|it| !it.is_empty());
        let name = match [segments.next()?, segments.next()?] {
            [last, b"models"] => last.get(..memchr::memrchr(b':', last)?)?,
            [_, name] => segments.next().filter(|before| *before == b"model").and(Some(name))?,
        };
        Some(percent_decode(name).into())
    }
}
