//! Fields of a request's body, however it is spelt and wherever it is cut.

use std::io::Read;

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use weir_core::policy::Policy;
use weir_core::request::Request;
use weir_core::time::Wall;

use crate::fixtures::{START, policy, request, seeded};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=\"b\"";

const CODINGS: [&str; 3] = ["gzip", "deflate", "zstd"];

thread_local! {
    static BY_EMAIL: Policy = policy("{domain: test, body: {maxBytes: 200KiB}, rules: {name: a, key: body./user/0/email, limit: 9, per: 1s}}");
    static BY_USER: Policy = policy("{domain: test, body: {maxBytes: 200KiB}, rules: [
        {name: user, key: body.user, limit: 9, per: 1s}, {name: all, limit: 9, per: 1s}]}");
}

/// The digest and cost of each claim on the first rule, in order of digest, or the status that rejects it.
fn read(
    path: &str,
    content_type: &str,
    body: &[u8],
    chunk: usize,
) -> Result<Vec<(u128, i64)>, u32> {
    BY_USER.with(|policy| {
        let facts = request(path).with("content-type", content_type).with_body(policy, body, chunk);
        let (claims, rejections) = Request::new(policy, &facts).claims(Wall(START));
        let (by_user, others): (Vec<_>, Vec<_>) =
            claims.iter().partition(|claim| claim.counter.rule.id.0 == 0);
        assert!(
            matches!(others[..], [once] if once.cost.0 == 1),
            "a rule that reads no body counts a batch once"
        );
        let mut found: Vec<_> =
            by_user.iter().map(|claim| (claim.counter.key.digest, claim.cost.0)).collect();
        found.sort_unstable();
        rejections.first().map_or(Ok(found), |rejection| Err(rejection.reason.status()))
    })
}

/// The digest of the one claim on a nested field, or the status that rejects it.
fn read_nested(content_type: &str, coding: &str, body: &[u8], chunk: usize) -> Result<u128, u32> {
    BY_EMAIL.with(|policy| {
        let facts =
            request("/").with("content-type", content_type).with("content-encoding", coding);
        let (claims, rejections) =
            Request::new(policy, &facts.with_body(policy, body, chunk)).claims(Wall(START));
        rejections
            .first()
            .map_or_else(|| Ok(claims[0].counter.key.digest), |it| Err(it.reason.status()))
    })
}

fn compress(coding: &str, body: &[u8]) -> Vec<u8> {
    let (mut bytes, level) = (Vec::new(), flate2::Compression::fast());
    match coding {
        "gzip" => flate2::read::GzEncoder::new(body, level).read_to_end(&mut bytes),
        "deflate" => flate2::read::ZlibEncoder::new(body, level).read_to_end(&mut bytes),
        _ => {
            return ruzstd::encoding::compress_to_vec(
                body,
                ruzstd::encoding::CompressionLevel::Fastest,
            );
        }
    }
    .unwrap();
    bytes
}

