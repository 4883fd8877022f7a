//! Fields of a request's body, however it is spelt and wherever it is cut.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use weir::policy::Policy;
use weir::request::Request;
use weir::time::Wall;

use crate::fixtures::{START, policy, request, seeded};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=\"b\"";

thread_local! {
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
        rejections.first().map_or(Ok(found), |rejection| Err(rejection.objection.status()))
    })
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
    fn a_damaged_body_gives_one_answer_wherever_it_is_cut(kind in 0..3_usize, damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..3), chunk in 1..20_usize) {
        let bodies = [r#"[{"user": "a\n", "b": [-1.5e3, true]}, null]"#.to_owned(), "a=1&user=%61+b".to_owned(), part("name=a", "1") + &part("name=\"user\"", "a") + "--b--"];
        let (content_type, mut body) = ([JSON, FORM, MULTIPART][kind], bodies[kind].clone().into_bytes());
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut body) = *byte);
        let whole = read("/", content_type, &body, usize::MAX);
        prop_assert!(kind != 0 || whole.is_ok() || serde_json::from_slice::<Value>(&body).is_err());
        prop_assert_eq!(read("/", content_type, &body, chunk), whole);
    }
}
