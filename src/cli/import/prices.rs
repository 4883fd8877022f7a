//! `weir import prices`: a rule's `llm.prices`, from LiteLLM's public price list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;
use rust_decimal::Decimal;
use serde_json::{Map, Value, json};
use weir_core::decimal;
use weir_core::policy::{Kind, MAX_PRICES, shown};

use super::condition::one_or_list;
use super::draft::{comment, flow};
use crate::input::yaml::{self, items};
use crate::output;

const MAX_LIST_BYTES: usize = 64 << 20;
/// The list's entry that documents its fields.
const SAMPLE: &str = "sample_spec";
const MILLION: i64 = 1_000_000;
/// The list's floats have noise beyond this.
const DECIMALS: u32 = 9;
const MODELS_SHOWN: usize = 3;

/// A field's name is one of these, then perhaps `_above_200k_tokens`, and then perhaps one of the tiers.
const KINDS: [(&str, Kind); 13] = [
    ("input_cost_per_token", Kind::Input),
    ("cache_read_input_token_cost", Kind::CacheRead),
    ("input_cost_per_token_cache_hit", Kind::CacheRead),
    ("cache_creation_input_token_cost", Kind::CacheWrite),
    ("cache_creation_input_token_cost_above_1hr", Kind::CacheWrite1h),
    ("cache_creation_input_token_cost_above_12hr", Kind::CacheWrite1h),
    ("input_cost_per_audio_token", Kind::AudioInput),
    ("output_cost_per_token", Kind::Output),
    ("output_cost_per_audio_token", Kind::AudioOutput),
    ("output_cost_per_image_token", Kind::ImageOutput),
    ("search_context_cost_per_query", Kind::WebSearch),
    ("input_cost_per_request", Kind::Call),
    ("input_cost_per_query", Kind::Call),
];
const TIERS: [&str; 4] = ["priority", "flex", "ultrafast", "balanced"];
/// The list gives this tier as a multiple of the usual prices.
const FAST: &str = "fast";

#[derive(clap::Args)]
pub struct Arguments {
    /// LiteLLM's model_prices_and_context_window.json; - reads standard input
    #[arg(value_name = "FILE")]
    list: PathBuf,
    /// Take the models that have this in their names, such as '^(gpt-5|claude-)'
    #[arg(long, value_name = "REGEX")]
    model: Regex,
}

type Tier = Option<&'static str>;

/// What the list says of one model.
#[derive(Default)]
struct Model {
    /// By tier, the prompt's length past which it holds, and the kind's place.
    prices: BTreeMap<(Tier, i64, usize), Decimal>,
    fast_multiple: Option<Decimal>,
    unexpressed: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<String> {
    let file = yaml::File::read_up_to(&arguments.list, MAX_LIST_BYTES)?;
    let mut list: Map<String, Value> =
        serde_json::from_str(file.text.trim_start_matches('\u{feff}')).with_context(|| {
            format!("{}: is not LiteLLM's price list, a JSON map of models", file.name)
        })?;
    list.retain(|name, _| name != SAMPLE && arguments.model.is_match(name));
    ensure!(!list.is_empty(), "{}: no model's name matches --model", file.name);

    // Models with the same prices share their entries.
    let mut names_by_entries: BTreeMap<Vec<String>, Vec<&str>> = BTreeMap::new();
    let mut losses: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let short_names = short_names(&list);
    for (name, fields) in &list {
        let model = Model::read(fields)
            .with_context(|| format!("{}: model `{}`", file.name, output::printable(name)))?;
        for field in BTreeSet::from_iter(&model.unexpressed) {
            losses.entry(shown(field)).or_default().push(name);
        }
        match model.entries() {
            entries if entries.is_empty() => {
                losses.entry("Any price at all".to_owned()).or_default().push(name)
            }
            entries => (names_by_entries.entry(entries).or_default())
                .extend([name.as_str()].into_iter().chain(short_names.get(name.as_str()).copied())),
        }
    }
    let mut lines = Vec::new();
    for (entries, names) in names_by_entries {
        let names = flow(&one_or_list(names.iter().map(|name| json!(name)).collect()));
        lines.extend(entries.iter().map(|entry| format!("  - {{model: {names}, {entry}}}\n")));
    }
    ensure!(
        !lines.is_empty(),
        "{}: none of those models has a price that Weir can express",
        file.name
    );
    ensure!(
        lines.len() <= MAX_PRICES,
        "those models need {} prices, and a rule may have {MAX_PRICES}; narrow --model",
        lines.len()
    );
    Ok(heading(&losses) + "prices:\n" + &lines.concat())
}

/// A provider's own API knows `gemini/gemini-2.5-pro` without the prefix. A name that could be two models is
/// given to neither.
fn short_names(list: &Map<String, Value>) -> BTreeMap<&str, &str> {
    let mut owners: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, fields) in list {
        if let Some((prefix, short)) = name.split_once('/')
            && yaml::text(&fields["litellm_provider"]).starts_with(prefix)
            && !list.contains_key(short)
        {
            owners.entry(short).or_default().push(name);
        }
    }
    owners.into_iter().filter(|(_, it)| it.len() == 1).map(|(short, it)| (it[0], short)).collect()
}

