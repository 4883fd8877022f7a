//! `weir check`, and files as people save them.

use std::process::Command;

use serde_json::json;

use crate::support::process::{error_of, stdout};
use crate::support::yaml;
use crate::{file, weir};

const CLEAN: &str = "domain: café\nrules:\n  - {name: a, match: {header.x-land: [no, 007]}, limit: 10, per: 1s}\n  - {name: b, limit: 10, per: 1s}\n";

#[test]
fn other_ways_of_saving_a_policy_mean_the_same() {
    let meaning = |text: &str| {
        ["no", "007"].map(|land| {
            stdout(weir(&format!("explain --json --header X-Land:{land}")).arg(file(text).path()))
        })
    };
    assert!(meaning(CLEAN).iter().all(|it| yaml(it)["rules"][0]["applies"] == true));
    let as_json = "{\n\t\"domain\": \"caf\\u00e9\",\n\t\"rules\": [\n\t\t{\"name\": \"a\", \"match\": {\"header.X-LAND\": [\"no\", \"007\"]}, \
        \"limit\": 10.0, \"per\": \"1s\"},\n\t\t{\"name\": \"b\", \"limit\": \"10\", \"per\": \"1000ms\"}\n\t]\n}";
    let anchored = "---\ndomain: café # ☕\nrules:\n- &a {name: a, match: {header.x-land: [no, 007]}, limit: 10, per: 1s}\n- {<<: *a, name: b, match: ~}\n...\n";
    for text in [
        &format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        as_json,
        &format!("\u{feff}{as_json}"),
        anchored,
    ] {
        assert_eq!(meaning(text), meaning(CLEAN), "{text}");
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, expected) in [
        (format!("{CLEAN}domain: other\n").into_bytes(), "duplicate"),
        (utf16, "save it as UTF-8"),
        (b"domain: a\nrules:\n\t- name: a\n".to_vec(), "line 3"),
        (b"# nothing\n".to_vec(), "holds no policy"),
        (b"just text".to_vec(), "must be a map"),
        (CLEAN.replace("domain: ", "domain:\u{a0}").into_bytes(), ":1: has a non-breaking space"),
        (CLEAN.replace("b, limit: ", "b, limit:\u{a0}").into_bytes(), "has a non-breaking space"),
    ] {
        let text = error_of(weir("check").arg(file(content).path()));
        assert!(text.contains(expected), "{text}");
    }
    assert!(error_of(&mut weir("check missing.yaml")).contains("missing.yaml"));
}

#[test]
fn a_hostile_file_is_refused_within_a_cap_on_memory_and_time() {
    let levels = (1..30).map(|level| {
        format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(","))
    });
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(500_000), vec!["*a"; 40_000].join(","));
    let regex = |pattern: &str| {
        format!(
            "{{domain: a, rules: {{name: a, limit: 1, per: 1s, match: {{path: {{regex: '{pattern}'}}}}}}}}"
        )
    };
    for (content, expected) in [
        (format!("a0: &a0 x\n{}", levels.collect::<String>()), "cannot be read"),
        (wide, "cannot be read"),
        ("[".repeat(500_000), "cannot be read"),
        (format!("{CLEAN}#{}", " ".repeat(1 << 20)), "the limit is 1 MiB"),
        (regex("(((a{999}){999}){999}){999}"), "is not a usable regex"),
        (regex(&"a".repeat(100_000)), "at most 1024 bytes"),
    ] {
        let (policy, mut capped) = (file(content), Command::new("sh"));
        capped.args([
            "-c",
            "ulimit -v 500000; ulimit -t 20; exec \"$0\" check \"$1\"",
            env!("CARGO_BIN_EXE_weir"),
        ]);
        let text = error_of(capped.arg(policy.path()));
        assert!(text.contains(expected) && text.len() < 1000, "{text:.1000}");
    }
}

#[test]
fn faults_in_a_manifest_have_their_whole_path_also_in_json() {
    let manifest = file(
        "apiVersion: v1\nkind: WasmPlugin\nspec:\n  pluginConfig: {domain: a, rules: [{name: a, limit: x, per: 1}]}\n",
    );
    let text = error_of(weir("check").arg(manifest.path()));
    assert!(
        text.contains("spec.pluginConfig.rules[0].limit: must")
            && text.contains("rules[0].per: must"),
        "{text}"
    );

    let output = weir("check --json").arg(manifest.path()).output().unwrap();
    let report = yaml(&String::from_utf8(output.stdout).unwrap());
    assert_eq!((output.status.code(), &report["valid"]), (Some(1), &json!(false)));
    assert_eq!(report["errors"][1]["path"], "spec.pluginConfig.rules[0].limit");

    let report =
        yaml(&stdout(weir("check --json").arg(file(CLEAN.replace("1s", "1s, cost: 0")).path())));
    assert_eq!(
        (&report["valid"], &report["warnings"][1]["path"]),
        (&json!(true), &json!("rules[1].cost"))
    );
}

