//! The README's commands and the demo, as they are written.

use std::process::Command;

use crate::support::process::{Process, stdout};
use crate::support::*;

fn blocks(page: &str, language: &str) -> Vec<String> {
    page.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

/// Only the ports are changed, to ones that the test owns. `make test-release` runs the blocks that
/// build and install, and `make test-istio` what is pushed and applied.
#[test]
fn the_readme_s_commands_lead_to_a_429_and_to_manifests() {
    let (page, folder) =
        (std::fs::read_to_string(project("README.md")).unwrap(), tempfile::TempDir::new().unwrap());
    let (upstream, redis, port) = (Upstream::start(), Redis::start(), free_port());
    let stand_ins = "skopeo() { test -f \"${2#oci:}/index.json\"; }; kubectl() { weir check \"$3\"; }; envoy() { exec \"${ENVOY:-envoy}\" --disable-hot-restart --concurrency 1 \"$@\"; }";
    let commands =
        std::path::Path::new(env!("CARGO_BIN_EXE_weir")).parent().unwrap().display().to_string();
    let shell = |script: &str| {
        let script = script
            .replace(":8080", &format!(":{port}"))
            .replace(":3000", &format!(":{}", upstream.port))
            .replace("redis://127.0.0.1", &redis.url());
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{stand_ins}\n{script}")])
            .current_dir(&folder)
            .env("XDG_DATA_HOME", folder.path())
            .env("no_proxy", "*");
        command.env("PATH", format!("{commands}:{}", std::env::var("PATH").unwrap()));
        command
    };
    std::fs::write(folder.path().join("policy.yaml"), &blocks(&page, "yaml")[0]).unwrap();
    let scripts = blocks(&page, "sh");
    let [_make, _install, on_envoy, curl, on_istio] = scripts.as_slice() else {
        panic!("{scripts:?}")
    };

    let mut envoy = Process::spawn(&mut shell(on_envoy), &folder.path().join("log"));
    envoy.wait_until(|| get("/").try_port(port).is_some()).unwrap();
    let statuses = [(); 6].map(|()| stdout(&mut shell(curl)).split(' ').nth(1).unwrap().to_owned());
    assert_eq!(statuses, ["200", "200", "200", "200", "200", "429"]);
    assert!(stdout(&mut shell(on_istio)).ends_with("ok: domain shop, 1 rule\n"));
}

#[test]
fn the_demo_shows_what_it_says() {
    let folder = tempfile::TempDir::new().unwrap();
    let text = stdout(
        Command::new(project("envoy/demo.sh"))
            .env("WEIR", env!("CARGO_BIN_EXE_weir"))
            .env("XDG_DATA_HOME", folder.path()),
    );
    assert!(text.contains("bob -> proxy B  429") && text.contains("That is all"), "{text}");
}
