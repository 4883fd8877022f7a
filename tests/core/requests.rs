//! Conditions, keys and amounts, however a request is spelt.

use proptest::collection::vec;
use proptest::prelude::*;
use weir_core::policy::Policy;
use weir_core::request::{Judgement, RejectReason, Request, metadata};
use weir_core::time::Wall;

use crate::fixtures::{Facts, START, policy, request, rule, seeded};

fn applies(policy: &Policy, request: &Facts) -> bool {
    !request.claims(policy).is_empty()
}

fn key(policy: &Policy, request: &Facts) -> u128 {
    request.claim(policy).counter.key.digest
}

#[test]
fn a_path_in_another_case_meets_a_rule_and_escapes_none() {
    let names = |rules: &str, path: &str| {
        let rules = rules.replace("}}, ", "}, limit: 9, per: 1s}, ");
        let claims = request(path).claims(&policy(&format!("{{domain: test, rules: [{rules}]}}")));
        claims
            .iter()
            .map(|it| format!("{}{}", it.counter.rule.name, it.counter.quota.limit))
            .collect::<String>()
    };
    let group =
        "{name: a, group: g, match: {path: {prefix: /free}}}, {name: b, group: g, match: {}}, ";
    for (rules, path, expected) in [
        ("{name: a, match: {path: /login}}, ", "/Login", "a9"),
        ("{name: a, match: {path: {template: '/Users/{id}'}}}, ", "/users/1", "a9"),
        ("{name: a, match: {path: {regex: '/v[0-9]/login'}}}, ", "/V1/LOGIN", "a9"),
        ("{name: a, match: {path: {regex: '/[^A-Z]+'}}}, ", "/login", "a9"),
        ("{name: a, match: {path: {exact: /login, ignoreCase: false}}}, ", "/Login", ""),
        ("{name: a, match: {path: {not: /health}}}, ", "/Health", "a9"),
        ("{name: a, except: {path: /health}}, ", "/Health", "a9"),
        ("{name: a, overrides: [{match: {path: /big},limit: 99}], match: {}}, ", "/Big", "a9"),
        (group, "/free", "a9"),
        (group, "/Free", "a9b9"),
    ] {
        assert_eq!(names(rules, path), expected, "{rules}");
    }
    let by_variable = rule("match: {path: {template: '/t/{id}'}}, key: path.id, limit: 1, per: 1s");
    let [lower, upper, other] =
        ["/t/a", "/T/a", "/t/A"].map(|path| key(&by_variable, &request(path)));
    assert!(lower == upper && lower != other);
}

#[test]
fn every_kind_of_test() {
    let header = |value: &str| request("/").with("x-a", value);
    for (condition, yes, no) in [
        ("{path: /a}", request("/a/?x=1"), request("/a/b")),
        ("{path: {prefix: /café/}}", request("/caf%c3%a9/1"), request("/café")),
        ("{path: {suffix: .PDF, ignoreCase: true}}", request("/a.pdf"), request("/a.pdf.txt")),
        ("{path: {template: '/u/{id}/x'}}", request("/u/7/x/"), request("/u//x")),
        ("{path: {regex: '/v[0-9]|/w'}}", request("/v1"), request("/v1/w")),
        ("{method: [post, PUT]}", request("/").with(":method", "POST"), request("/")),
        (
            "{host: {suffix: .Example.com}}",
            request("/").with(":authority", "A.example.COM.:1"),
            request("/").with(":authority", "example.com"),
        ),
        (
            "{ip: [10.0.0.0/8, '2001:db8::/32']}",
            request("/").from("[::ffff:10.1.1.1]:1"),
            request("/").from("11.0.0.1:1"),
        ),
        ("{ip: 192.0.2.0/25}", request("/"), request("/").from("192.0.2.200:1")),
        ("{header.X-A: 10.0}", header("10"), header("10.0")),
        ("{header.x-a: true}", header("true"), header("True")),
        ("{header.x-a: {exact: ÄB, ignoreCase: true}}", header("äb"), header("ab")),
        ("{header.x-a: {present: true}}", header(""), request("/")),
        ("{header.x-a: {present: false}}", request("/"), header("1")),
        ("{query.q: {regex: 'a.*'}}", request("/?q=a%0Ab"), request("/?Q=a")),
        (
            "{cookie.s: 1}",
            request("/").with("cookie", "s=1; s=2"),
            request("/").with("cookie", "s=2; s=1"),
        ),
        ("{path: {template: '/t/{id}/**'}}", request("/t/7"), request("/t/")),
        ("{path: {template: '/T/**', ignoreCase: true}}", request("/t/a/b"), request("/ta")),
        ("{header.x-a: {contains: BÖT, ignoreCase: true}}", header("a-böt/1"), header("bot")),
        ("{header.x-a: {not: [a, {prefix: b}]}}", request("/"), header("bc")),
        ("{ip: {not: 10.0.0.0/8}}", request("/"), request("/").from("[64:ff9b::10.0.0.1]:1")),
        ("{path: /a, method: GET}", request("/a"), request("/a").with(":method", "PUT")),
        ("[{path: /a}, {header.x-a: 1}]", header("1"), header("2")),
    ] {
        let policy = rule(&format!("limit: 1, per: 1s, match: {condition}"));
        assert_eq!((applies(&policy, &yes), applies(&policy, &no)), (true, false), "{condition}");
    }
}