fn warnings(rules: &str) -> Vec<String> {
    let report =
        yaml(&stdout(weir("check --json").arg(file(format!("domain: a\nrules:\n{rules}")).path())));
    report["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| {
            format!(
                "{} {} {}",
                it["line"],
                it["path"].as_str().unwrap(),
                it["message"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
fn rules_that_never_match_or_never_bind_are_pointed_out_by_line() {
    let rule =
        |fields: &str| format!("- {{name: r{}, limit: 5, per: 1s, {fields}}}\n", fields.len());
    for (rules, expected) in [
        (
            rule("match: {path: /api/a}, except: {path: {prefix: /api/}}"),
            "3 rules[0].except covers all",
        ),
        (
            rule("match: {bearer: {present: false}}, key: bearer, onMissingKey: skip"),
            "3 rules[0].match holds only without",
        ),
        (
            rule("group: g") + &rule("group: g, match: {method: GET}"),
            "4 rules[1].group has `r8` first",
        ),
        (
            rule(
                "overrides: [{match: {method: [GET, PUT]}, limit: 1},\n  {match: {method: GET, path: /}, limit: 2}]",
            ),
            "4 rules[0].overrides[1] never applies",
        ),
        (
            "- name: a\n  limits:\n  - {limit: 1, per: 1s}\n  - {limit: 60, per: 1m}".to_owned(),
            "6 rules[0].limits[1] never binds",
        ),
        (
            rule("key: ip") + "- {name: b, key: ip, match: {path: /a}, limit: 6, per: 1s}",
            "4 rules[1].name never binds, since `r7`",
        ),
    ] {
        let found = warnings(&rules);
        assert!(matches!(&found[..], [only] if only.starts_with(expected)), "{rules}: {found:?}");
    }
    for rules in [
        rule("match: {path: {prefix: /api/}}, except: {path: /api/a}"),
        rule("group: g, match: {method: GET}") + &rule("group: g"),
        rule("key: ip, match: {path: /a}") + "- {name: b, key: ip, limit: 6, per: 1s}",
        "- {name: a, algorithm: fixedWindow, limits: [{limit: 1, per: 1s}, {limit: 60, per: 1m}]}"
            .to_owned(),
    ] {
        assert_eq!(warnings(&rules), [""; 0], "{rules}");
    }
}

#[test]
fn strict_fails_on_a_warning_and_errors_have_their_line() {
    let policy = file(format!("---\n---\n{}", CLEAN.replace("1s", "1s, cost: 0")));
    stdout(weir("check").arg(policy.path()));
    assert!(
        error_of(weir("check --strict").arg(policy.path())).contains(":6: rules[1].cost: is 0")
    );
    let list = file(
        "kind: List\nitems:\n- kind: WasmPlugin\n  spec:\n    pluginConfig:\n      domain: a\n      rules:\n      - name: a\n        limit: x\n",
    );
    let text = error_of(weir("check").arg(list.path()));
    assert!(
        text.contains(":9: items[0].spec.pluginConfig.rules[0].limit: must")
            && text.contains(":8: items[0].spec.pluginConfig.rules[0].per: is required"),
        "{text}"
    );
}

#[test]
fn a_wrong_tolerance_or_adjustable_says_what_to_write() {
    for (fields, expected) in [
        ("rules: {name: a, limit: 1, per: 1s, tolerance: 0.02}", "such as 2%"),
        (
            "rules: {name: a, limit: 1, per: 1s, tolerance: 2%, prefetch: true}",
            "cannot be used with `prefetch`",
        ),
        (
            "rules: {name: a, limit: 1, algorithm: concurrency, tolerance: 2%}",
            "it is for tokenBucket, fixedWindow, slidingWindow",
        ),
        ("store: local, rules: {name: a, limit: 1, per: 1s, adjustable: true}", "needs Redis"),
    ] {
        let text = error_of(weir("check").arg(file(format!("{{domain: a, {fields}}}")).path()));
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn an_error_that_cannot_be_written_is_still_no_crash() {
    let full = || std::fs::File::create("/dev/full").unwrap();
    assert_eq!(weir("check nope").stderr(full()).status().unwrap().code(), Some(1));
    assert_eq!(
        weir("check --json envoy/policy.yaml").stdout(full()).output().unwrap().status.code(),
        Some(1)
    );
}

#[test]
fn against_says_what_is_new_gone_or_changed_and_whose_counters_start_afresh() {
    let policy = |rules: [&str; 4]| {
        file(format!(
            "domain: a\nrules:\n{}",
            rules.map(|it| format!("- {{limit: 5, name: {it}}}\n")).concat()
        ))
    };
    let old = policy([
        "same, per: 1s",
        "raised, per: 1s",
        "slower, per: 1s, key: ip, banFor: 1h",
        "gone, per: 1s",
    ]);
    let new = policy([
        "same, per: 1s",
        "raised, per: 1s, burst: 9, except: {bearer: sesame}",
        "slower, per: 1m, key: ip, banFor: 1h",
        "new, per: 1s",
    ]);
    let compare =
        |new: &std::path::Path| stdout(weir("check").arg(new).arg("--against").arg(old.path()));
    assert_eq!(
        compare(new.path()),
        "ok: domain a, 4 rules\nchanged: raised; it keeps its counts\n  burst was not set, and is 9\n  except differs\n\
         changed: slower; its counters per 1m start afresh\n  per was 1s, and is 1m\nnew: new\ngone: gone\n"
    );
    assert!(compare(old.path()).ends_with("Nothing changes.\n"));
}
