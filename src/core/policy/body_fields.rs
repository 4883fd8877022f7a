//! The fields of a request's body that Weir reads for its own ends. Steps have slashes between them.

pub const MODEL: &str = "model";
/// The most that the model may write, under each API's names.
pub const MAX_OUTPUT: [&str; 9] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "generationConfig/maxOutputTokens",
    "generationConfig/max_output_tokens",
    "generation_config/maxOutputTokens",
    "generation_config/max_output_tokens",
    "inferenceConfig/maxTokens",
    "options/num_predict",
];
/// How many answers it is to write.
pub const ANSWERS: [&str; 4] =
    ["n", "best_of", "generationConfig/candidateCount", "generation_config/candidate_count"];
/// The tier of service that it asks for.
pub const TIERS: [&str; 4] = ["service_tier", "serviceTier", "serviceTier/type", "speed"];
pub const STREAM: &str = "stream";
pub const STREAM_OPTIONS: &str = "stream_options";
pub const INCLUDE_USAGE: &str = "stream_options/include_usage";
/// The keys under which a prompt has files, pictures and names, and not text.
pub const NOT_PROSE: [&str; 13] = [
    "url",
    "image_url",
    "images",
    "data",
    "file_data",
    "bytes",
    "signature",
    "thoughtSignature",
    "thought_signature",
    "encrypted_content",
    "model",
    "role",
    "type",
];

pub const METHOD: &str = "method";

// These are no fields. No attribute can name them, since it has no control character.
/// How many bytes of text the body has.
pub const PROSE: &str = "\0prose";
/// The field `id`, as JSON.
pub const ID: &str = "\0id";
/// A summary has this if the body is an array.
pub const BATCH: &str = "\0batch";

pub(super) fn of_llm() -> impl Iterator<Item = Vec<String>> {
    [MODEL, PROSE, STREAM, STREAM_OPTIONS, INCLUDE_USAGE]
        .into_iter()
        .chain(MAX_OUTPUT)
        .chain(ANSWERS)
        .chain(TIERS)
        .map(steps)
}

pub(super) fn of_json_rpc() -> [Vec<String>; 2] {
    [METHOD, ID].map(steps)
}

pub fn steps(field: &str) -> Vec<String> {
    field.split('/').map(str::to_owned).collect()
}
