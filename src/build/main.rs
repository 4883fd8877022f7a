//! Builds the two Wasm modules, so that the command can carry them.

mod inlining;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    if env::var("CARGO_CFG_TARGET_FAMILY")?.contains("wasm") {
        println!("cargo::rerun-if-changed=src/build");
        return Ok(());
    }
    // The command's own source is no part of the modules.
    let sources = fs::read_dir("src")?.flatten().map(|entry| entry.path());
    let manifests = ["Cargo.toml", "Cargo.lock"].map(PathBuf::from);
    for path in sources.filter(|path| !path.ends_with("bin")).chain(manifests) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    build_bridge(&out)?;
    build_filter(&out)
}

/// It has no dependencies, so it needs no Cargo.
fn build_bridge(out: &Path) -> Result<()> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["src/bridge/main.rs", "--edition=2024", "--crate-type=cdylib", "--target", TARGET]);
    rustc.args(["-Copt-level=s", "-Clto", "-Ccodegen-units=1", "-Cstrip=symbols"]);
    rustc.arg("-Clink-arg=-zstack-size=16384");
    run(rustc.arg("-o").arg(out.join("bridge.wasm")))
}

/// Cargo has locked its own folders, so this has one of its own.
fn build_filter(out: &Path) -> Result<()> {
    let folder = env::var_os("WEIR_MODULE_DIR").map_or(out.join("module"), PathBuf::from);
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--locked", "--lib", "--crate-type=cdylib", "--profile=module"]);
    // These are meant for the host, or for clippy.
    for name in
        ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"]
    {
        cargo.env_remove(name);
    }
    run(cargo.args(["--target", TARGET, "--target-dir"]).arg(&folder))?;
    let module = fs::read(folder.join(TARGET).join("module/weir.wasm"))?;
    Ok(fs::write(out.join("weir.wasm"), inlining::limit(&module)?)?)
}

fn run(command: &mut Command) -> Result<()> {
    match command.status()?.success() {
        true => Ok(()),
        false => {
            Err(format!("a module did not build; it needs `rustup target add {TARGET}`").into())
        }
    }
}
