//! `weir import`. Each policy is judged by what `weir test` makes of it.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::process::{error_of, stdout};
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

#[track_caller]
fn assert_matches(text: &str, pattern: &str) {
    assert!(regex_lite::Regex::new(pattern).unwrap().is_match(text), "{text}");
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
        let text = import("ratelimit a --envoy b", [&config, &envoy], error_of);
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
        import("ratelimit a --envoy b", [&config, &canary("")], error_of)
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
        import("ratelimit a --envoy b", [&config, &two], error_of)
            .contains("import one at a time with --listener")
    );
    import("ratelimit a --envoy b --listener in", [&config, &two], stdout);
    assert!(
        import("ratelimit a --envoy b", [&config.replace("shadow_mode", "shadow"), &two], error_of)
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
            error_of,
        );
        assert_matches(&text, expected);
    }
}

#[test]
fn what_the_filter_and_the_service_say_is_kept_or_named() {
    let table = "- {key: user, value: True, rate_limit: {unit: day, requests_per_unit: 1}}
- {key: user, value: 0x1F, rate_limit: {unit: day, requests_per_unit: 2}}";
    let action = BY_USER.replacen('{', "{x_ratelimit_option: DRAFT_VERSION_03, ", 1);
    let envoy = bootstrap("status_on_error: {code: BadGateway}", &everywhere(&action));
    let policy = from_ratelimit(
        table,
        &json!({"kind": "ConfigMap", "data": {"envoy.yaml": envoy}}).to_string(),
    );
    assert_behaves(
        &policy,
        &[
            "{headers: {x-user: 'True'}, expect: {remaining: 0}}",
            "{headers: {x-user: '0x1F'}, expect: {remaining: 1}}",
            "{headers: {x-user: 'true'}, expect: {rules: []}}",
            "{headers: {x-user: '31'}, expect: {rules: []}}",
        ],
    );
    for named in ["`status_on_error`", "`x_ratelimit_option`", "UNAVAILABLE"] {
        assert!(policy.contains(named), "{named}: {policy}");
    }
    assert_eq!(
        yaml(&policy)["rules"][0]["refusal"]["headers"],
        json!({"x-envoy-ratelimited": "true"})
    );

    let unmarked = bootstrap("disable_x_envoy_ratelimited_header: true", &everywhere(BY_USER));
    assert!(!from_ratelimit(table, &unmarked).contains("x-envoy-ratelimited"));
    let (config, unknown) = (
        format!("domain: shop\ndescriptors:\n{table}"),
        bootstrap("newer: 1", &everywhere(BY_USER)),
    );
    assert!(
        import("ratelimit a --envoy b", [&config, &unknown], error_of)
            .contains("newer: has no equal")
    );
}

#[test]
fn a_filter_for_more_workloads_serves_a_service_under_its_short_names() {
    let filter = json!({"applyTo": "HTTP_FILTER", "patch": {"value": manager("", json!({}))["http_filters"][0]}});
    let actions = yaml(&format!(
        "{{applyTo: VIRTUAL_HOST, match: {{routeConfiguration: {{vhost: {{name: 'orders.shop.svc.cluster.local:8080'}}}}}},
         patch: {{operation: MERGE, value: {{rate_limits: [{BY_USER}]}}}}}}"
    ));
    let resources = [(json!({"team": "a"}), filter), (json!({"team": "a", "app": "web"}), actions)].map(|(labels, patch)| {
        json!({"kind": "EnvoyFilter", "spec": {"workloadSelector": {"labels": labels}, "configPatches": [patch]}}).to_string()
    });
    assert_behaves(
        &from_ratelimit(USERS, &resources.join("\n---\n")),
        &[
            "{headers: {x-user: a, host: 'orders:8080'}, expect: {remaining: 1}}",
            "{headers: {x-user: a, host: orders.shop}, expect: {remaining: 0}}",
            "{headers: {x-user: a, host: orders.shop.svc.cluster.local}, expect: refused}",
            "{headers: {x-user: a, host: orders.other}, expect: {rules: []}}",
        ],
    );
}

