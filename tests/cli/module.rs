//! The module that the command carries.

use std::fs;

use tempfile::TempDir;

use crate::support::process::{error_of, stdout};
use crate::support::{project, yaml};
use crate::weir;

fn built() -> Vec<u8> {
    fs::read(project("dist/weir.wasm")).unwrap()
}

#[test]
fn it_is_written_out_and_a_stale_one_beside_the_command_is_passed_over() {
    let folder = TempDir::new().unwrap();
    stdout(weir("module").arg(folder.path().join("own.wasm")));
    assert!(
        fs::read(folder.path().join("own.wasm")).unwrap() == built()
            && weir("module").output().unwrap().stdout == built()
    );

    // A copy could not be run while another test's child held it open for writing.
    let beside = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_weir"), beside.path().join("weir")).unwrap();
    let installed = stdout(weir("module --into").arg(beside.path()));
    for (content, home) in [(b"stale".to_vec(), folder.path()), (built(), beside.path())] {
        fs::write(installed.trim_end(), content).unwrap();
        let mut command = std::process::Command::new(beside.path().join("weir"));
        let fragments = yaml(&stdout(
            command
                .args(["envoy", "--fragments"])
                .arg(project("envoy/policies/no-redis.yaml"))
                .env("XDG_DATA_HOME", folder.path()),
        ));
        let file = fragments["http_filters"][0]["typed_config"]["config"]["vm_config"]["code"]["local"]["filename"].as_str().unwrap();
        assert!(
            fs::canonicalize(file).unwrap().starts_with(home.canonicalize().unwrap())
                && fs::read(file).unwrap() == built(),
            "{file}"
        );
    }
}

#[test]
fn the_image_is_the_same_each_time_and_overwrites_nothing_else() {
    let folder = TempDir::new().unwrap();
    let write = || {
        stdout(weir("image").arg(folder.path().join("image")));
        yaml(&fs::read_to_string(folder.path().join("image/index.json")).unwrap())
    };
    let blob = |descriptor: &serde_json::Value| {
        fs::read(
            folder
                .path()
                .join("image/blobs")
                .join(descriptor["digest"].as_str().unwrap().replace(':', "/")),
        )
        .unwrap()
    };
    let index = write();
    assert_eq!(write(), index);
    let layer = blob(
        &serde_json::from_slice::<serde_json::Value>(&blob(&index["manifests"][0])).unwrap()["layers"]
            [0],
    );
    tar::Archive::new(flate2::read::GzDecoder::new(layer.as_slice()))
        .unpack(folder.path())
        .unwrap();
    assert!(fs::read(folder.path().join("plugin.wasm")).unwrap() == built());
    assert!(error_of(weir("image").arg(folder.path())).contains("has other files"));
}
