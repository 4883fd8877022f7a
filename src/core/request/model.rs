//! What a request to a language model says that it could cost.

use std::rc::Rc;

use percent_encoding::percent_decode;

use super::body::Record;
use super::model_paths::{self, Operation};
use super::{Request, Scope, Values, whole_number};
use crate::policy::body_fields::{ANSWERS, INCLUDE_USAGE, MAX_OUTPUT, MODEL, PROSE, STREAM, TIERS};
use crate::policy::{Llm, ModelCall, Price, ResponseCost, UsageIn, tokens_in};

/// Above what any prompt has, and low enough to multiply.
const MAX_FIGURE: i64 = 1 << 30;
/// No model writes more in one answer.
const LONGEST_ANSWER: i64 = 128_000;
/// A body cannot be changed if one of these vouches for it, or says that it is compressed.
const SEALS: [&str; 8] = [
    "x-amz-date",
    "x-amz-content-sha256",
    "signature",
    "digest",
    "content-digest",
    "repr-digest",
    "content-md5",
    "content-encoding",
];

impl Request<'_> {
    /// Its `default` is the deposit. Also says whether the call costs nothing.
    pub(super) fn model_cost(&self, llm: &Rc<Llm>, scope: Scope) -> (ResponseCost, bool) {
        let field = |name| scope.record.and_then(|record| record.own(name));
        let most = |names: &[&'static str]| {
            let figures = names.iter().filter_map(|name| whole_number(field(name)?));
            figures.filter(|figure| *figure > 0).max().map(|figure| figure.min(MAX_FIGURE))
        };
        let (asked_output, answers) = (most(&MAX_OUTPUT), most(&ANSWERS).unwrap_or(1));
        let in_all = |each: i64| each.min(LONGEST_ANSWER) * answers;

        // An API that takes the model from the path ignores the body's, so of two the dearer counts.
        let is_named =
            [field(MODEL).is_some_and(|it| !it.is_empty()), !self.path_models().is_empty()];
        let places =
            (0..2).filter(|place| is_named.get(*place) == Some(&true) || is_named == [false; 2]);
        let candidates: Vec<Vec<usize>> =
            places.map(|place| self.prices_for(llm, place, scope)).collect();
        let is_priced_at_0 = candidates.iter().all(|places| {
            let mut prices = places.iter().filter_map(|place| llm.prices.get(*place));
            prices
                .clone()
                .next_back()
                .is_some_and(|last| last.tier.is_none() && last.prompt_over.is_none())
                && prices.all(|it| it.price == Price::default())
        });
        let call = ModelCall {
            llm: Rc::clone(llm),
            matchers: Rc::clone(&self.policy.matchers),
            candidates,
            asked_tiers: TIERS
                .into_iter()
                .filter_map(field)
                .map(<[u8]>::to_ascii_lowercase)
                .collect(),
            prompt_tokens: tokens_in(most(&[PROSE]).unwrap_or(0) as usize),
            max_output: in_all(asked_output.unwrap_or(LONGEST_ANSWER)),
            is_free: is_priced_at_0 || self.operation() != Operation::Paid,
            hides_usage: llm.asks_for_usage
                && self.is_sealed()
                && field(INCLUDE_USAGE) != Some(b"true")
                && scope.record.is_some_and(|record| self.is_streamed_completion(record)),
        };
        let (default, is_free) =
            (call.estimate(in_all(asked_output.unwrap_or(llm.max_output))), call.is_free);
        (ResponseCost { default, usage_in: UsageIn::Model(call.into()) }, is_free)
    }

    /// An API that takes the model from the path ignores the body's.
    pub(super) fn model_name(&self, scope: Scope) -> Option<Vec<u8>> {
        let in_path = self.path_models().first().map(|name| name.to_vec());
        in_path.or_else(|| Some(scope.record?.own(MODEL)?.to_vec()))
    }

    /// The places of the prices for the body's model or the path's, up to the first that asks no more than that.
    fn prices_for(&self, llm: &Llm, named_in: usize, scope: Scope) -> Vec<usize> {
        let matches =
            |tests: &[_; 2]| tests.get(named_in).is_some_and(|it| self.qualifies(it, scope));
        let mut places = Vec::new();
        for (place, it) in
            llm.prices.iter().enumerate().filter(|(_, it)| it.model.as_ref().is_none_or(matches))
        {
            places.push(place);
            if it.tier.is_none() && it.prompt_over.is_none() {
                break;
            }
        }
        places
    }

    pub(super) fn operation(&self) -> Operation {
        *self.operation.get_or_init(|| model_paths::operation(self.paths()))
    }

    pub(super) fn path_models(&self) -> Values<'_> {
        self.paths()
            .iter()
            .filter_map(|path| model_paths::model(path))
            .map(|name| percent_decode(name).into())
            .collect()
    }

    /// Whether Weir should see to it that this request, if it is a stream, reports its usage. With `is_early`,
    /// the filters that verify tokens and set metadata have yet to run.
    pub fn may_ask_for_usage(&self, is_early: bool) -> bool {
        let mut asking =
            self.policy.rules.iter().filter(|rule| {
                !rule.shadow && rule.llm.as_ref().is_some_and(|it| it.asks_for_usage)
            });
        asking.any(|rule| self.needs_body(rule, is_early))
            && model_paths::is_completion(self.paths())
            && !self.is_sealed()
    }

    fn is_streamed_completion(&self, record: Record) -> bool {
        record.streams() && model_paths::is_completion(self.paths())
    }

    fn is_sealed(&self) -> bool {
        let is_signature =
            |value: &[u8]| value.starts_with(b"AWS4-") || value.starts_with(b"Signature ");
        SEALS.iter().any(|name| self.header(name).is_some())
            || self.headers("authorization").any(is_signature)
    }
}

impl Record<'_> {
    /// Lenient servers take `1` and `"yes"` for true.
    pub fn streams(self) -> bool {
        self.own(STREAM).is_some_and(|value| !matches!(value, b"false" | b"0"))
    }
}
