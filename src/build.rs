//! Builds the Wasm module, so that the command can carry it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-wasip1";

fn main() -> Result<(), Box<dyn Error>> {
    // The command's own source is no part of the module.
    let sources = fs::read_dir("src")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<PathBuf>>>()?;
    let manifests = ["Cargo.toml", "Cargo.lock"].map(PathBuf::from);
    sources
        .iter()
        .filter(|path| !path.ends_with("bin"))
        .chain(&manifests)
        .for_each(|path| watch(path));
    if env::var("CARGO_CFG_TARGET_FAMILY")?.contains("wasm") {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let printed = Command::new(env::var("RUSTC")?)
        .args(["--print", "target-libdir", "--target", TARGET])
        .output()?;
    let libraries = PathBuf::from(String::from_utf8(printed.stdout)?.trim());
    if libraries.is_dir() {
        return Ok(fs::write(
            out.join("weir.wasm"),
            without_log_callback(fs::read(build_module(&out)?)?)?,
        )?);
    }
    // An editor's `cargo check` can do without the module, but nothing that is installed can.
    let level = if env::var("PROFILE")? == "release" { "error" } else { "warning" };
    println!(
        "cargo::{level}=Weir's module needs Rust's {TARGET} target. Add it with: rustup target add {TARGET}"
    );
    watch(&libraries);
    Ok(fs::write(out.join("weir.wasm"), [])?)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// Cargo has locked its own folders, so this uses one beside them, which all profiles share.
fn build_module(out: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let folder = out.ancestors().nth(4).unwrap_or(out).join("wasm");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args([
        "rustc",
        "--locked",
        "--lib",
        "--crate-type",
        "cdylib",
        "--profile",
        "module",
        "--target",
        TARGET,
    ]);
    // These are meant for the host, or for clippy.
    for name in
        ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"]
    {
        cargo.env_remove(name);
    }
    if !cargo.arg("--target-dir").arg(&folder).status()?.success() {
        return Err("the module did not build".into());
    }
    Ok(folder.join(TARGET).join("module/weir.wasm"))
}

/// The SDK exports every callback, and Envoy pays to call this one for each request though Weir has
/// no use for it. Under another name of the same length, it is never looked for.
fn without_log_callback(mut module: Vec<u8>) -> Result<Vec<u8>, Box<dyn Error>> {
    let (export, renamed) = (b"\x0cproxy_on_log\x00", b"\x0cunused_onlog\x00");
    let start = module
        .windows(export.len())
        .position(|bytes| bytes == export)
        .ok_or("the module has no proxy_on_log")?;
    module[start..][..renamed.len()].copy_from_slice(renamed);
    Ok(module)
}
