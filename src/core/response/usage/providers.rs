//! Where the APIs for language models, and the servers that imitate them, say what a call has used. In a
//! pointer, `*` is each element.

use Figure::*;

/// A figure that has several names counts once, at its highest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Figure {
    /// The whole prompt, cached parts included.
    Prompt,
    /// The same in OpenAI's Responses, but without the cached parts in Anthropic's API and Bedrock's.
    Input,
    /// What the API counts beside the prompt, but bills at the same price. Likewise for output.
    MoreInput,
    Output,
    MoreOutput,
    /// Of input and output. Some servers count reasoning only here.
    Total,
    /// Parts of the prompt.
    CacheRead,
    CacheWrite,
    /// Under Anthropic's names, which stand beside `Input`, but which gateways also copy beside `Prompt`.
    CacheReadBeside,
    CacheWriteBeside,
    /// The part of what is written that is kept for longer.
    LongCacheWrite,
    AudioInput,
    /// The part of `AudioInput` that was read from the cache.
    CachedAudio,
    AudioOutput,
    ImageOutput,
    WebSearches,
}

pub(super) const FIGURES: usize = WebSearches as usize + 1;

/// What each label in a list means.
type Labels = &'static [(&'static str, Figure)];

/// What a pointer is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Number(Figure),
    /// The figure is the sum of these in one record.
    Part(Figure),
    /// The figure is how many texts one record has here, or how many are this one.
    Each(Figure, Option<&'static str>),
    /// A list of objects, each with a label and a count: the start of one, its label, and its count.
    Entry,
    Label(Labels),
    Count,
    Text,
    /// It shows that the response is of a known shape, before it has any text or figure.
    Sign,
    /// All the output is a picture.
    Picture,
    Tier,
    Speed,
    Status,
    Background,
}

/// Where an object with the figures of [`USAGE`] can stand.
const USAGE_PLACES: [&str; 9] = [
    "usage",
    "response/usage",
    "message/usage",
    // Moonshot and Groq, in a stream.
    "choices/*/usage",
    "x_groq/usage",
    // Gemini's Interactions.
    "interaction/usage",
    "metadata/total_usage",
    // Cohere.
    "usage/billed_units",
    "delta/usage/billed_units",
];

const USAGE: &[(Figure, &[&str])] = &[
    (Prompt, &["prompt_tokens", "total_input_tokens"]),
    (Input, &["input_tokens", "inputTokens"]),
    (MoreInput, &["total_tool_use_tokens"]),
    (Output, &["completion_tokens", "output_tokens", "outputTokens", "total_output_tokens"]),
    (MoreOutput, &["total_thought_tokens"]),
    (Total, &["total_tokens"]),
    (
        CacheRead,
        &[
            "prompt_tokens_details/cached_tokens",
            "input_tokens_details/cached_tokens",
            "total_cached_tokens",
            // DeepSeek, Moonshot and Together, and Mistral.
            "prompt_cache_hit_tokens",
            "cached_tokens",
            "num_cached_tokens",
            "prompt_token_details/cached_tokens",
        ],
    ),
    (
        CacheWrite,
        &[
            "prompt_tokens_details/cache_write_tokens",
            "input_tokens_details/cache_write_tokens",
            // LiteLLM, and Alibaba.
            "prompt_tokens_details/cache_creation_tokens",
            "prompt_tokens_details/cache_creation_input_tokens",
        ],
    ),
    (CacheReadBeside, &["cache_read_input_tokens", "cacheReadInputTokens"]),
    (CacheWriteBeside, &["cache_creation_input_tokens", "cacheWriteInputTokens"]),
    (
        LongCacheWrite,
        &[
            "cache_creation/ephemeral_1h_input_tokens",
            "input_tokens_details/cache_write_tokens_details/ttl_12h_tokens",
            "prompt_tokens_details/cache_creation_token_details/ephemeral_1h_input_tokens",
        ],
    ),
    (
        AudioInput,
        &[
            "prompt_tokens_details/audio_tokens",
            "input_tokens_details/audio_tokens",
            "input_token_details/audio_tokens",
        ],
    ),
    (
        AudioOutput,
        &["completion_tokens_details/audio_tokens", "output_tokens_details/audio_tokens"],
    ),
    (
        ImageOutput,
        &["completion_tokens_details/image_tokens", "output_tokens_details/image_tokens"],
    ),
    (
        WebSearches,
        &[
            "server_tool_use/web_search_requests",
            // LiteLLM, Perplexity and xAI.
            "prompt_tokens_details/web_search_requests",
            "num_search_queries",
            "server_side_tool_usage_details/web_search_calls",
        ],
    ),
];

/// The figures that have one place.
const OTHERS: &[(Figure, &[&str])] = &[
    (
        Prompt,
        &["usageMetadata/promptTokenCount", "prompt_eval_count", "meta/billed_units/input_tokens"],
    ),
    (Input, &["amazon-bedrock-invocationMetrics/inputTokenCount"]),
    (MoreInput, &["usageMetadata/toolUsePromptTokenCount"]),
    (
        Output,
        &[
            "usageMetadata/candidatesTokenCount",
            "eval_count",
            "amazon-bedrock-invocationMetrics/outputTokenCount",
        ],
    ),
    (MoreOutput, &["usageMetadata/thoughtsTokenCount"]),
    (Total, &["usageMetadata/totalTokenCount"]),
    (CacheRead, &["usageMetadata/cachedContentTokenCount"]),
    (
        WebSearches,
        &["tool_usage/web_search/num_requests", "response/tool_usage/web_search/num_requests"],
    ),
];

