//! `make test-peers`: imported policies beside the limiters that they came from.

#[path = "../support/mod.rs"]
mod support;

mod generator;
mod ratelimit;
mod spring;

/// From the environment, where the Makefile puts it.
fn path_of(variable: &str) -> String {
    std::env::var(variable)
        .ok()
        .filter(|path| !path.is_empty())
        .unwrap_or_else(|| panic!("{variable} is not set; use `make test-peers RATELIMIT=PATH`"))
}