#[test]
fn doubt_about_a_request_goes_against_it() {
    let exempting =
        rule("limit: 1, per: 1s, except: [{path: {prefix: /public/}}, {header.x-plan: pro}]");
    assert!(
        !applies(&exempting, &request("/public/a"))
            && !applies(&exempting, &request("/").with("x-plan", "pro"))
    );
    for path in [
        "/public/../admin",
        "/public/%2e%2e/admin",
        "/public/..;/admin",
        "/public/..%2Fadmin",
        "/public/..\\admin",
    ] {
        assert!(applies(&exempting, &request(path)), "{path}");
    }
    let both = request("/").with("x-plan", "pro").with("x-plan", "free");
    assert!(applies(&exempting, &both));
    assert!(applies(&rule("limit: 1, per: 1s, match: {header.x-plan: free}"), &both));
    let overriding = rule("limit: 1, per: 1s, overrides: {match: {header.x-plan: pro}, limit: 9}");
    assert_eq!(both.claim(&overriding).counter.quota.limit, 1);
}

#[test]
fn a_missing_part_of_a_key_affects_only_its_own_rule() {
    let rules = ["share", "skip", "deny"].map(|it| {
        format!("{{name: {it}, key: [header.a, header.b], onMissingKey: {it}, limit: 1, per: 1s}}")
    });
    let policy = policy(&format!(
        "{{domain: test, rules: [{}, {{name: other, key: header.a, limit: 1, per: 1s}}]}}",
        rules.join(",")
    ));
    let facts = request("/").with("a", "1");
    let (claims, rejections) = Request::new(&policy, &facts).claims(Wall(START));
    assert_eq!(claims.iter().map(|claim| claim.counter.rule.id.0).collect::<Vec<_>>(), [0, 3]);
    assert!(
        matches!(&rejections[..], [it] if it.rule.id.0 == 2 && it.reason == RejectReason::Missing("header.b".parse().unwrap()))
    );
    assert_ne!(key(&policy, &facts), key(&policy, &request("/").with("b", "1")));
}

#[test]
fn a_bad_number_is_never_a_free_request() {
    let policy = rule(
        "per: 1s, limit: {from: header.n, default: 7, max: 50}, cost: {from: header.n, default: 3, max: 20}",
    );
    let bad = ["0", "-1", "1.5", "1e99", "abc", "", "+5", "5 5"].map(|text| (text, 7, 3));
    for (text, limit, cost) in
        bad.into_iter().chain([("12", 12, 12), ("99999999999999999999999999", 50, 20)])
    {
        let claim = request("/").with("n", text).claim(&policy);
        assert_eq!(
            (claim.counter.quota.limit, claim.counter.quota.capacity, claim.cost.0),
            (limit, limit, cost),
            "{text}"
        );
    }
}

#[test]
fn the_first_override_wins_and_shares_the_counter() {
    let policy = rule(
        "limit: 1, burst: 3, per: 1s, overrides: [{match: {query.p: a}, unlimited: true}, {match: {query.p: [a, b]}, limit: 5},
         {match: {query.p: {regex: .}}, limit: 6, burst: 9}]",
    );
    assert_eq!(request("/?p=a").judged(&policy), Judgement::Unlimited { by_override: 0 });
    let counters = ["/?p=b", "/?p=c", "/"].map(|path| request(path).claim(&policy).counter);
    assert_eq!(
        counters.each_ref().map(|it| (it.quota.limit, it.quota.capacity)),
        [(5, 5), (6, 9), (1, 3)]
    );
    assert!(counters.iter().all(|counter| counter.key == counters[0].key));
}

