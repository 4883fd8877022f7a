//! The modules that this command carries, and `weir module`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    /// Write it into this folder, under a name that no other module has
    #[arg(long, value_name = "DIR", conflicts_with = "file")]
    into: Option<PathBuf>,
}

pub const FILTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/weir.wasm"));
pub const BRIDGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bridge.wasm"));

pub fn run(arguments: &Arguments) -> Result<String> {
    if let Some(folder) = &arguments.into {
        let path = folder.join(file_name());
        output::replace_file(&path, FILTER)?;
        return Ok(format!("{}\n", path.display()));
    }
    match arguments.file.as_deref().filter(|path| *path != Path::new("-")) {
        Some(path) => std::fs::write(path, FILTER).with_context(|| path.display().to_string())?,
        None => {
            ensure!(
                !std::io::stdout().is_terminal(),
                "the module is binary; give a file, as in `weir module weir.wasm`"
            );
            std::io::stdout().write_all(FILTER)?;
        }
    }
    Ok(String::new())
}

/// By its content, so that a bootstrap keeps the module that it was printed with.
fn file_name() -> String {
    let digest = hex::encode(&Sha256::digest(FILTER)[..4]);
    format!("weir-{}-{digest}.wasm", env!("CARGO_PKG_VERSION"))
}

/// A file that holds it, and that no later release will replace: where `make install` or an archive
/// put one, or else in the user's data.
pub fn file() -> Result<PathBuf> {
    let (name, command) = (file_name(), std::env::current_exe()?.canonicalize()?);
    let holds_it = |path: &PathBuf| std::fs::read(path).is_ok_and(|content| content == FILTER);
    let installed =
        ["", "../lib/weir/"].map(|folder| command.with_file_name(format!("{folder}{name}")));
    if let Some(path) = installed.into_iter().find(holds_it) {
        return Ok(path.canonicalize()?);
    }
    let given =
        std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let advice = "write it with `weir module FILE`, and give --wasm FILE";
    let data = given
        .or_else(|| Some(std::env::home_dir()?.join(".local/share")))
        .with_context(|| format!("there is no home for the module; {advice}"))?;
    let path = data.join("weir").join(name);
    if !holds_it(&path) {
        output::replace_file(&path, FILTER)
            .with_context(|| format!("cannot keep the module; {advice}"))?;
        output::note(format!(
            "Wrote the module to {}, where Envoy must be able to read it.\n",
            path.display()
        ));
    }
    Ok(path)
}
