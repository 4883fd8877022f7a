//! Patterns that are matched together mean what each does alone.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};
use weir_core::policy::Policy;

use crate::fixtures::{request, seeded};

/// Whether each of the tests holds for the value.
fn results(tests: &[Value], value: &[u8]) -> Vec<bool> {
    let rules = tests.iter().enumerate().map(
        |(name, test)| json!({"name": name, "limit": 1, "per": "1s", "match": {"query.q": test}}),
    );
    let policy =
        Policy::from_value(&json!({"domain": "test", "rules": rules.collect::<Value>()})).unwrap();
    let claims = request(format!(
        "/?q={}",
        percent_encoding::percent_encode(value, percent_encoding::NON_ALPHANUMERIC)
    ))
    .claims(&policy);
    (0..tests.len())
        .map(|place| claims.iter().any(|claim| claim.counter.rule.id.0 == place))
        .collect()
}

fn regexes() -> impl Strategy<Value = String> {
    let atoms = [
        "a",
        "K",
        "s",
        "é",
        ".",
        r"\w",
        r"\W",
        r"\s",
        r"\D",
        "[^a]",
        "[^k-s]",
        "[[:^alpha:]]",
        r"\b",
        r"\B",
        "^",
        "$",
        "(?m:$)",
        "(?i:k)",
        "(?-s:.)",
        r"\n",
    ];
    prop::sample::select(atoms.to_vec()).prop_map(str::to_owned).prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            vec(inner.clone(), 2..3).prop_map(|parts| format!("({})", parts.join("|"))),
            (inner, "[*+?]|[{]2[}]|[*][?]").prop_map(|(part, times)| format!("(?:{part}){times}")),
        ]
    })
}

fn values() -> impl Strategy<Value = Vec<u8>> {
    let pieces = ["a", "A", "k", "s", "\u{212a}", "ſ", "é", "É", "İ", "😀", " ", "\n", "1"]
        .map(|it| it.as_bytes().to_vec());
    vec(prop::sample::select([pieces.as_slice(), &[vec![0xff], vec![0xe2, 0x82]]].concat()), 0..5)
        .prop_map(|it| it.concat())
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn regexes_agree_with_regex_lite(patterns in vec((regexes(), any::<bool>()), 1..4), value in values()) {
        let alone = |(pattern, ignore_case): &(String, bool)| {
            let regex = regex_lite::RegexBuilder::new(&format!(r"\A(?:{pattern})\z")).case_insensitive(*ignore_case).dot_matches_new_line(true).build();
            regex.unwrap().is_match(&String::from_utf8_lossy(&value))
        };
        let tests: Vec<Value> = patterns.iter().map(|(pattern, ignore_case)| json!({"regex": pattern, "ignoreCase": ignore_case})).collect();
        prop_assert_eq!(results(&tests, &value), patterns.iter().map(alone).collect::<Vec<_>>());
    }

    #[test]
    fn texts_agree_with_plain_comparison(texts in vec(("[aksÉé]{0,2}", 0..4_usize), 1..6), value in vec(values(), 1..4)) {
        let (kinds, value) = (["exact", "prefix", "suffix", "contains"], value.concat());
        let fold = |text: &str| text.chars().flat_map(char::to_lowercase).collect::<String>();
        let folded = fold(&String::from_utf8_lossy(&value));
        let alone = |(text, kind): &(String, usize)| {
            let text = fold(text);
            [folded == text, folded.starts_with(&text), folded.ends_with(&text), folded.contains(&text)][*kind]
        };
        let tests: Vec<Value> = texts.iter().map(|(text, kind)| json!({kinds[*kind]: text, "ignoreCase": true})).collect();
        prop_assert_eq!(results(&tests, &value), texts.iter().map(alone).collect::<Vec<_>>());
    }
}