#[test]
fn the_client_is_the_last_valid_entry_past_the_trusted_ones() {
    let behind = policy(
        "{domain: test, clientIp: {trustedProxies: 10.0.0.0/8, ipv6Prefix: 48}, rules: {name: a, key: ip, limit: 1, per: 1s}}",
    );
    for (forwarded, client) in [
        ("6.6.6.6, 1.2.3.4, 10.0.0.1", "1.2.3.4"),
        ("1.2.3.4:443,10.0.0.1", "1.2.3.4"),
        ("1.2.3.4, junk, 10.0.0.2, 10.0.0.1", "10.0.0.2"),
        ("[2001:db8:0:1::1], ::ffff:10.0.0.1", "2001:DB8:0:2::2"),
        ("junk", "192.0.2.1"),
    ] {
        assert_eq!(
            key(&behind, &request("/").with("x-forwarded-for", forwarded)),
            key(&behind, &request("/").from(client))
        );
    }
    let direct = rule("key: ip, limit: 1, per: 1s");
    assert_eq!(
        key(&direct, &request("/").with("x-forwarded-for", "1.2.3.4")),
        key(&direct, &request("/"))
    );
}

thread_local! {
    static ON_PATH: Policy = policy("{domain: test, rules: [
        {name: exact, match: {path: /api/users/me}, key: path, limit: 1, per: 1s},
        {name: prefix, match: {path: {prefix: /api/users/}}, limit: 1, per: 1s},
        {name: template, match: {path: {template: '/api/users/{id}'}}, key: endpoint, limit: 1, per: 1s}]}");
    static ON_PAIR: Policy = rule("key: [query.a, query.b], limit: 1, per: 1s");
    static ON_ALL: Policy = {
        let names = "ip method host path route bearer principal header.a query.a cookie.a jwt.a metadata.a/b".split(' ');
        let tests = ["{prefix: /a}", "{suffix: A, ignoreCase: true}", "{regex: '.*a.*'}", "/a", "{present: false}"];
        let rules = names.flat_map(|name| tests.map(|test| (name, if name == "ip" { "0.0.0.0/1" } else { test })));
        let rules = rules.enumerate().map(|(place, (name, test))| {
            format!("{{name: r{place}, match: {{{name}: {test}}}, key: {name}, per: 1s, limit: {{from: {name}, default: 1}}}}")
        });
        policy(&format!("{{domain: test, clientIp: {{trustedProxies: 192.0.2.1}}, rules: [{}]}}", rules.collect::<Vec<_>>().join(",")))
    };
}

/// Escapes some of the bytes, in either letter case.
fn escape(bytes: &[u8], random: &mut fastrand::Rng) -> String {
    let spell = |byte: &u8| match random.u8(..4) {
        0 | 1 if byte.is_ascii_alphanumeric() => char::from(*byte).to_string(),
        1 if *byte == b' ' => "+".to_owned(),
        2 => format!("%{byte:02x}"),
        _ => format!("%{byte:02X}"),
    };
    bytes.iter().map(spell).collect()
}

fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        vec(any::<u8>(), 0..3),
        "/a|a=|[/%;?#&=,.:\\\\\" \\[]|%2[eEfF]|Bearer |1\\.1\\.1\\.1".prop_map(String::into_bytes)
    ];
    vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_spelling_of_a_path_dodges_a_rule(seed: u64, is_lenient: bool, query in "(\\?.{0,5})?") {
        let mut random = fastrand::Rng::with_seed(seed);
        let separators: &[&str] = if is_lenient { &["/", "/;v=1/", "/x/..;/", "/%2F", "/\\"] } else { &["/", "//", "/./", "/x/../", "/x/%2E%2e/"] };
        let separator = separators[random.usize(..separators.len())];
        let path: String = ["api", "users", "me"].map(|it| format!("{separator}{}", escape(it.as_bytes(), &mut random))).concat();
        ON_PATH.with(|policy| {
            let (plain, spelt) = (request("/api/users/me").claims(policy), request(path + &query).claims(policy));
            assert_eq!(spelt.len(), 3);
            assert_eq!(spelt[usize::from(is_lenient)..], plain[usize::from(is_lenient)..]);
        });
    }

    #[test]
    fn keys_are_equal_exactly_when_their_values_are(seed: u64, bytes in awkward_bytes(), cuts: [prop::sample::Index; 2], last: [u8; 2]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let [first, second] = [0, 1].map(|side| {
            let (a, b) = bytes.split_at(cuts[side].index(bytes.len() + 1));
            (a.to_vec(), [b, &[last[side] | 0xfe]].concat())
        });
        let mut key_of = |(a, b): &(Vec<u8>, Vec<u8>)| {
            let path = format!("/?b={}&{}={}", escape(b, &mut random), escape(b"a", &mut random), escape(a, &mut random));
            ON_PAIR.with(|policy| key(policy, &request(path)))
        };
        prop_assert_eq!(key_of(&first), key_of(&first));
        prop_assert_eq!(key_of(&first) == key_of(&second), first == second);
    }

    #[test]
    fn any_bytes_are_judged_and_the_index_misses_no_rule(values in vec(awkward_bytes(), 11), others in vec(awkward_bytes(), 0..3)) {
        let names = [":path", ":method", ":authority", "authorization", "authorization", "a", "a", "cookie", "x-forwarded-for"];
        let headers = names.iter().zip(&values).filter(|(_, value)| !value.is_empty());
        let mut facts = Facts { peer: values[9].clone(), others, ..Facts::default() };
        headers.for_each(|(name, value)| facts.headers.add(name, value));
        ON_ALL.with(|policy| {
            let request = Request::new(policy, &facts);
            let (claims, rejections) = request.claims(Wall(START));
            let matching = policy.rules.iter().filter(|rule| request.mismatches(&rule.matches, Default::default()).count() < rule.matches.alternatives.len());
            assert_eq!(claims.len() + rejections.len(), matching.count());
            assert!(claims.iter().all(|claim| claim.counter.quota.limit > 0));
        });
        prop_assert!(metadata::lookup(&values[10].clone().into(), &["a", "0"]).values.len() <= values[10].len());
    }
}

#[test]
fn an_ipv6_address_that_carries_an_ipv4_client_is_that_client() {
    let policy = rule("key: ip, limit: 1, per: 1s");
    let of = |peer: &str| key(&policy, &request("/").from(peer));
    for carrier in [
        "64:ff9b::192.0.2.1",
        "::ffff:0:192.0.2.1",
        "::192.0.2.1",
        "2002:c000:201:7::1",
        "2001:0:4136:e378:8000:63bf:3fff:fdfe",
    ] {
        assert_eq!(of(carrier), of("192.0.2.1"), "{carrier}");
    }
    assert_ne!(of("64:ff9b:1::192.0.2.1"), of("64:ff9b:1::192.0.2.2"));
}

#[test]
fn a_key_part_can_ignore_case_or_take_a_network() {
    let policy = rule(
        "key: [{from: query.u, ignoreCase: true}, {firstOf: [bearer, ip], ipv4Prefix: 24}], limit: 1, per: 1s",
    );
    let of = |user: &str, peer: &str| key(&policy, &request(format!("/?u={user}")).from(peer));
    assert_eq!(of("stra%C3%9Fe", "192.0.2.1"), of("+STRASSE%C2%A0%00", "192.0.2.200"));
    assert_ne!(of("a", "192.0.2.1"), of("a", "192.0.3.1"));
    assert_ne!(of("%FF", "192.0.2.1"), of("%FE", "192.0.2.1"));
}

#[test]
fn a_path_variable_is_decoded_and_has_one_value() {
    let policy =
        rule("match: {path: {template: '/t/{tenant}/**'}}, key: path.tenant, limit: 1, per: 1s");
    assert_eq!(key(&policy, &request("/t/a@b/x")), key(&policy, &request("//t/%61%40b")));
    assert_ne!(key(&policy, &request("/t/a/x")), key(&policy, &request("/t/b/x")));
    assert!(matches!(
        request("/t/a;1/x").judged(&policy),
        Judgement::Rejects(RejectReason::Ambiguous(_))
    ));
}

#[test]
fn each_period_has_the_counter_that_it_would_have_alone() {
    for key in ["ip", "[]"] {
        let names = |fields: &str| -> Vec<Vec<u8>> {
            let claims = request("/").claims(&rule(&format!("key: {key}, {fields}")));
            claims
                .iter()
                .map(|claim| weir_core::redis::keys::counter_name(&claim.counter))
                .collect()
        };
        let alone = [names("limit: 1, per: 1s"), names("limit: 1, per: 1m")].concat();
        assert_eq!(names("limits: [{limit: 2, per: 1s}, {limit: 9, per: 60s}]"), alone);
        assert_eq!(
            names(
                "limit: 1, per: 1s, overrides: {match: {path: /}, limits: [{limit: 3, per: 1m}]}"
            ),
            alone[1..]
        );
    }
}

