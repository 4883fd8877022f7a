//! `weir test`.

use crate::support::process::{error_of, stdout};
use crate::support::yaml;
use crate::{file, weir};

const CASES: &str = "- name: wrong\n  steps:\n    - {wait: 1s}\n    - {path: /api/a, headers: {x-user: 7}, times: 9, expect: allowed}\n- name: afresh\n  steps: {path: /api/a, headers: {X-User: '7'}, expect: {remaining: 4}}\n";

#[test]
fn a_failed_case_says_which_step_what_was_expected_and_what_happened() {
    for text in [CASES.to_owned(), format!("\u{feff}{}", CASES.replace('\n', "\r\n"))] {
        let cases = file(text);
        let output = weir("test envoy/policy.yaml").arg(cases.path()).output().unwrap();
        let expected = format!(
            "FAILED  wrong\n  step 2, request 6 of 9, at {}:4\n  expected: allowed\n  happened: refused by per-user; status 429; \
             0 remaining; retry after 12 s; under the rules [per-user]\nok      afresh\n",
            cases.path().display()
        );
        assert_eq!(
            (output.status.code(), String::from_utf8(output.stdout).unwrap()),
            (Some(1), expected)
        );
    }
    let as_json = file(yaml(&CASES.replace("times: 9", "times: 5")).to_string());
    assert_eq!(
        yaml(&stdout(weir("test --json envoy/policy.yaml").arg(as_json.path())))["passed"],
        2
    );
}

#[test]
fn a_case_that_could_not_mean_anything_is_an_error() {
    for (step, expected) in [
        ("{path: /}", ":1: no step has an `expect`"),
        (
            "{expect: {refusedBy: per-usr}}",
            ":3: `expect`: unknown rule `per-usr`; did you mean `per-user`?",
        ),
        ("{expect: alowed}", "must be allowed, refused"),
        ("{header: {a: b}, expect: allowed}", ":3: unknown field `header`"),
        ("{wait: 12, expect: allowed}", "`wait`: must be a duration"),
        ("{times: 0, expect: allowed}", "`times`: must be a whole number from 1"),
        ("{attrs: {headers.a: b}, expect: allowed}", "did you mean `header.a`?"),
        ("{expect:\u{a0}allowed}", ":3: has a non-breaking space"),
    ] {
        let text = error_of(
            weir("test envoy/policy.yaml")
                .arg(file(format!("- name: a\n  steps:\n  - {step}\n")).path()),
        );
        assert!(text.contains(expected), "{text}");
    }
}
