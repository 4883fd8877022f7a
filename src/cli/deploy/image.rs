//! `weir image`: the module as an OCI image layout. Nothing in it depends on the time, so the same
//! module gives the same digest.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::deploy::module;
use crate::input::yaml;

const MEDIA_TYPE: &str = "application/vnd.oci.image.";
const TAG: &str = "org.opencontainers.image.ref.name";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty folder, or an OCI layout to add to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: &Arguments) -> Result<String> {
    write(folder).with_context(|| folder.display().to_string())?;
    Ok(format!(
        "Push it with: skopeo copy oci:{}:{VERSION} docker://REGISTRY/weir:{VERSION}\n",
        folder.display()
    ))
}

fn write(folder: &Path) -> Result<()> {
    let (marker, index) = (folder.join("oci-layout"), folder.join("index.json"));
    ensure!(
        marker.exists() || !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()),
        "has other files in it; give a new folder"
    );
    let earlier: Value = fs::read(&index)
        .map_or(Ok(Value::Null), |text| serde_json::from_slice(&text))
        .context("index.json")?;
    fs::create_dir_all(folder.join("blobs/sha256"))?;
    fs::write(marker, json!({"imageLayoutVersion": "1.0.0"}).to_string())?;

    let (layer, mut compressed) =
        (layer(module::FILTER)?, GzEncoder::new(Vec::new(), Compression::default()));
    compressed.write_all(&layer)?;
    // Istio does not look at the platform, but registries and their clients expect one.
    let config = json!({"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]}});
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE}manifest.v1+json"),
        "config": store(folder, "config.v1+json", config.to_string().as_bytes())?,
        "layers": [store(folder, "layer.v1.tar+gzip", &compressed.finish()?)?],
    });
    let mut own = store(folder, "manifest.v1+json", manifest.to_string().as_bytes())?;
    own["annotations"] = json!({TAG: VERSION});
    let others = yaml::items(&earlier["manifests"])
        .iter()
        .filter(|other| other["annotations"][TAG] != VERSION);
    Ok(fs::write(
        index,
        json!({"schemaVersion": 2, "manifests": others.chain([&own]).collect::<Vec<_>>()})
            .to_string(),
    )?)
}

/// Istio looks for plugin.wasm in the last layer.
fn layer(module: &[u8]) -> Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_ustar());
    header.set_size(module.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, "plugin.wasm", module)?;
    Ok(archive.into_inner()?)
}

/// Saves a blob, and gives its descriptor.
fn store(folder: &Path, kind: &str, content: &[u8]) -> Result<Value> {
    let digest = digest(content);
    fs::write(folder.join("blobs").join(digest.replace(':', "/")), content)?;
    Ok(json!({"mediaType": format!("{MEDIA_TYPE}{kind}"), "digest": digest, "size": content.len()}))
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}