/// Anthropic lists each turn, and leaves compaction and advisors out of the figures beside that list.
const TURNS: [(Figure, &str); 4] = [
    (Input, "input_tokens"),
    (Output, "output_tokens"),
    (CacheReadBeside, "cache_read_input_tokens"),
    (CacheWriteBeside, "cache_creation_input_tokens"),
];

const OUTPUT_MODALITIES: Labels = &[("audio", AudioOutput), ("image", ImageOutput)];
/// Lists of objects: where, the names of the label and the count, and what each label means.
const LISTS: [(&str, [&str; 2], Labels); 8] = [
    ("usageMetadata/promptTokensDetails", ["modality", "tokenCount"], &[("audio", AudioInput)]),
    ("usageMetadata/cacheTokensDetails", ["modality", "tokenCount"], &[("audio", CachedAudio)]),
    ("usageMetadata/candidatesTokensDetails", ["modality", "tokenCount"], OUTPUT_MODALITIES),
    ("usage/input_tokens_by_modality", ["modality", "tokens"], &[("audio", AudioInput)]),
    ("usage/cached_tokens_by_modality", ["modality", "tokens"], &[("audio", CachedAudio)]),
    ("usage/output_tokens_by_modality", ["modality", "tokens"], OUTPUT_MODALITIES),
    ("usage/grounding_tool_count", ["type", "count"], &[("google_search", WebSearches)]),
    ("usage/cacheDetails", ["ttl", "inputTokens"], &[("1h", LongCacheWrite)]),
];

const REST: &[(Meaning, &[&str])] = &[
    (
        Meaning::Text,
        &[
            "choices/*/delta/content",
            "choices/*/delta/reasoning_content",
            "choices/*/delta/reasoning",
            "choices/*/delta/refusal",
            "choices/*/delta/tool_calls/*/function/arguments",
            "choices/*/message/content",
            "choices/*/message/reasoning_content",
            "choices/*/message/tool_calls/*/function/arguments",
            "choices/*/text",
            "delta",
            "output/*/content/*/text",
            "output/*/arguments",
            "delta/text",
            "delta/thinking",
            "delta/partial_json",
            "content/*/text",
            "candidates/*/content/parts/*/text",
            "delta/toolUse/input",
            "delta/reasoningContent/text",
            "output/message/content/*/text",
            "message/content",
            "message/thinking",
            "response",
        ],
    ),
    (
        Meaning::Sign,
        &[
            "choices",
            "response/status",
            "message/role",
            "candidates",
            "role",
            "done",
            "event_type",
            "data/*/embedding",
            "embedding",
            "embeddings",
        ],
    ),
    (Meaning::Picture, &["data/*/b64_json", "b64_json"]),
    (
        Meaning::Tier,
        &[
            "service_tier",
            "response/service_tier",
            "interaction/service_tier",
            "usage/service_tier",
            "message/usage/service_tier",
            "usageMetadata/serviceTier",
            "usageMetadata/trafficType",
            "serviceTier/type",
        ],
    ),
    (Meaning::Speed, &["usage/speed", "message/usage/speed"]),
    (
        Meaning::Each(WebSearches, Some("search")),
        &["output/*/action/type", "response/output/*/action/type"],
    ),
    (Meaning::Each(WebSearches, None), &["candidates/*/groundingMetadata/webSearchQueries/*"]),
    // These say that the job will run later, or goes on when its client has left.
    (Meaning::Status, &["status", "processing_status"]),
    (Meaning::Background, &["response/background"]),
];

pub(super) const UNFINISHED: [&str; 3] = ["queued", "in_progress", "validating"];

pub(super) fn all() -> Vec<(String, Meaning)> {
    let mut all = Vec::new();
    let mut add = |steps: &[&str], meaning| all.push((steps.join("/"), meaning));
    for &(figure, names) in USAGE {
        USAGE_PLACES.iter().for_each(|place| {
            names.iter().for_each(|name| add(&[place, name], Meaning::Number(figure)))
        });
    }
    for &(figure, places) in OTHERS {
        places.iter().for_each(|place| add(&[place], Meaning::Number(figure)));
    }
    for (figure, name) in TURNS {
        add(&["usage/iterations/*", name], Meaning::Part(figure));
    }
    for (place, [label, count], labels) in LISTS {
        // A stream of Gemini's Interactions has the same lists one step down.
        for list in [place.to_owned(), format!("interaction/{place}")] {
            add(&[&list, "*"], Meaning::Entry);
            add(&[&list, "*", label], Meaning::Label(labels));
            add(&[&list, "*", count], Meaning::Count);
        }
    }
    for &(meaning, places) in REST {
        places.iter().for_each(|place| add(&[place], meaning));
    }
    all
}