#[test]
fn a_compressed_body_is_bounded_by_what_it_expands_to_and_must_be_one_piece() {
    for coding in CODINGS {
        let padded = |size: usize| format!(r#"{{"a": "{}"}}"#, "a".repeat(size - 9));
        let read = |body: &[u8]| read_nested(JSON, coding, body, 999).err();
        assert_eq!(
            [200 << 10, (200 << 10) + 1].map(|it| read(&compress(coding, padded(it).as_bytes()))),
            [None, Some(413)]
        );
        assert_eq!(
            [read(&compress(coding, b"{}").repeat(2)), read(b"{}")],
            [Some(400); 2],
            "{coding}"
        );
    }
    assert_eq!(
        ["br", "gzip, gzip"].map(|coding| read_nested(JSON, coding, b"{}", 9)),
        [Err(415); 2]
    );
}

fn part(head: &str, value: &str) -> String {
    format!("--b\r\nContent-Disposition: form-data; {head}\r\n\r\n{value}\r\n")
}

#[test]
fn every_spelling_that_a_back_end_accepts_is_the_same_user() {
    let ada = read("/", JSON, r#"{"user": "adé"}"#.as_bytes(), 99);
    assert_ne!(ada, read("/", JSON, b"{}", 99));
    for (path, content_type, body) in [
        (
            "/",
            "text/plain",
            "\u{feff} {\"x\": {\"user\": 1}, \"\\u0055\u{17f}er\": \"ad\\u00e9\"}\n".to_owned(),
        ),
        ("/", "", r#"[{"user": "adé", "user": "adé"}]"#.to_owned()),
        ("/", FORM, r#"{"user": "adé"}"#.to_owned()),
        (
            "/",
            "Application/X-WWW-Form-Urlencoded; charset=UTF-8",
            "a=user&&+%55ser=ad%C3%A9&b".to_owned(),
        ),
        ("/?user=ad%C3%A9", FORM, "a=1".to_owned()),
        (
            "/",
            MULTIPART,
            part("name=file; filename=\"a;name=user\"", "--\r\n-b")
                + &part("NAME=\"us\\er\"", "adé")
                + "--b--\r\n",
        ),
        (
            "/",
            MULTIPART,
            ("preamble\r\n".to_owned() + &part("name=user", "adé") + "--b--").replace('\r', ""),
        ),
    ] {
        (1..=body.len()).for_each(|chunk| {
            assert_eq!(read(path, content_type, body.as_bytes(), chunk), ada, "{body} by {chunk}")
        });
    }
    assert_eq!(read("/", JSON, br#"{"user": 1.0e1}"#, 3), read("/", FORM, b"user=10", 3));
    assert_eq!(read("/", JSON, b"", 1), read("/", JSON, b"[]", 1));
}

#[test]
fn what_cannot_be_read_for_certain_is_refused() {
    let users = (0..1100).map(|user| json!({"user": user})).collect::<Value>().to_string();
    for (path, content_type, body, status) in [
        ("/", JSON, r#"{"user": "a", "USER": "b"}"#.to_owned(), 400),
        ("/", JSON, r#"{"user": "a", "user": null}"#.to_owned(), 400),
        ("/", JSON, r#"{"user": "a"} {"user": "b"}"#.to_owned(), 400),
        ("/", JSON, r#"{"user": "a""#.to_owned(), 400),
        ("/", JSON, "{\0\"\0".to_owned(), 400),
        ("/", JSON, "[".repeat(257) + &"]".repeat(257), 400),
        ("/", FORM, "user=a&user=b".to_owned(), 400),
        ("/?user=a", FORM, "user=b".to_owned(), 400),
        ("/", FORM, r#"{"user": "a", "x": "&user=b&"}"#.to_owned(), 400),
        ("/", MULTIPART, part("name=user", "a"), 400),
        ("/", MULTIPART, part("name=user; name=x", "a") + "--b--", 400),
        ("/", MULTIPART, "--b--\r\n".to_owned() + &part("name=user", "a") + "--b--", 400),
        (
            "/",
            MULTIPART,
            part("name=user\r\nContent-Transfer-Encoding: quoted-printable", "=61") + "--b--",
            415,
        ),
        ("/", "application/json; charset=utf-16", "{}".to_owned(), 415),
        ("/", JSON, format!("{{\"x\": \"{}\"}}", "a".repeat(300_000)), 413),
        ("/", FORM, format!("user={}", "+".repeat(70_000)), 413),
        ("/", JSON, users, 413),
    ] {
        assert_eq!(read(path, content_type, body.as_bytes(), 1000), Err(status), "{body:.80}");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_batch_costs_what_its_elements_do_one_by_one(users in vec("[ab\"é\\\\]{0,2}", 1..8), chunk in 1..30_usize) {
        let elements: Vec<Value> = users.iter().map(|user| json!({"other": [{"user": 1}], "user": user})).collect();
        let mut expected = std::collections::BTreeMap::new();
        for element in &elements {
            *expected.entry(read("/", JSON, element.to_string().as_bytes(), 99).unwrap()[0].0).or_insert(0) += 1;
        }
        prop_assert_eq!(read("/", JSON, format!("{:#}", json!(elements)).as_bytes(), chunk), Ok(expected.into_iter().collect()));
    }

    #[test]
    fn a_nested_field_is_the_same_in_json_and_in_any_spelling_of_a_form(
        email in "[a-z@.]{1,9}",
        name in "(user|USER|\\[user\\])(\\[0\\]|%5B0%5D|\\.0)(\\[email\\]|%5bEmail%5d|\\.email)",
        other in "x(user|0|email|\\[|\\]|\\.|%5B){0,5}x",
        chunk in 1..20_usize,
    ) {
        let json = read_nested(JSON, "", json!({"user": [{"email": email}]}).to_string().as_bytes(), chunk);
        prop_assert_eq!(read_nested(FORM, "", format!("{other}=z&{name}={email}").as_bytes(), chunk), json);
        let name = percent_encoding::percent_decode_str(&name).decode_utf8_lossy();
        let parts = part(&format!("name=\"{name}\""), &email) + "--b--";
        prop_assert_eq!(read_nested(MULTIPART, "", parts.as_bytes(), chunk), json);
    }

    #[test]
    fn a_compressed_body_is_read_as_the_plain_one_and_a_damaged_one_does_no_harm(
        coding in prop::sample::select(CODINGS.as_slice()),
        email in "[a-c]{1,300}",
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        chunk in 1..40_usize,
    ) {
        let plain = json!({"user": [{"email": email}]}).to_string();
        let mut body = compress(coding, plain.as_bytes());
        prop_assert_eq!(read_nested(JSON, coding, &body, chunk), read_nested(JSON, "", plain.as_bytes(), 99));
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
        prop_assert_eq!(read_nested(JSON, coding, &body, chunk), read_nested(JSON, coding, &body, usize::MAX));
    }

    #[test]
    fn a_damaged_body_gives_one_answer_wherever_it_is_cut(kind in 0..3_usize, damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3), chunk in 1..20_usize) {
        let bodies = [r#"[{"user": "a\n", "b": [-1.5e3, true]}, null]"#.to_owned(), "a=1&user=%61+b".to_owned(), part("name=a", "1") + &part("name=\"user\"", "a") + "--b--"];
        let (content_type, mut body) = ([JSON, FORM, MULTIPART][kind], bodies[kind].clone().into_bytes());
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
        let whole = read("/", content_type, &body, usize::MAX);
        prop_assert!(kind != 0 || whole.is_ok() || serde_json::from_slice::<Value>(&body).is_err());
        prop_assert_eq!(read("/", content_type, &body, chunk), whole);
    }
}

#[test]
fn the_query_fills_in_what_a_body_lacks_and_must_not_contradict_it() {
    let ada = read("/", JSON, br#"{"user": "ada"}"#, 9);
    for body in ["{}", r#"{"user": null}"#, r#"{"user": "ada"}"#] {
        assert_eq!(read("/?user=ada", JSON, body.as_bytes(), 9), ada, "{body}");
    }
    for body in [r#"{"user": "bob"}"#, r#"[{"user": "ada"}, {"user": "bob"}]"#] {
        assert_eq!(read("/?user=ada", JSON, body.as_bytes(), 9), Err(400), "{body}");
    }
}

#[test]
fn a_graphql_operation_is_read_in_an_upload_and_by_itself() {
    let policy = policy(
        "{domain: test, rules: {name: a, limit: 99, per: 1s, overrides: {match: {body.query: {contains: mutation}}, cost: 10}}}",
    );
    let upload = |operations| {
        part("name=operations", operations) + &part("name=0; filename=a", "{") + "--b--"
    };
    for (content_type, body, cost) in [
        (MULTIPART, upload(r#"{"query": "mutation {a}"}"#), 10),
        (MULTIPART, upload(r#"[{"query": "mutation {a}"}, {"query": "{a}"}]"#), 11),
        (MULTIPART, upload(r#"{"query": "{a}"}"#), 1),
        ("application/graphql", "mutation {a}".to_owned(), 10),
        ("application/graphql", "{a}".to_owned(), 1),
    ] {
        for chunk in [1, 7, 999] {
            let facts = request("/").with("content-type", content_type).with_body(
                &policy,
                body.as_bytes(),
                chunk,
            );
            let claims = facts.claims(&policy);
            assert_eq!(claims.iter().map(|it| it.cost.0).sum::<i64>(), cost, "{body} {chunk}");
        }
    }
}

#[test]
fn in_a_batch_a_client_has_the_key_that_it_has_alone_and_hashing_is_bounded() {
    let batch = Value::from_iter((0..1024).map(|it| json!({"user": it}))).to_string();
    let keys = |key: &str, length: usize, body: &str| {
        let policy =
            policy(&format!("{{domain: test, rules: {{name: a, key: {key}, limit: 9, per: 1s}}}}"));
        let facts =
            request("/").with("a", "x".repeat(length)).with_body(&policy, body.as_bytes(), 999);
        let (claims, rejections) = Request::new(&policy, &facts).claims(Wall(START));
        let digests: Vec<_> = claims.iter().map(|it| it.counter.key.digest).collect();
        rejections.first().map_or(Ok(digests), |it| Err(it.reason.status()))
    };
    let together = keys("[header.a, body.user]", 58_000, &batch).unwrap();
    assert_eq!(together.len(), 1024);
    let header = "x".repeat(58_000);
    assert!(
        together.contains(&weir_core::stored::digest::of_parts(&[(0, header.as_str()), (0, "7")]))
    );
    assert_eq!(
        [99, 58_000].map(|it| keys("[body.user, header.a]", it, &batch).err()),
        [None, Some(413)]
    );
}
