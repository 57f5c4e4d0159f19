"""Eight batches from OpenTelemetry's eBPF profiler, with the symbols of the three programs that it watched."""

import lzma
from pathlib import Path

DIRECTORY = Path(__file__).parent / "demo"
PROFILES = DIRECTORY / "profiles.otlp"


def batches(path=PROFILES):
    """The messages of a file in the Collector's `proto` form."""
    data, messages, at = Path(path).read_bytes(), [], 0
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        messages.append(data[at + 4 : end])
        at = end
    return messages


def unpack_symbols(directory):
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    for packed in (DIRECTORY / "symbols").glob("*.xz"):
        (directory / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    return directory
