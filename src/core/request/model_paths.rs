//! The paths of the providers' APIs: which are free, which cannot be metered, and which name a model.

use crate::uri;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Paid,
    Free,
    /// It is free, and its body is a file of any size.
    Upload,
    /// It starts work whose usage no response will report.
    Batch,
}

/// An API begins at the first of these in a path. What stands before it is a version or a gateway's prefix. The
/// rest can hold a name that the client chooses, which must not pass for the start of a free path.
const PAID_ROOTS: [&str; 12] = [
    "chat",
    "completions",
    "embeddings",
    "audio",
    "images",
    "videos",
    "realtime",
    "deployments",
    "engines",
    "tunedModels",
    "endpoints",
    "rerank",
];

/// `*` is an ID or a name.
const FREE: [&str; 28] = [
    "moderations",
    "vector_stores",
    "vector_stores/*",
    "vector_stores/*/search",
    "vector_stores/*/files",
    "vector_stores/*/files/*",
    "vector_stores/*/file_batches",
    "vector_stores/*/file_batches/*/cancel",
    "conversations",
    "conversations/*",
    "conversations/*/items",
    "threads",
    "threads/*",
    "threads/*/messages",
    "threads/*/messages/*",
    "threads/*/runs/*/cancel",
    "responses/*/cancel",
    "interactions/*/cancel",
    "batches/*/cancel",
    "batches/*:cancel",
    "messages/batches/*/cancel",
    "show",
    "responses/input_tokens",
    "messages/count_tokens",
    "models/*:countTokens",
    "model/*/count-tokens",
    "tokenize",
    "detokenize",
];
const UPLOADS: [&str; 5] =
    ["files", "uploads", "uploads/*/parts", "uploads/*/complete", "uploads/*/cancel"];

/// What a path that creates a batch ends in, in lower case.
const BATCHES: [&str; 7] = [
    "/batches",
    "/batch/jobs",
    ":batchgeneratecontent",
    ":asyncbatchembedcontent",
    "/batchpredictionjobs",
    "/model-invocation-job",
    "/async-invoke",
];

/// A call is free only if every reading of its path is.
pub(super) fn operation(readings: &[impl AsRef<[u8]>]) -> Operation {
    let paths = || readings.iter().map(|path| uri::without_final_slash(path.as_ref()));
    let are_among =
        |patterns: &[&str]| paths().all(|path| patterns.iter().any(|it| fits(from_root(path), it)));
    match () {
        () if paths().any(|path| BATCHES.iter().any(|end| ends_with(path, end))) => {
            Operation::Batch
        }
        () if are_among(&UPLOADS) => Operation::Upload,
        () if are_among(&FREE) => Operation::Free,
        () => Operation::Paid,
    }
}

/// Whether it is OpenAI's chat, or its older completions.
pub(super) fn is_completion(readings: &[impl AsRef<[u8]>]) -> bool {
    readings.iter().any(|path| ends_with(uri::without_final_slash(path.as_ref()), "/completions"))
}

/// From Gemini's `/models/NAME:METHOD`, Azure's `/deployments/NAME/...`, or Bedrock's `/model/NAME/METHOD`,
/// in which NAME can be an ARN with slashes.
pub(super) fn model(path: &[u8]) -> Option<&[u8]> {
    let path = uri::without_final_slash(path);
    let after =
        |marker: &str| path.get(memchr::memmem::find(path, marker.as_bytes())? + marker.len()..);
    let up_to_last = |byte, text: &'_ [u8]| memchr::memrchr(byte, text);
    if let Some(rest) = after("/deployments/").or_else(|| after("/engines/")) {
        return uri::segments(rest).next();
    }
    let (rest, end) =
        after("/model/").map(|rest| (rest, b'/')).or_else(|| Some((after("/models/")?, b':')))?;
    rest.get(..up_to_last(end, rest)?)
}

fn ends_with(path: &[u8], end: &str) -> bool {
    path.get(path.len().saturating_sub(end.len())..)
        .is_some_and(|it| it.eq_ignore_ascii_case(end.as_bytes()))
}

fn from_root(mut path: &[u8]) -> &[u8] {
    let roots = FREE.iter().chain(&UPLOADS).filter_map(|it| it.split('/').next()).chain(PAID_ROOTS);
    while let (first, rest @ [_, ..]) = uri::split_at(path, b'/')
        && !roots.clone().any(|root| first.eq_ignore_ascii_case(root.as_bytes()))
    {
        path = rest;
    }
    path
}

fn fits(path: &[u8], pattern: &str) -> bool {
    // A thread's `runs` is no ID, and after a colon comes a method.
    let is_name = |name: &[u8]| !name.eq_ignore_ascii_case(b"runs") && !ends_in_method(name);
    let matches = |(segment, wanted): (&[u8], &str)| match wanted.strip_prefix('*') {
        Some(end) => segment.strip_suffix(end.as_bytes()).is_some_and(is_name),
        None => segment == wanted.as_bytes(),
    };
    uri::segments(path).count() == pattern.split('/').count()
        && uri::segments(path).zip(pattern.split('/')).all(matches)
}

/// Bedrock's names end in a colon and a number.
fn ends_in_method(name: &[u8]) -> bool {
    memchr::memrchr(b':', name)
        .and_then(|colon| name.get(colon + 1))
        .is_some_and(u8::is_ascii_alphabetic)
}
