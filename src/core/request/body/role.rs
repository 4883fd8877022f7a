//! How the module is told to be the body reader.
//!
//! To read a body before its headers go on, a plugin needs `allow_on_headers_stop_iteration`. With
//! that it can hold a request only by buffering it, which would turn a large upload that waits for
//! Redis into a 413. So a filter of its own reads bodies and never waits, and the one that decides
//! stays as it is.

/// The configuration is one of these, and then the policy.
const PREFIXES: [&str; 2] = ["body-reader\n", "early-body-reader\n"];

/// `is_early` if filters that verify tokens or set metadata stand between it and the one that decides.
pub fn configuration(policy: &str, is_early: bool) -> String {
    let [usual, early] = PREFIXES;
    [if is_early { early } else { usual }, policy].concat()
}

/// The policy and whether the reader is early, if this configures one.
pub fn parse(configuration: &[u8]) -> Option<(&[u8], bool)> {
    PREFIXES.into_iter().zip([false, true]).find_map(|(prefix, is_early)| {
        Some((configuration.strip_prefix(prefix.as_bytes())?, is_early))
    })
}
