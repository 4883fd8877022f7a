//! The module that this command carries, and `weir module`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
}

pub fn bytes() -> Result<&'static [u8]> {
    let module = include_bytes!(concat!(env!("OUT_DIR"), "/weir.wasm"));
    ensure!(
        !module.is_empty(),
        "this build has no module; run `rustup target add wasm32-wasip1`, and build again"
    );
    Ok(module)
}

pub fn run(arguments: &Arguments) -> Result<String> {
    match arguments.file.as_deref().filter(|path| *path != Path::new("-")) {
        Some(path) => std::fs::write(path, bytes()?).with_context(|| path.display().to_string())?,
        None => {
            ensure!(
                !std::io::stdout().is_terminal(),
                "the module is binary; give a file, as in `weir module weir.wasm`"
            );
            std::io::stdout().write_all(bytes()?)?;
        }
    }
    Ok(String::new())
}

/// A file that holds it: where `make install` or an archive put one, or else in the user's data.
pub fn file() -> Result<PathBuf> {
    let (module, command) = (bytes()?, std::env::current_exe()?.canonicalize()?);
    let holds_it = |path: &PathBuf| std::fs::read(path).is_ok_and(|content| content == module);
    let installed =
        ["weir.wasm", "../lib/weir/weir.wasm"].map(|place| command.with_file_name(place));
    if let Some(path) = installed.into_iter().find(holds_it) {
        return Ok(path.canonicalize()?);
    }
    let given =
        std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let advice = "write it with `weir module FILE`, and give --wasm FILE";
    let folder = given
        .or_else(|| Some(std::env::home_dir()?.join(".local/share")))
        .with_context(|| format!("there is no home for the module; {advice}"))?
        .join("weir");
    // Named by its content, so that a bootstrap keeps the module that it was printed with.
    let path = folder.join(format!(
        "weir-{}-{}.wasm",
        env!("CARGO_PKG_VERSION"),
        HEXLOWER.encode(&Sha256::digest(module)[..4])
    ));
    if !holds_it(&path) {
        let draft = path.with_extension(std::process::id().to_string());
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(&draft, module))
            .and_then(|()| std::fs::rename(&draft, &path))
            .with_context(|| format!("cannot put the module in {}; {advice}", folder.display()))?;
        eprintln!("Wrote the module to {}, where Envoy must be able to read it.", path.display());
    }
    Ok(path)
}
