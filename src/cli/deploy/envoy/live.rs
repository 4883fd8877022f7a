//! `weir envoy --live` and `weir apply`. The folder has a file for each of Weir's filters, which Envoy
//! watches, and a hidden one that says what the bootstrap offers.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::filters::Deployment;
use crate::deploy::access_log;
use crate::deploy::wiring::{HTTP_WASM, type_url, typed};
use crate::input::load::{self, Loaded};
use crate::output;
use crate::write::changes::Changes;

const NOTE_ENDING: &str = ".deployment";
/// For Envoy to take the body reader's file before the limiter's.
const HEAD_START: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, in YAML or JSON. Several files with one domain, or a folder of them, become one
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<PathBuf>,
    /// The folder that was given to `weir envoy --live`
    #[arg(long, value_name = "DIR")]
    live: PathBuf,
    /// Which Weir, if the folder has several
    #[arg(long)]
    name: Option<String>,
    /// Go on even if a rule with no key, on a cluster, would lose its books, credit or bans
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn apply(arguments: &Arguments) -> Result<String> {
    let (loaded, folder) = (load::one_policy(&arguments.policies)?, &arguments.live);
    let _lock = lock(folder)?;
    let deployment = read_note(folder, arguments.name.as_deref())?;
    ensure!(
        deployment.version == env!("CARGO_PKG_VERSION"),
        "the folder was set up by Weir {}; run `weir envoy --live` again to move to this release. Nothing was changed",
        deployment.version
    );
    if let Err(lack) = deployment.check_wiring(&loaded.policy) {
        bail!(
            "{lack}; print the bootstrap again with `weir envoy --live`, and restart Envoy on it. Nothing was changed"
        );
    }
    deployment.check_attributes(&loaded.policy)?;
    let replaced = published(folder, &deployment);
    let (changes, digest) =
        (replaced.as_ref().map(|old| Changes::between(old, &loaded)), loaded.policy.digest);
    if let Some(changes) = changes.as_ref().filter(|it| it.have_hidden_loss() && !arguments.force) {
        bail!(
            "{changes}on a cluster, this edit moves a rule with no key away from what it has stored; give --force if that may be lost. Nothing was changed"
        );
    }
    publish(folder, &deployment, &loaded, replaced.as_ref())?;
    if deployment.log_format.is_some_and(|it| it != access_log::format(&loaded.policy)) {
        output::warn(
            "the access log keeps the fields of an earlier policy; print the bootstrap again with `weir envoy --live`, and restart Envoy on it",
        );
    }
    Ok(match arguments.json {
        true => output::json(&json!({"policy": digest.to_string(), "changes": changes})),
        false => format!(
            "{}Applied policy {digest}. Proxies that watch the folder follow within 2 s.\n",
            changes.map(|it| it.to_string()).unwrap_or_default()
        ),
    })
}

pub(super) fn watching_filters(folder: &Path, deployment: &Deployment) -> Vec<Value> {
    let filter = |name: String| {
        // Watching the folder also sees Kubernetes swap a ConfigMap.
        let source = json!({"path": file_of(folder, &name), "watched_directory": {"path": folder}});
        let discovery = json!({"config_source": {"path_config_source": source}, "type_urls": [type_url(HTTP_WASM)]});
        json!({"name": name, "config_discovery": discovery})
    };
    deployment.filter_names().into_iter().map(filter).collect()
}

pub(super) fn install(folder: &Path, deployment: &Deployment, loaded: &Loaded) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    let _lock = lock(folder)?;
    let note = folder.join(format!(".{}{NOTE_ENDING}", deployment.name));
    output::replace_file(&note, output::json(&json!(deployment)).as_bytes())?;
    publish(folder, deployment, loaded, published(folder, deployment).as_ref())
}

/// Two commands at once could leave one's body reader before the other's limiter.
fn lock(folder: &Path) -> Result<File> {
    let lock = File::open(folder).and_then(|file| file.lock().map(|()| file));
    lock.with_context(|| folder.display().to_string())
}

fn published(folder: &Path, deployment: &Deployment) -> Option<Loaded> {
    load::quietly(&file_of(folder, &deployment.name)).ok()
}

fn publish(
    folder: &Path,
    deployment: &Deployment,
    loaded: &Loaded,
    replaced: Option<&Loaded>,
) -> Result<()> {
    let filters = deployment.filter_names().into_iter().zip(deployment.filters(loaded, replaced));
    for (place, (name, filter)) in filters.enumerate() {
        if place > 0 && replaced.is_some() {
            std::thread::sleep(HEAD_START);
        }
        let resources =
            json!({"resources": [typed("envoy.config.core.v3.TypedExtensionConfig", filter)]});
        output::replace_file(&file_of(folder, &name), output::json(&resources).as_bytes())?;
    }
    Ok(())
}

fn file_of(folder: &Path, filter: &str) -> PathBuf {
    folder.join(format!("{filter}.json"))
}

fn read_note(folder: &Path, name: Option<&str>) -> Result<Deployment> {
    let entries = std::fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let files = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let names = files
        .filter_map(|file| Some(file.strip_prefix('.')?.strip_suffix(NOTE_ENDING)?.to_owned()));
    match names.filter(|found| name.is_none_or(|name| name == found)).collect::<Vec<_>>().as_slice()
    {
        [] => bail!("{} has no such Weir; set it up with `weir envoy --live`", folder.display()),
        [name] => {
            let path = folder.join(format!(".{name}{NOTE_ENDING}"));
            let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
            read().with_context(|| path.display().to_string())
        }
        names => bail!(
            "{} has several Weirs, so give --name as one of {}",
            folder.display(),
            names.join(", ")
        ),
    }
}
