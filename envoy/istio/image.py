"""Writes the module as an OCI image layout that Istio can pull: image.py MODULE FOLDER TAG."""

import gzip
import hashlib
import io
import json
import shutil
import sys
import tarfile
from pathlib import Path

MEDIA_TYPE = "application/vnd.oci.image."


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def store(folder: Path, kind: str, content: bytes) -> dict[str, object]:
    """Saves a blob and returns its descriptor."""
    name = digest(content)
    path = folder / "blobs" / name.replace(":", "/")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return {"mediaType": MEDIA_TYPE + kind, "digest": name, "size": len(content)}


def layer_of(module: bytes) -> bytes:
    """Istio looks for plugin.wasm in the last layer."""
    entry = tarfile.TarInfo("plugin.wasm")
    entry.size = len(module)
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(module))
    return layer.getvalue()


def write_image(module: Path, folder: Path, tag: str) -> None:
    """Nothing in it depends on the time, so the same module gives the same digest."""
    layer = layer_of(module.read_bytes())
    shutil.rmtree(folder / "blobs", ignore_errors=True)
    # Istio does not look at the platform, but registries and their clients expect one.
    config = {
        "architecture": "amd64",
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MEDIA_TYPE + "manifest.v1+json",
        "config": store(folder, "config.v1+json", json.dumps(config).encode()),
        "layers": [store(folder, "layer.v1.tar+gzip", gzip.compress(layer, mtime=0))],
    }
    descriptor = store(folder, "manifest.v1+json", json.dumps(manifest).encode())
    descriptor["annotations"] = {"org.opencontainers.image.ref.name": tag}
    index = {"schemaVersion": 2, "manifests": [descriptor]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    print(f"Push it with: skopeo copy oci:{folder} docker://REGISTRY/weir:{tag}")


if __name__ == "__main__":
    write_image(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
