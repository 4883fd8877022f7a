//! `weir import`. Each policy is judged by what `weir test` makes of it.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::process::{complaint, stdout};
use crate::support::{ratelimit, yaml};
use crate::{file, weir};

/// The arguments name the files `a` and `b`.
fn import<T>(arguments: &str, files: [&str; 2], run: fn(&mut Command) -> T) -> T {
    let folder = TempDir::new().unwrap();
    ["a", "b"]
        .into_iter()
        .zip(files)
        .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    run(weir(&format!("import {arguments}")).current_dir(&folder))
}

#[track_caller]
fn assert_behaves(policy: &str, steps: &[&str]) {
    let (policy_file, cases) =
        (file(policy), file(format!("name: it\nsteps:\n- {}", steps.join("\n- "))));
    let output = weir("test").arg(policy_file.path()).arg(cases.path()).output().unwrap();
    assert!(
        output.status.success(),
        "{}{policy}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

fn manager(filter: &str, routes: Value) -> Value {
    let mut settings = yaml(&format!("{{domain: shop, {filter}}}"));
    settings["@type"] = json!(ratelimit::FILTER);
    let mut manager =
        json!({"stat_prefix": "a", "http_filters": [{"name": "limit", "typed_config": settings}]});
    let field = if routes.get("route_config_name").is_some() { "rds" } else { "route_config" };
    manager[field] = routes;
    manager
}

fn listener(name: &str, manager: Value) -> Value {
    json!({"name": name, "filter_chains": [{"filters": [{"typed_config": manager}]}]})
}

fn table(host: &str) -> Value {
    json!({"name": "table", "virtual_hosts": [yaml(&format!("{{domains: ['*'], {host}}}"))]})
}

fn bootstrap(filter: &str, host: &str) -> String {
    format!(
        "{:#}",
        json!({"static_resources": {"listeners": [listener("in", manager(filter, table(host)))]}})
    )
}

/// A virtual host's limits, on one route for everything.
fn everywhere(actions: &str) -> String {
    format!("routes: [{{match: {{prefix: /}}, route: {{cluster: app}}}}], rate_limits: [{actions}]")
}

fn from_ratelimit(descriptors: &str, envoy: &str) -> String {
    import(
        "ratelimit a --envoy b",
        [&format!("domain: shop\ndescriptors:\n{descriptors}"), envoy],
        stdout,
    )
}

const BY_USER: &str = "{actions: [{request_headers: {header_name: X-User, descriptor_key: user}}]}";
const USERS: &str = "- {key: user, rate_limit: {unit: minute, requests_per_unit: 2}}
- {key: user, value: 'team-*', rate_limit: {unit: hour, requests_per_unit: 3}}
- {key: user, value: team-ops, rate_limit: {unlimited: true}}
- {key: user, value: 'bot-*', share_threshold: true, rate_limit: {unit: minute, requests_per_unit: 1}}
- {key: user, value: 007, shadow_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
- {key: unused, rate_limit: {unit: day, requests_per_unit: 1}}";

#[test]
fn a_value_beats_a_wildcard_which_beats_a_bare_key_and_windows_follow_the_clock() {
    let policy = from_ratelimit(USERS, &bootstrap("", &everywhere(BY_USER)));
    assert_behaves(
        &policy,
        &[
            "{wait: 45s, headers: {x-user: ada}, times: 2, expect: allowed}",
            "{headers: {x-user: ada}, expect: {refusedBy: user, retryAfter: 15}}",
            "{times: 9, expect: {rules: []}}",
            "{headers: {x-user: team-a}, expect: {remaining: 2}}",
            "{headers: {x-user: team-b}, expect: {remaining: 2}}",
            "{headers: {x-user: team-ops}, expect: {rules: []}}",
            "{headers: {x-user: bot-a}, expect: allowed}",
            "{headers: {x-user: bot-b}, expect: {refusedBy: user-bot}}",
            "{headers: {x-user: '007'}}",
            "{headers: {x-user: '007'}, expect: {wouldRefuse: user-007, status: 200}}",
        ],
    );
    assert_eq!(
        stdout(weir("check --strict").arg(file(&policy).path())),
        "ok: domain shop, 3 rules\n"
    );
    assert!(
        policy.contains("  # user (a:3), sent by b:") && policy.contains("unused (a:8)"),
        "{policy}"
    );
    assert_eq!(policy.matches("A refused request costs nothing").count(), 1);
}

#[test]
fn the_first_route_wins_and_routes_share_a_descriptor_s_counter() {
    let limited = |matches: &str, cost| {
        format!(
            "{{match: {matches}, route: {{cluster: app}}, typed_per_filter_config: {{limit: {{'@type': own, rate_limits: [{{actions: [{{generic_key: {{descriptor_value: api}}}}], hits_addend: {cost}}}]}}}}}}"
        )
    };
    let routes = [
        "{match: {prefix: /api/free, headers: [{name: x-plan, string_match: {exact: pro}}]}, route: {cluster: app}}".to_owned(),
        limited("{path_separated_prefix: /api/bulk}", "{format: '%REQ(x-items)%'}"),
        limited("{prefix: /api/}", "{number: 2}"),
    ];
    let filter = "failure_mode_deny: true, rate_limited_status: {code: ServiceUnavailable}";
    let policy = from_ratelimit(
        "- {key: generic_key, value: api, rate_limit: {unit: hour, requests_per_unit: 9}}",
        &bootstrap(filter, &format!("routes: [{}]", routes.join(","))),
    );
    assert_behaves(
        &policy,
        &[
            "{path: /api/free, headers: {x-plan: pro}, expect: {rules: []}}",
            "{path: /api/free, expect: {remaining: 7}}",
            "{path: /api/bulk/a, headers: {x-items: 6}, expect: {remaining: 1}}",
            "{path: /api/bulk, expect: {rules: []}}",
            "{path: /API/free, expect: {rules: []}}",
            "{path: /api/bulky, expect: {refusedBy: api, status: 503}}",
        ],
    );
    assert_eq!(yaml(&policy)["rules"][0]["onRedisError"], "deny");
}

#[test]
fn nested_descriptors_match_at_their_own_depth_and_one_limit_replaces_another() {
    let header =
        |name| format!("{{request_headers: {{header_name: {name}, descriptor_key: {name}}}}}");
    let actions = format!(
        "{{actions: [{}, {}]}}, {{actions: [{{remote_address: {{}}}}]}}",
        header("kind"),
        header("to")
    );
    let descriptors = "- {key: kind, value: offer, rate_limit: {unit: day, requests_per_unit: 0}, descriptors: [{key: to, rate_limit: {unit: day, requests_per_unit: 5, replaces: [{name: address}]}}]}
- {key: remote_address, rate_limit: {name: address, unit: second, requests_per_unit: 1}}
- {key: remote_address, value: 203.0.113.5, rate_limit: {unit: second, requests_per_unit: 0}}";
    assert_behaves(
        &from_ratelimit(descriptors, &bootstrap("", &everywhere(&actions))),
        &[
            "{headers: {kind: offer, to: a}, times: 5, expect: {rules: [kind-offer-to], status: 200}}",
            "{headers: {kind: offer, to: a}, expect: refused}",
            "{headers: {kind: offer}, expect: {rules: [address], status: 200}}",
            "{attrs: {ip: 203.0.113.5}, expect: refused}",
            "{attrs: {ip: '2001:db8::1'}}",
            "{attrs: {ip: '2001:db8::2'}, expect: allowed}",
        ],
    );
}

#[test]
fn a_config_dump_and_files_as_people_save_them_give_the_bootstrap_s_policy() {
    let rules = |policy: String| yaml(&policy)["rules"].clone();
    let expected = rules(from_ratelimit(USERS, &bootstrap("", &everywhere(BY_USER))));
    let active = listener("in", manager("", json!({"route_config_name": "table"})));
    let draining = listener("in", manager("", table(&everywhere("{actions: [{extension: {}}]}"))));
    let dump = json!({"configs": [
        {"dynamic_listeners": [{"active_state": {"listener": active}, "draining_state": {"listener": draining}}]},
        {"dynamic_route_configs": [{"route_config": table(&everywhere(BY_USER))}]},
    ]}).to_string();
    for envoy in [
        dump.replace("rate_limits", "rateLimits").replace("request_headers", "requestHeaders"),
        format!("\u{feff}{dump}\r\n"),
    ] {
        assert_eq!(rules(from_ratelimit(&USERS.replace('\n', "\r\n"), &envoy)), expected);
    }
    let shadows = rules(import(
        "ratelimit a --envoy b --shadow",
        [&format!("domain: shop\ndescriptors:\n{USERS}"), &dump],
        stdout,
    ));
    assert!(shadows.as_array().unwrap().iter().all(|rule| rule["shadow"] == true));
}

#[test]
fn a_config_map_and_envoy_filters_are_read() {
    let config = "domain: shop\ndescriptors:\n- {key: P, value: /front, rate_limit: {unit: minute, requests_per_unit: 1}}\n\
        - {key: P, value: items, rate_limit: {unit: minute, requests_per_unit: 2}}\n- {key: P, rate_limit: {unit: minute, requests_per_unit: 100}}";
    let config_map = json!({"kind": "List", "items": [{"kind": "Service"}, {"kind": "ConfigMap", "data": {"config.yaml": config}}]});
    let patches = [
        format!("{{applyTo: HTTP_FILTER, patch: {{operation: INSERT_BEFORE, value: {}}}}}", manager("", json!({}))["http_filters"][0]),
        "{applyTo: VIRTUAL_HOST, match: {routeConfiguration: {vhost: {name: ''}}}, patch: {operation: MERGE, value: {rate_limits: [{actions: [{request_headers: {header_name: ':path', descriptor_key: P}}]}]}}}".to_owned(),
        "{applyTo: HTTP_ROUTE, match: {routeConfiguration: {vhost: {name: '*:8080', route: {name: items}}}}, patch: {operation: MERGE, value: {route: {rate_limits: [{actions: [\
         {header_value_match: {descriptor_key: P, descriptor_value: items, headers: [{name: ':path', safe_regex_match: {google_re2: {}, regex: '/items/[1-9]{1,2}'}}]}}]}]}}}}".to_owned(),
    ];
    let filters = patches.map(|patch| format!("{{kind: EnvoyFilter, spec: {{workloadSelector: {{labels: {{istio: gateway}}}}, configPatches: [{patch}]}}}}")).join("\n---\n");
    assert_behaves(
        &import("ratelimit a --envoy b", [&config_map.to_string(), &filters], stdout),
        &[
            "{path: /front, expect: allowed}",
            "{path: /front, expect: refused}",
            "{path: /other, expect: {remaining: 99}}",
            "{path: /items/1, attrs: {route: items}, expect: {remaining: 1}}",
            "{path: /items/22, attrs: {route: items}, expect: {remaining: 0}}",
            "{path: /items/3, attrs: {route: items}, expect: refused}",
            "{path: /items/100, attrs: {route: items}, expect: {rules: []}}",
        ],
    );
}

#[test]
fn what_cannot_be_translated_is_an_error_with_its_place_unless_it_is_accepted() {
    let config = format!(
        "domain: shop\ndescriptors:\n{USERS}\n- {{key: generic_key, quota_mode: true, rate_limit: {{unit: day, requests_per_unit: 1}}}}"
    );
    let with = |other: &str| bootstrap("", &everywhere(&format!("{BY_USER}, {other}")));
    for (envoy, expected) in [
        (
            with("{actions: [{extension: {name: cel}}]}"),
            "actions[0].extension: is an action with no equal",
        ),
        (with("{actions: [{source_cluster: {}}]}"), "give --service-cluster"),
        (
            with("{actions: [{remote_address: {}}], limit: {dynamic_metadata: {}}}"),
            "rate_limits[1].limit: has no equal",
        ),
        (
            with("{actions: [{generic_key: {descriptor_value: a}}]}"),
            "a:9: generic_key: has `quota_mode`",
        ),
        (
            bootstrap("filter_enforced: {default_value: {numerator: 5}}", &everywhere(BY_USER)),
            "filter_enforced: holds for a share",
        ),
    ] {
        let text = import("ratelimit a --envoy b", [&config, &envoy], complaint);
        assert!(
            text.contains(expected)
                && (text.starts_with("error: b:") || text.starts_with("error: a:")),
            "{text}"
        );
        let policy = import("ratelimit a --envoy b --accept-losses", [&config, &envoy], stdout);
        assert!(
            policy.contains("# Not translated:") && yaml(&policy)["rules"][0]["name"] == "user",
            "{policy}"
        );
    }

    let canary = |name| {
        bootstrap("", &everywhere(BY_USER).replace("routes: [", &format!("routes: [{{{name} match: {{prefix: /, runtime_fraction: {{}}}}, direct_response: {{}}}}, ")))
    };
    assert!(
        import("ratelimit a --envoy b", [&config, &canary("")], complaint)
            .contains("give the route a `name`")
    );
    assert_behaves(
        &from_ratelimit(USERS, &canary("name: canary,")),
        &[
            "{headers: {x-user: a}, attrs: {route: canary}, expect: {rules: []}}",
            "{headers: {x-user: a}, expect: {rules: [user]}}",
        ],
    );

    let two = json!({"listeners": [listener("in", manager("", table(&everywhere(BY_USER)))), listener("out", manager("", table(&everywhere(""))))]}).to_string();
    assert!(
        import("ratelimit a --envoy b", [&config, &two], complaint)
            .contains("import one at a time with --listener")
    );
    import("ratelimit a --envoy b --listener in", [&config, &two], stdout);
    assert!(
        import(
            "ratelimit a --envoy b",
            [&config.replace("shadow_mode", "shadow"), &two],
            complaint
        )
        .contains("a:7: descriptors[4].shadow: is no field")
    );
}

const ROUTES: &str = r##"routes:
- {id: health, predicates: ["Path=/api/health"]}
- id: orders
  predicates: ["Path=/api/**", "Method=GET,POST", "Host=**.shop.test", 'Header=X-Plan, \d+']
  filters:
  - StripPrefix=1
  - name: RequestRateLimiter
    args: {key-resolver: "#{@users}", status-code: SERVICE_UNAVAILABLE, redis-rate-limiter.replenishRate: 1, redis-rate-limiter: {burst-capacity: 6, requestedTokens: 3}}
"##;

fn spring(prefix: &str, routes: &str) -> String {
    format!(
        "{prefix}\n{}",
        routes.lines().map(|line| format!("        {line}\n")).collect::<String>()
    )
}

#[test]
fn spring_s_routes_are_read_under_either_prefix() {
    for prefix in
        ["spring:\n  cloud:\n    gateway:", "spring.cloud:\n  gateway.server:\n    webflux:"]
    {
        let policy =
            import("spring a --key users=header.x-user", [&spring(prefix, ROUTES), ""], stdout);
        assert_behaves(
            &policy,
            &[
                "&ada {path: /api, headers: {host: a.shop.test, x-plan: 12, x-user: ada}, expect: {remaining: 3}}",
                "{<<: *ada, path: /api/a/b, expect: {remaining: 0}}",
                "{<<: *ada, expect: {refusedBy: orders, status: 503}}",
                "{<<: *ada, path: /api/health, expect: {rules: []}}",
                "{<<: *ada, method: PUT, expect: {rules: []}}",
                "{<<: *ada, headers: {host: shop.test, x-plan: 1}, expect: {status: 403}}",
            ],
        );
        let explained = stdout(
            weir(
                "explain --path /api --header host:shop.test --header x-plan:1 --header x-user:ada",
            )
            .arg(file(policy).path()),
        );
        assert!(explained.contains("request_rate_limiter.{orders.ada}.tokens"), "{explained}");
    }
}

#[test]
fn spring_s_default_filters_limit_each_route_by_itself_in_the_active_profile() {
    let defaults = "default-filters: [{name: RequestRateLimiter, args: {redis-rate-limiter.replenishRate: 1, deny-empty-key: false}}]\n\
        routes: [{id: rest, order: 1, predicates: ['Path=/**']}, {id: images, predicates: ['Path=/*.png']}]";
    let application = format!(
        "server.port: 80\n---\nspring.config.activate.on-profile: live\n{}",
        spring("spring.cloud.gateway:", defaults)
    );
    assert_behaves(
        &import("spring a --key any=query.user --profile live", [&application, ""], stdout),
        &[
            "{path: '/a.png?user=ada', expect: {rules: [images], status: 200}}",
            "{path: '/b.png?user=ada', expect: refused}",
            "{path: '/a/b.png?user=ada', expect: {rules: [rest], status: 200}}",
            "{expect: {rules: []}}",
        ],
    );
}

#[test]
fn what_only_spring_can_do_is_an_error_with_its_line() {
    for (from, to, expected) in [
        ("@users", "@others", "a:8: .* say what that returns with --key others=ATTRIBUTE"),
        ("Method=GET,POST", "After=2026-01-01T00:00:00Z", "a:5: .* is a predicate with no equal"),
        ("replenishRate: 1", "replenishRate: '${RATE}'", "a:8: .* has a ..placeholder"),
        (
            "redis-rate-limiter.replenishRate",
            "bucket4j-rate-limiter.capacity",
            "a:8: .* has `bucket4j",
        ),
        (r"\d+", "(?=a)b", "a:4.* is not a usable regex"),
    ] {
        let text = import(
            "spring a --key users=ip",
            [&spring("spring.cloud.gateway:", &ROUTES.replace(from, to)), ""],
            complaint,
        );
        assert!(regex_lite::Regex::new(expected).unwrap().is_match(&text), "{text}");
    }
}
