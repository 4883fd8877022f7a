//! `weir envoy`'s flags. The end-to-end tests run what it prints.

use crate::support::process::{error_of, program, stdout};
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
        let text = error_of(&mut envoy(flags));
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

const OWN: &str = "staticResources:
  listeners:
  - name: public
    defaultFilterChain:
      filters:
      - name: http
        typedConfig: &manager
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          useRemoteAddress: yes
          serverName: 1.10
          httpFilters: [{name: router}]
          upgradeConfigs: [{upgradeType: websocket, filters: [{name: router}]}]
  - name: inner
    filterChains: [{filters: [{name: http, typedConfig: {<<: *manager, useRemoteAddress: off}}]}]
";

#[test]
fn into_keeps_a_bootstrap_s_own_spelling_and_refuses_a_rule_that_it_cannot_serve() {
    let (own, mut kept) = (file(OWN), Vec::new());
    let mut merge = |key: &str, flags: &str| {
        let policy = kept.push_mut(file(format!(
            "{{domain: a, rules: {{name: a, key: {key}, limit: 1, per: 1s}}}}"
        )));
        let mut command = weir(&format!("envoy --wasm w --redis redis://a {flags} --into"));
        command.arg(own.path()).arg(policy.path());
        command
    };
    let text = stdout(&mut merge("ip", "--listener public"));
    assert!(
        ["useRemoteAddress: yes\n", "useRemoteAddress: off\n", "serverName: 1.10\n"]
            .iter()
            .all(|it| text.contains(it)),
        "{text}"
    );
    assert!(
        text.matches("vm_id: weir\n").count() == 2 && !text.contains("static_resources"),
        "{text}"
    );
    assert_eq!(stdout(weir("check").arg(file(text).path())), "ok: domain a, 1 rule\n");
    for (key, flags, cause) in [
        ("ip", "", "listener `inner` can choose; set `use_remote_address: true`"),
        ("jwt.sub", "", "`payload_in_metadata: payload`"),
        ("host", "--listener outer", "it has public, inner"),
    ] {
        assert!(error_of(&mut merge(key, flags)).contains(cause), "{cause}");
    }
}

const TERSE: &str = "!ignore anchors: {router: &router {name: router, typed_config: {'@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}}
static_resources:
  listeners:
    name: public
    address: {socket_address: {address: 127.0.0.1, port_value: 0}}
    per_connection_buffer_limit_bytes: 32768
    filter_chains:
      filters:
        name: http
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: public
          route_config: {}
          http_filters: *router
";

#[test]
fn into_reads_what_envoy_reads_says_what_it_changes_and_refuses_to_miss_listeners() {
    let policy = file("{domain: a, store: local, rules: {name: a, limit: 1, per: 1s, llm: {}}}");
    let merge = |own: &str, flags: &str| {
        let mut command = weir(&format!("envoy {flags} --wasm dist/weir.wasm --into"));
        let output = command.arg(file(own).path()).arg(policy.path()).output().unwrap();
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap())
    };
    let [text, warnings] = merge(TERSE, "");
    assert!(text.contains("vm_id: weir\n"), "{text}{warnings}");
    for change in [
        "`per_connection_buffer_limit_bytes` goes from 32768 to 34603008",
        "`initial_stream_window_size` goes from Envoy's default",
    ] {
        assert!(warnings.contains(change), "{warnings}");
    }
    stdout(program("ENVOY", "envoy").args(["--mode", "validate", "--config-yaml", &text]));

    let dynamic = format!("{TERSE}dynamic_resources: {{lds_config: {{ads: {{}}}}}}");
    assert!(
        matches!(merge(&dynamic, ""), [text, error] if text.is_empty() && error.contains("gets listeners by LDS"))
    );
    assert!(merge(&dynamic, "--listener public")[0].contains("vm_id: weir\n"));
}
