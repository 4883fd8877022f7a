//! Builds the two Wasm modules, so that the command can carry them.

mod rewrite;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    for path in ["src/bridge", "src/core", "src/filter", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    build_bridge(&out)?;
    build_filter(&out)
}

/// The bridge has no dependencies, so rustc alone can build it.
fn build_bridge(out: &Path) -> Result<()> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["src/bridge/lib.rs", "--edition=2024", "--crate-type=cdylib", "--target", TARGET]);
    rustc.args(["-Copt-level=s", "-Clto", "-Ccodegen-units=1", "-Cstrip=symbols"]);
    rustc.arg("-Clink-arg=-zstack-size=16384");
    run(rustc.arg("-o").arg(out.join("bridge.wasm")))
}

/// The Cargo that runs this script has locked its target folder, so the filter is built in another.
fn build_filter(out: &Path) -> Result<()> {
    let folder = env::var_os("WEIR_MODULE_DIR").map_or(out.join("module"), PathBuf::from);
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--package=weir-filter", "--profile=module"]);
    // These are meant for the host, or for clippy.
    for name in
        ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"]
    {
        cargo.env_remove(name);
    }
    run(cargo.args(["--target", TARGET, "--target-dir"]).arg(&folder))?;
    let module = fs::read(folder.join(TARGET).join("module/weir_filter.wasm"))?;
    Ok(fs::write(out.join("weir.wasm"), rewrite::for_envoy(&module)?)?)
}

fn run(command: &mut Command) -> Result<()> {
    match command.status()?.success() {
        true => Ok(()),
        false => {
            Err(format!("a module did not build; it needs `rustup target add {TARGET}`").into())
        }
    }
}