#[test]
fn spring_s_base_path_profiles_and_placeholders_are_followed_in_yaml_and_in_properties() {
    let in_yaml = "spring.webflux.base-path: /gw\nspring.profiles.include: limits\nshop.burst: 2\n---
spring.config.activate.on-profile: limits
spring.cloud.gateway.routes:
- id: café
  predicates: ['Path=/api/**']
  filters: [{name: RequestRateLimiter, args: {deny-empty-key: no, redis-rate-limiter: {replenishRate: '${RATE:1}', burstCapacity: '${shop.burst}'}}}]";
    let in_properties = "\u{feff}spring.webflux.base-path=/gw\r\nspring.profiles.include: limits\r\nshop.burst = 2\r\n#---\r
spring.config.activate.on-profile=limits
ROUTE.id=café
ROUTE.predicates[0]=Path=/api/**
ROUTE.filters[0].name=RequestRateLimiter
ROUTE.filters[0].args.deny-empty-key=no
ROUTE.filters[0].args.redis-rate-limiter.replenishRate=${RATE:1}
ROUTE.filters[0].args.redis-rate-limiter.burstCapacity=\\\n  ${shop.burst}"
        .replace("ROUTE", "spring.cloud.gateway.routes[0]");
    let folder = TempDir::new().unwrap();
    for (name, text) in [("application.yaml", in_yaml), ("application.PROPERTIES", &in_properties)]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
        let policy = stdout(
            weir(&format!("import spring {name} --key a=header.x-user")).current_dir(&folder),
        );
        assert!(policy.contains("${RATE} is taken to be its default, 1."), "{policy}");
        assert_behaves(
            &policy,
            &[
                "{path: /gw/api/a, headers: {x-user: ada}, expect: {rules: [café], remaining: 1}}",
                "{path: /api/a, headers: {x-user: ada}, expect: {rules: []}}",
                "{path: /gw/api/a, expect: {rules: [], status: 200}}",
            ],
        );
    }
    for (from, to, expected) in [
        ("name: RequestRateLimiter", "name: Quota", "is a limiter of the application's own"),
        ("shop.burst: 2", "shop.burst: '${shop.burst}'", "has placeholders that never end"),
    ] {
        let text = import("spring a --key a=ip", [&in_yaml.replace(from, to), ""], error_of);
        assert!(text.contains(expected), "{text}");
    }
}

const TRAFFIC_POLICIES: &str = "kind: BackendTrafficPolicy
metadata: {name: all, namespace: shop}
spec:
  targetRefs: [{kind: Gateway, name: public}]
  rateLimit:
    global:
      rules:
      - clientSelectors: [{headers: [{name: X-User, type: Distinct}]}, {path: {value: /api}}]
        limit: {requests: 4, unit: Hour}
        cost: {request: {from: Number, number: 2}}
      - clientSelectors: [{path: {type: Exact, value: /chat}}]
        limit: {requests: 1000, unit: Month}
        shared: true
        cost: {request: {from: Number, number: 0}, response: {from: Metadata, metadata: {namespace: ai, key: tokens}}}
---
kind: BackendTrafficPolicy
metadata: {name: search, namespace: shop}
spec:
  targetRefs: [{kind: HTTPRoute, name: search}]
  rateLimit:
    local:
      rules:
      - {limit: {requests: 1, unit: Minute}}
      - {clientSelectors: [{sourceCIDR: {type: Distinct, value: 10.0.0.0/8}}], limit: {requests: 5, unit: Minute}}
";

#[test]
fn envoy_gateway_s_limits_hold_on_the_routes_that_each_policy_wins() {
    let policy = import("envoy-gateway a", [TRAFFIC_POLICIES, ""], stdout);
    assert_behaves(
        &policy,
        &[
            "&ada {path: /api/a, headers: {x-user: ada}, attrs: {route: httproute/shop/app/rule/0/match/0/*}, times: 2, expect: allowed}",
            "{<<: *ada, expect: {refusedBy: all-0}}",
            "{<<: *ada, path: /apis, expect: {rules: []}}",
            "{<<: *ada, headers: {}, expect: {rules: []}}",
            "{<<: *ada, attrs: {route: httproute/shop/app/rule/1/match/0/*}, expect: allowed}",
            "{<<: *ada, times: 1, attrs: {route: httproute/shop/search/rule/0/match/0/*, ip: 192.0.2.1}, expect: {rules: [search-local-0], remaining: 0}}",
            "{<<: *ada, times: 1, attrs: {route: httproute/shop/search/rule/0/match/0/*, ip: 10.0.0.1}, expect: {rules: [search-local-1], remaining: 4}}",
        ],
    );
    let tokens = &yaml(&policy)["rules"][3];
    assert_eq!(
        (&tokens["cost"], &tokens["responseCost"], &tokens["key"]),
        (&json!(0), &json!({"from": "metadata.ai/tokens", "default": 0}), &Value::Null)
    );
    let selected = TRAFFIC_POLICIES.replace(
        "targetRefs: [{kind: HTTPRoute, name: search}]",
        "targetSelectors: [{kind: HTTPRoute, matchLabels: {a.io/b: c}, matchExpressions: [{key: old, operator: DoesNotExist}]}]",
    );
    let routes = [("search", "a.io/b: c"), ("app", "a.io/b: d"), ("past", "a.io/b: c, old: 'yes'")]
        .map(|(name, labels)| format!("{{kind: HTTPRoute, metadata: {{name: {name}, namespace: shop, labels: {{{labels}}}}}}}"));
    assert_eq!(
        yaml(&import("envoy-gateway a b", [&selected, &routes.join("\n---\n")], stdout)),
        yaml(&policy)
    );

    let settings = json!({"kind": "ConfigMap", "data": {"a.yaml": "{kind: EnvoyGateway, rateLimit: {failClosed: true}}"}});
    let closed = import("envoy-gateway a b", [TRAFFIC_POLICIES, &settings.to_string()], stdout);
    assert_eq!(
        [&tokens["onRedisError"], &yaml(&closed)["rules"][3]["onRedisError"]],
        ["allow", "deny"]
    );
}

#[test]
fn what_only_envoy_gateway_can_do_is_an_error_with_its_line() {
    for (from, to, expected) in [
        (
            "name: public}",
            "name: public, sectionName: https}",
            "a:4: .* cannot tell listeners apart",
        ),
        ("name: search}]", "name: search, sectionName: a}]", "a:19: .* not in these files"),
        ("unit: Hour", "unit: Hour, fromMetadata: {key: a}", "a:9: .*fromMetadata: has no equal"),
        ("number: 0", "number: 1", "a:14: .* is a sum of two amounts"),
        ("value: /chat", "value: '/chat?a=1'", "a:11: .* tests the query"),
        ("shared: true", "newer: true", "a:13: .*newer: has no equal"),
        (
            "{path: {value: /api}}",
            "{methods: [{value: GET}, {value: PUT, invert: true}]}",
            "a:8: .* charged twice",
        ),
        ("---\nkind: BackendTrafficPolicy", "---", "a:16: has no `kind`"),
        ("kind: HTTPRoute", "kind: Gateway", "import one at a time with --gateway"),
    ] {
        let text = import("envoy-gateway a", [&TRAFFIC_POLICIES.replace(from, to), ""], error_of);
        assert_matches(&text, expected);
    }
}
