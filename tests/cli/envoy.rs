//! `weir envoy`'s flags. The end-to-end tests run what it prints.

use crate::support::process::{complaint, stdout};
use crate::support::yaml;
use crate::{file, weir};

fn envoy(flags: &str) -> std::process::Command {
    let mut command = weir(&format!(
        "envoy envoy/policy.yaml --wasm weir.wasm --listen [::1]:80 --upstream app:80 {flags}"
    ));
    command.env("PASSWORD", "hunter2");
    command
}

#[test]
fn a_secret_is_printed_only_on_request() {
    let password = file("hunter2");
    for flags in [
        "--redis-password-env PASSWORD".to_owned(),
        format!("--redis-password-file {}", password.path().display()),
    ] {
        let flags = format!("--redis rediss://me@redis.example {flags}");
        assert!(!stdout(&mut envoy(&flags)).contains("hunter2"));
        assert!(stdout(&mut envoy(&format!("{flags} --inline-secrets"))).contains("hunter2"));
    }
}

#[test]
fn a_form_that_cannot_work_says_why_and_keeps_the_secret() {
    let saved = file("hunter2\n");
    for (flags, expected) in [
        ("", "give --redis"),
        ("--redis localhost:6379", "must be redis://"),
        ("--redis redis://:hunter2@a:99999", "must be redis://"),
        ("--redis redis://a/x", "[/database]"),
        ("--redis redis://:hunter2@a", "--inline-secrets"),
        ("--redis redis://me@a", "names a user"),
        ("--redis redis://a --redis rediss://b", "the same scheme"),
        ("--redis redis://a --redis-ca ca.pem", "must begin rediss://"),
        ("--redis redis://a --redis redis://b --redis-password-env PASSWORD", "health check"),
        (
            &format!("--redis redis://a --redis-password-file {}", saved.path().display()),
            "ends in a line break",
        ),
    ] {
        let text = complaint(&mut envoy(flags));
        assert!(text.contains(expected) && !text.contains("hunter2"), "{flags}: {text}");
    }
}

#[test]
fn fragments_are_what_the_bootstrap_has_for_weir() {
    let mut whole = yaml(&stdout(&mut envoy("--redis redis://a")));
    let fragments = yaml(&stdout(&mut weir(
        "envoy envoy/policy.yaml --wasm weir.wasm --fragments --redis redis://a",
    )));
    assert_eq!(
        fragments["http_filters"][0],
        crate::support::envoy::manager(&mut whole)["http_filters"][0]
    );
    for kind in ["listeners", "clusters"] {
        assert_eq!(
            fragments["static_resources"][kind].as_array().unwrap()[..],
            whole["static_resources"][kind].as_array().unwrap()[1..]
        );
    }
    assert!(
        ["bootstrap_extensions", "layered_runtime"]
            .iter()
            .all(|key| fragments[key] == whole[key] && !whole[key].is_null())
    );
}
