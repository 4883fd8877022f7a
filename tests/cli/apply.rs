//! `weir apply`, as far as its folder shows. The end-to-end tests have Envoy follow it.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::process::stdout;
use crate::{file, weir};

fn by_key(key: &str) -> tempfile::NamedTempFile {
    file(format!(
        "{{domain: a, store: local, rules: {{name: a, key: {key}, showKey: true, limit: 1, per: 1s}}}}"
    ))
}

fn live(key: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    stdout(
        weir("envoy --wasm w --fragments --access-log log --live")
            .arg(folder.path())
            .arg(by_key(key).path()),
    );
    folder
}

fn apply(folder: &TempDir, policy: &tempfile::NamedTempFile) -> Command {
    let mut command = weir("apply --live");
    command.arg(folder.path()).arg(policy.path()).stdout(Stdio::piped());
    command
}

#[test]
fn of_several_at_once_each_replaces_another_s_policy() {
    let (folder, policies) = (live("body.a"), ["body.b", "body.c", "body.d"].map(by_key));
    let children = policies.each_ref().map(|it| apply(&folder, it).spawn().unwrap());
    let printed =
        children.map(|it| String::from_utf8(it.wait_with_output().unwrap().stdout).unwrap());
    assert_eq!(printed.iter().filter(|it| it.contains("key was body.a")).count(), 1, "{printed:?}");
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let last = ["body.b", "body.c", "body.d"].into_iter().find(|it| read("weir.json").contains(it));
    assert!(read("weir_body.json").contains(last.unwrap()));
}

#[test]
fn it_says_when_the_access_log_needs_other_fields() {
    let folder = live("header.a");
    let warnings =
        |key| String::from_utf8(apply(&folder, &by_key(key)).output().unwrap().stderr).unwrap();
    assert!(warnings("header.b").contains("print the bootstrap again"));
    assert_eq!(warnings("header.a"), "");
}