fn heading(losses: &BTreeMap<String, Vec<&str>>) -> String {
    let mut text =
        comment("", "", "Imported from LiteLLM's price list. Put it under a rule's `llm`.");
    if !losses.is_empty() {
        output::warn("Weir cannot express some of the prices; the comment at the top lists them");
        text += "#\n# Not expressed:\n";
    }
    for (field, models) in losses {
        let mut names = models[..models.len().min(MODELS_SHOWN)].join(", ");
        if let more @ 1.. = models.len().saturating_sub(MODELS_SHOWN) {
            names += &format!(" and {more} more");
        }
        text += &comment("", "- ", &format!("{field}, of {names}"));
    }
    text
}

impl Model {
    fn read(fields: &Value) -> Result<Self> {
        let mut model = Self::default();
        for (name, value) in fields.as_object().context("must be a map")? {
            match name.as_str() {
                "tiered_pricing" => items(value).iter().try_for_each(|it| model.add_range(it))?,
                "provider_specific_entry" => model.add_multiples(value)?,
                _ => model.add(name, value, 0)?,
            }
        }
        Ok(model)
    }

    fn add_range(&mut self, fields: &Value) -> Result<()> {
        let Some(start) = fields["range"][0].as_f64() else {
            self.unexpressed.push("tiered_pricing".to_owned());
            return Ok(());
        };
        let mut fields = fields.as_object().into_iter().flatten();
        fields.try_for_each(|(name, value)| self.add(name, value, start as i64))
    }

    fn add_multiples(&mut self, fields: &Value) -> Result<()> {
        for (name, value) in fields.as_object().into_iter().flatten() {
            let field = format!("provider_specific_entry.{name}");
            if name == FAST {
                self.fast_multiple = Some(number(&field, value)?);
            } else if value.is_f64() || value.to_string().contains("cost") {
                self.unexpressed.push(field);
            }
        }
        Ok(())
    }

    fn add(&mut self, field: &str, value: &Value, prompt_over: i64) -> Result<()> {
        let tiered = TIERS
            .iter()
            .find_map(|tier| Some((field.strip_suffix(tier)?.strip_suffix('_')?, Some(*tier))));
        let (name, tier) = tiered.unwrap_or((field, None));
        let long = name.strip_suffix("k_tokens").and_then(|it| it.rsplit_once("_above_"));
        let long =
            long.and_then(|(name, it)| Some((name, 1_000 * i64::from(it.parse::<u16>().ok()?))));
        let (name, prompt_over) = long.unwrap_or((name, prompt_over));
        let Some((_, kind)) = KINDS.iter().find(|(known, _)| *known == name) else {
            let is_price = ["cost", "pric", "multiplier"].iter().any(|word| field.contains(word));
            self.unexpressed.extend(is_price.then(|| field.to_owned()));
            return Ok(());
        };
        // A search has a price for each size of context, which no response reports, so the highest holds.
        let values = value.as_object().map_or(vec![value], |sizes| sizes.values().collect());
        for value in values.into_iter().filter(|it| !it.is_null()) {
            let price =
                number(field, value)? * Decimal::from(if kind.is_token() { MILLION } else { 1 });
            ensure!(price <= MILLION.into(), "`{field}` is higher than a price may be");
            let known = self.prices.entry((tier, prompt_over, *kind as usize)).or_default();
            *known = price.max(*known);
        }
        Ok(())
    }

    /// The fields of each, but for `model`. The most particular comes first.
    fn entries(&self) -> Vec<String> {
        let tiers = self.prices.keys().map(|(tier, ..)| *tier);
        let tiers: BTreeSet<Tier> = tiers.chain([None, self.fast_multiple.map(|_| FAST)]).collect();
        let lengths: BTreeSet<i64> = self.prices.keys().map(|(_, length, _)| *length).collect();
        let entry = |tier: Tier, length: i64| {
            let mut fields = Vec::from_iter(tier.map(|tier| format!("tier: {tier}")));
            fields.extend((length > 0).then(|| format!("promptOver: {length}")));
            for (kind, name, default) in Kind::ALL {
                let if_none = (kind.is_token() && default.is_none()).then_some(Decimal::ZERO);
                let price = self.price(tier, length, kind).or(if_none);
                fields.extend(
                    price.map(|it| format!("{name}: {}", it.round_dp(DECIMALS).normalize())),
                );
            }
            fields.join(", ")
        };
        let pairs =
            tiers.iter().rev().flat_map(|tier| lengths.iter().rev().map(move |it| (*tier, *it)));
        pairs.map(|(tier, length)| entry(tier, length)).collect()
    }

    /// Where the list has no price for a tier at this length, the dearer of the tier's and the length's holds.
    fn price(&self, tier: Tier, length: i64, kind: Kind) -> Option<Decimal> {
        let nearest = |tier| {
            let mut shorter = self.prices.range((tier, 0, 0)..=(tier, length, usize::MAX)).rev();
            shorter
                .find(|((.., place), _)| *place == kind as usize)
                .map(|(at, price)| (at.1, *price))
        };
        match (nearest(tier), nearest(None), self.fast_multiple) {
            (_, usual, Some(multiple)) if tier == Some(FAST) && kind.is_token() => {
                usual.map(|(_, price)| price.saturating_mul(multiple))
            }
            (Some((from, own)), Some((usual_from, usual)), _) if from < usual_from => {
                Some(own.max(usual))
            }
            (own, usual, _) => own.or(usual).map(|(_, price)| price),
        }
    }
}

fn number(field: &str, value: &Value) -> Result<Decimal> {
    decimal::parse(yaml::text(value).as_bytes())
        .with_context(|| format!("`{field}` must be a number that is not negative"))
}
