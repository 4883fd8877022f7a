//! Weir merged into a user's own bootstrap, and policies changed under load.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fleet::on_each_topology;
use crate::support::certificates::Authority;
use crate::support::envoy::manager;
use crate::support::load::Load;
use crate::support::process::{error_of, stdout};
use crate::support::*;

/// One listener that verifies tokens, and another with TLS.
fn own_bootstrap(upstream: &Upstream, authority: &Authority, tls_port: u16) -> Value {
    let mut bootstrap = Setup::new("{domain: test, store: local, rules: []}", upstream).bootstrap();
    let verifier = json!({"@type": "type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication"});
    let mut verifier = json!({"name": "jwt", "typed_config": verifier});
    verifier["typed_config"]
        .as_object_mut()
        .unwrap()
        .extend(jwt::authentication().as_object().unwrap().clone());
    manager(&mut bootstrap)["http_filters"][0] = verifier;
    let (mut secure, identity) =
        (bootstrap["static_resources"]["listeners"][0].clone(), authority.issue(&["localhost"]));
    (secure["name"], secure["address"]["socket_address"]["port_value"]) =
        (json!("secure"), json!(tls_port));
    let certificate = json!({"certificate_chain": {"filename": identity.certificate}, "private_key": {"filename": identity.key}});
    secure["filter_chains"][0]["transport_socket"] = json!({"name": "tls", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
        "common_tls_context": {"tls_certificates": [certificate]},
    }});
    bootstrap["static_resources"]["listeners"].as_array_mut().unwrap().push(secure);
    bootstrap
}

/// Without the lists' items that are Weir's.
fn without_weir(value: &Value) -> Value {
    let is_weir_s =
        |item: &&Value| item["name"].as_str().is_some_and(|name| name.starts_with("weir"));
    match value {
        Value::Array(items) => items.iter().filter(|it| !is_weir_s(it)).map(without_weir).collect(),
        Value::Object(fields) => {
            let own = fields.iter().filter(|(name, _)| {
                !["bootstrap_extensions", "layered_runtime"].contains(&name.as_str())
            });
            Value::Object(own.map(|(name, value)| (name.clone(), without_weir(value))).collect())
        }
        other => other.clone(),
    }
}

#[test]
fn weir_is_merged_into_a_bootstrap_twice_and_all_else_is_unchanged() {
    on_each_topology("- {name: user, key: jwt.sub, limit: 9, per: 1h}", |redis, policy| {
        let (upstream, authority, tls_port) = (Upstream::start(), Authority::new(), free_port());
        let (own, folder) =
            (own_bootstrap(&upstream, &authority, tls_port), tempfile::TempDir::new().unwrap());
        let merge = |bootstrap: &str, policy: &str| {
            std::fs::write(folder.path().join("own.yaml"), bootstrap).unwrap();
            std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();
            let mut command = weir();
            command.current_dir(&folder).args([
                "envoy",
                "policy.yaml",
                "--into",
                "own.yaml",
                "--redis",
                &redis[0].url(),
            ]);
            stdout(command.arg("--wasm").arg(project("dist/weir.wasm")))
        };
        let tighter = policy.replace("limit: 9", "limit: 3");
        let twice = merge(&merge(&own.to_string(), policy), &tighter);
        assert_eq!(
            (without_weir(&yaml(&twice)), &twice),
            (own.clone(), &merge(&own.to_string(), &tighter))
        );

        let envoy =
            Setup::new(policy, &upstream).redis(redis[0].url()).patch(move |bootstrap, _| {
                let (admin, address) = (
                    bootstrap["admin"].take(),
                    bootstrap["static_resources"]["listeners"][0]["address"].take(),
                );
                *bootstrap = yaml(&twice);
                (bootstrap["admin"], bootstrap["static_resources"]["listeners"][0]["address"]) =
                    (admin, address);
            });
        let (envoy, ada) = (envoy.start(), json!({"sub": "ada"}));
        assert_eq!(get("/").claiming(ada.clone()).passes(2, &envoy), 2);
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--cacert",
            &authority.root(),
        ]);
        curl.args([
            "-H",
            &format!("authorization: {}", jwt::bearer(ada)),
            &format!("https://localhost:{tls_port}/"),
        ]);
        assert_eq!([stdout(&mut curl), stdout(&mut curl)], ["200", "429"]);
    });
}

#[test]
fn a_hundred_changes_under_load_lose_no_request_and_no_count_and_a_bad_policy_changes_nothing() {
    on_each_topology(
        "- {name: all, algorithm: fixedWindow, limit: 90000000, per: 1d}",
        |redis, policy| {
            let upstream = Upstream::start();
            let envoy = Setup::new(policy, &upstream)
                .redis(redis[0].url())
                .live()
                .workers(2)
                .answering_itself()
                .start();
            let limited =
                |limit: u32| policy.replace("90000000", &(90_000_000 + limit).to_string());
            let load = Load::start(&envoy, 4, &[get("/")], Duration::from_secs(200));
            for change in 1..=100 {
                let reloads = envoy.stat("extension_config_discovery.*config_reload");
                stdout(&mut envoy.applying(&limited(change)));
                eventually(20, "Envoy takes it", || {
                    envoy.stat("extension_config_discovery.*config_reload") > reloads
                });
            }
            let results = load.stop();
            assert_eq!(
                (results.count(200), envoy.stat("listener_(modified|stopped|in_place_updated)")),
                (results.total(), 0)
            );
            let standing =
                yaml(&stdout(&mut envoy.command(&redis[0], "inspect --rule all --json")));
            assert_eq!(
                (&standing["used"], envoy.metric("rule_all_decided_locally")),
                (&json!(results.total()), 0)
            );

            for (bad, cause) in [
                (policy.replace("per: 1d", "per: soon"), "rules[0].per"),
                (policy.replace("name: all,", "name: all, key: body.user,"), "no body reader"),
                (policy.replace("10s", "20s"), "`redis.timeout`"),
            ] {
                assert!(error_of(&mut envoy.applying(&bad)).contains(cause), "{cause}");
            }
            pause(500);
            assert_eq!(get("/").send(&envoy).number("x-ratelimit-limit"), Some(90_000_100));
        },
    );
}

#[test]
fn the_field_that_a_rule_reads_changes_under_load_and_no_request_goes_unread() {
    let policy = |field: &str| {
        patient(&format!(
            "- {{name: a, key: body.{field}, onMissingKey: deny, limit: 9000000, per: 1m}}"
        ))
    };
    let stack = Stack::with(&policy("a"), Setup::live);
    let load = Load::start(
        &stack.envoy,
        4,
        &[post("/", r#"{"a": 1, "b": 2, "c": 3}"#)],
        Duration::from_secs(60),
    );
    ["b", "c", "a", "b"].into_iter().for_each(|field| stack.envoy.apply(&policy(field)));
    let results = load.stop();
    assert_eq!(results.count(200), results.total());
}
