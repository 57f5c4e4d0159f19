"""`make demo-images`: the example capture names an image in a throwaway registry, and that is enough to get names."""

import io
import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples import demo_capture
from examples.registry import PROGRAM, Registry
from examples.stacks import print_best_stack


def layer_of(*files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for file in files:
            archive.add(file, f"app/{file.name}")
    return packed.getvalue()


def drop_unprovable_hashes(data):
    """With an htlhash, an image must hold the file that ran. Of two programs the example has only the debug files."""
    strings, attributes = data.dictionary.string_table, data.dictionary.attribute_table
    for mapping in data.dictionary.mapping_table:
        if strings[mapping.filename_strindex] in ("router", "thumbnailer"):
            keys = {at: strings[attributes[at].key_strindex] for at in mapping.attribute_indices}
            mapping.attribute_indices[:] = [at for at, key in keys.items() if not key.endswith("htlhash")]


def running_in(image, message):
    """The batch as the Collector's k8sattributes processor leaves it."""
    data = ProfilesData.FromString(message)
    drop_unprovable_hashes(data)
    for profiles in data.resource_profiles:
        digests = {"array_value": {"values": [{"string_value": image}]}}
        profiles.resource.attributes.add(key="container.image.repo_digests", value=digests)
    return data.SerializeToString()


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the registry is stopped too
    if not shutil.which(PROGRAM):
        sys.exit(f"This demo needs {PROGRAM}. On Debian or Ubuntu: apt install {PROGRAM}")
    with tempfile.TemporaryDirectory() as directory, Registry() as registry:
        scratch = Path(directory)
        files = sorted(demo_capture.unpack_symbols(scratch / "files").iterdir())
        digest = registry.push("shop/demo", "1", *map(layer_of, files))["digest"]
        shutil.rmtree(scratch / "files")
        image = f"{registry.host}/shop/demo@{digest}"
        print(f"==> A throwaway registry holds the capture's programs, and the capture says that they ran in\n{image}")
        raw = [running_in(image, message) for message in demo_capture.batches()]
        (scratch / "raw.otlp").write_bytes(b"".join(len(message).to_bytes(4) + message for message in raw))

        config = json.dumps({"symbolizer": {"sources": [{"image": {"registries": [registry.host]}}]}})
        (scratch / "config.yaml").write_text(config)
        print(
            f"\n==> Nothing is uploaded. Running otlp-symbolizer replay with this configuration:\n{config}", flush=True
        )
        options = "--config", "config.yaml", "--cache-dir", "cache", "--output", "named.otlp"
        subprocess.run([sys.executable, "-m", "pipeline", "replay", "raw.otlp", *options], cwd=scratch, check=True)

        sent = registry.layers_sent()
        print(f"\n==> The registry sent {len(sent)} layers, {sum(sent):,} bytes. One stack, innermost frame first")
        print_best_stack(raw, demo_capture.batches(scratch / "named.otlp"))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
