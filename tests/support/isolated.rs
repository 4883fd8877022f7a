//! What the suites that run inside `isolate.sh` share.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::certificates::{Authority, Identity};
use super::client;
use super::process::{Process, stdout};

/// Control planes listen on every interface, and fetch what they lack.
pub fn assert_isolated() {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    let has_no_cloud = std::env::var("CLOUD_PLATFORM").as_deref() == Ok("none");
    assert!(
        routes.lines().count() <= 1 && has_no_cloud,
        "there must be no route out; use the make target"
    );
}

/// At registry.example.com.
pub fn start_registry(folder: &Path, authority: &Authority) -> Process {
    let Identity { certificate, key } = authority.issue(&["registry.example.com"]);
    let settings = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": folder.join("images")}},
        "http": {"addr": "127.0.0.1:443", "tls": {"certificate": certificate, "key": key}},
    });
    let path = folder.join("registry.yaml");
    std::fs::write(&path, settings.to_string()).unwrap();
    let mut process = Process::spawn(
        Command::new("docker-registry").arg("serve").arg(path),
        &folder.join("registry.log"),
    );
    process.wait_until(|| client::connect(443).is_ok()).unwrap();
    process
}

/// `layout` is a folder that `weir image` wrote.
pub fn push(layout: &Path, image: &str) {
    let (from, to) = (format!("oci:{}", layout.display()), image.replace("oci://", "docker://"));
    stdout(Command::new("skopeo").args([
        "--insecure-policy",
        "copy",
        "--dest-tls-verify=false",
        &from,
        &to,
    ]));
}