#[test]
fn only_the_first_enforced_rule_of_a_group_counts() {
    let rules = [
        "shadow: true",
        "match: {path: /b}",
        "key: query.c, onMissingKey: skip",
        "key: ip",
        "shadow: true",
    ];
    let rules = rules
        .iter()
        .zip(0..)
        .map(|(fields, n)| format!("{{name: r{n}, group: g, limit: 1, per: 1s, {fields}}}"));
    let policy =
        policy(&format!("{{domain: test, rules: [{}]}}", rules.collect::<Vec<_>>().join(",")));
    let applying = |path| {
        request(path).claims(&policy).iter().map(|it| it.counter.rule.id.0).collect::<Vec<_>>()
    };
    assert_eq!(["/b?c=1", "/?c=1", "/"].map(applying), [[0, 1], [0, 2], [0, 3]]);
}

#[test]
fn a_header_names_the_client_only_from_a_trusted_peer() {
    let policy = policy(
        "{domain: test, clientIp: {trustedProxies: [10.0.0.0/8, 10.1.0.0/16, '::1'], header: CF-Connecting-IP}, rules: {name: a, key: ip, limit: 1, per: 1s}}",
    );
    let of = |peer, told| key(&policy, &request("/").from(peer).with("cf-connecting-ip", told));
    assert_eq!(of("10.2.0.1", "203.0.113.7"), of("203.0.113.7", "198.51.100.1"));
    assert_eq!(of("10.2.0.1", "junk"), key(&policy, &request("/").from("10.2.0.1")));
}

#[test]
fn with_a_min_of_0_a_limit_of_0_refuses() {
    let limit = |min: u8, given| {
        request("/")
            .with("n", given)
            .claim(&rule(&format!("per: 1s, limit: {{from: header.n, default: 7, min: {min}}}")))
            .counter
            .quota
            .limit
    };
    assert_eq!([limit(0, "0"), limit(1, "0"), limit(5, "4"), limit(5, "5")], [0, 7, 7, 5]);
}

proptest::proptest! {
    #![proptest_config(crate::fixtures::seeded(500))]

    #[test]
    fn a_shown_client_is_one_harmless_word_that_names_it(first: Vec<u8>, second: String, choice in 0..2_u8, repeats in 1..30_usize) {
        let policy = rule("key: [query.a, {firstOf: [query.b, 'query.c,=d']}], showKey: true, limit: 1, per: 1s");
        let rule = &policy.rules[0];
        let key = weir_core::request::Key::new(rule, &[(0, first), (choice, second.repeat(repeats).into_bytes())]);
        let text = key.text(rule);
        assert!(text.len() <= 256 && !text.contains(|it: char| it.is_control() || it.is_whitespace() || "\"\\\u{202e}".contains(it)), "{text}");
        assert_eq!(weir_core::request::Key::from_text(rule, &text).map(|it| it.digest), Some(key.digest), "{text}");
    }
}

#[test]
fn as_a_key_a_path_s_spellings_are_one_client_unless_names_must_last() {
    let clients = |fields: &str| {
        let policy = rule(&format!("limit: 1, per: 1s, {fields}"));
        let keys = ["/a", "/A", "/a/", "/a;x", "/b"]
            .map(|path| request(path).claim(&policy).counter.key.digest);
        (std::collections::BTreeSet::from(keys).len(), keys[0])
    };
    let (count, plain) = clients("key: path");
    assert_eq!(count, 2);
    for fields in ["key: {from: path, ignoreCase: false}", "key: path, adjustable: true"] {
        assert_eq!(clients(fields), (5, plain), "{fields}");
    }
}

#[test]
fn a_rule_on_get_counts_head_and_an_exception_for_get_does_not_spare_it() {
    let head = request("/").with(":method", "HEAD");
    for (fields, is_counted) in [
        ("match: {method: GET}", true),
        ("match: {method: {regex: GET|PUT}}", true),
        ("match: {method: POST}", false),
        ("match: {method: {exact: GET, ignoreCase: false}}", false),
        ("except: {method: GET}", true),
    ] {
        assert_eq!(
            applies(&rule(&format!("limit: 1, per: 1s, {fields}")), &head),
            is_counted,
            "{fields}"
        );
    }
}
