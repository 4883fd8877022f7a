//! Where each API for language models says what a call has used. In a pointer, `*` is each element.

use Figure::*;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Figure {
    Input,
    /// What the API counts beside `Input`, but bills at the same price. Likewise for output.
    MoreInput,
    Output,
    MoreOutput,
    /// Of input and output. Some servers count reasoning only here.
    Total,
    CacheRead,
    CacheWrite,
    /// The part of `CacheWrite` that is kept for longer.
    LongCacheWrite,
    /// That figure holds only if this is `1h`.
    CacheLife,
}

pub(super) const FIGURES: usize = CacheLife as usize + 1;

pub(super) struct Provider {
    /// What each figure's pointer may begin with.
    pub usage: &'static [&'static str],
    pub figures: &'static [(Figure, &'static str)],
    /// Whether `Input` includes the tokens that were read from the cache, or written to it.
    pub input_has_cache: bool,
    /// The text that the model has written.
    pub text: &'static [&'static str],
    /// Shows that a response is of this API, before it has any text or figure.
    pub sign: &'static str,
}

pub(super) const PROVIDERS: [Provider; 6] =
    [OPENAI_CHAT, OPENAI_RESPONSES, ANTHROPIC, GEMINI, BEDROCK_CONVERSE, OLLAMA];

/// The answer of each API that only counts a prompt's tokens, which costs nothing.
pub(super) const COUNTS: [&str; 3] = ["input_tokens", "totalTokens", "inputTokens"];
/// Where a response says that its job will run later, and the words for that.
pub(super) const STATUSES: [&str; 2] = ["status", "processing_status"];
pub(super) const UNFINISHED: [&str; 3] = ["queued", "in_progress", "validating"];
/// A stream with this goes on when its client has left.
pub(super) const BACKGROUND: &str = "response/background";

/// Also embeddings, and the older completions.
const OPENAI_CHAT: Provider = Provider {
    usage: &["usage/"],
    figures: &[
        (Input, "prompt_tokens"),
        (Output, "completion_tokens"),
        (Total, "total_tokens"),
        (CacheRead, "prompt_tokens_details/cached_tokens"),
        (CacheWrite, "prompt_tokens_details/cache_write_tokens"),
        // As gateways that translate from Anthropic write it.
        (CacheWrite, "cache_creation_input_tokens"),
    ],
    input_has_cache: true,
    text: &[
        "choices/*/delta/content",
        "choices/*/delta/reasoning_content",
        "choices/*/delta/reasoning",
        "choices/*/delta/refusal",
        "choices/*/delta/tool_calls/*/function/arguments",
        "choices/*/message/content",
        "choices/*/message/tool_calls/*/function/arguments",
        "choices/*/text",
    ],
    sign: "choices",
};

const OPENAI_RESPONSES: Provider = Provider {
    usage: &["usage/", "response/usage/"],
    figures: &[
        (Input, "input_tokens"),
        (Output, "output_tokens"),
        (Total, "total_tokens"),
        (CacheRead, "input_tokens_details/cached_tokens"),
        (CacheWrite, "input_tokens_details/cache_write_tokens"),
        (LongCacheWrite, "input_tokens_details/cache_write_tokens_details/ttl_12h_tokens"),
    ],
    input_has_cache: true,
    text: &["delta", "output/*/content/*/text", "output/*/arguments"],
    sign: "response/status",
};

const ANTHROPIC: Provider = Provider {
    usage: &["usage/", "message/usage/"],
    figures: &[
        (Input, "input_tokens"),
        (Output, "output_tokens"),
        (CacheRead, "cache_read_input_tokens"),
        (CacheWrite, "cache_creation_input_tokens"),
        (LongCacheWrite, "cache_creation/ephemeral_1h_input_tokens"),
    ],
    input_has_cache: false,
    text: &["delta/text", "delta/thinking", "delta/partial_json", "content/*/text"],
    sign: "message/role",
};

const GEMINI: Provider = Provider {
    usage: &["usageMetadata/"],
    figures: &[
        (Input, "promptTokenCount"),
        (MoreInput, "toolUsePromptTokenCount"),
        (Output, "candidatesTokenCount"),
        (MoreOutput, "thoughtsTokenCount"),
        (Total, "totalTokenCount"),
        (CacheRead, "cachedContentTokenCount"),
    ],
    input_has_cache: true,
    text: &["candidates/*/content/parts/*/text"],
    sign: "candidates",
};

const BEDROCK_CONVERSE: Provider = Provider {
    usage: &["usage/"],
    figures: &[
        (Input, "inputTokens"),
        (Output, "outputTokens"),
        (CacheRead, "cacheReadInputTokens"),
        (CacheWrite, "cacheWriteInputTokens"),
        // The list is sorted, with the longest life first.
        (LongCacheWrite, "cacheDetails/0/inputTokens"),
        (CacheLife, "cacheDetails/0/ttl"),
    ],
    input_has_cache: false,
    // Its `delta/text` is Anthropic's.
    text: &["delta/toolUse/input", "delta/reasoningContent/text", "output/message/content/*/text"],
    sign: "role",
};

const OLLAMA: Provider = Provider {
    usage: &[""],
    figures: &[(Input, "prompt_eval_count"), (Output, "eval_count")],
    input_has_cache: true,
    text: &["message/content", "message/thinking", "response"],
    sign: "done",
};
