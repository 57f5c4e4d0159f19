"""Which layers and packages a store holds the files of, so that nobody pulls them again. These keys may be deleted."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from symbolizer.index.layout import BUILDER_VERSION
from symbolizer.reasons import SourceUnavailable
from symbolizer.store import layout
from symbolizer.store.client import Store, for_each


class LayerFile(BaseModel):
    path: str  # inside the layer, for people only
    sha256: Annotated[str, Field(pattern=f"^{layout.SHA256.pattern}$")]
    record: layout.Record


class _Contents(BaseModel):
    files: list[LayerFile]


class StoredManifests:
    """Images' manifests by digest. The registry has them too, so after a failure the store is simply left alone."""

    def __init__(self, store: Store, run: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        """`run` waits for a coroutine: these methods block."""
        self._store, self._run = store, run
        self._has_failed = False

    def get(self, digest: str) -> bytes:
        return self._unless_failing(self._read, digest) or b""

    def put(self, digest: str, text: bytes) -> None:
        self._unless_failing(lambda key: self._store.write(key, text), digest)

    async def _read(self, key: str) -> bytes | None:
        size = await self._store.size(key)
        return await self._store.read(key) if size and size <= layout.MAX_RECORD_BYTES else None

    def _unless_failing(self, request: Callable[[str], Coroutine[Any, Any, Any]], digest: str) -> Any:
        if not self._has_failed:
            try:
                return self._run(request(f"layers/manifests/{digest.removeprefix('sha256:')}"))
            except SourceUnavailable:
                self._has_failed = True
        return None


def layer_key(digest: str) -> str:
    """A later builder may learn more from the same files, so it reads the layer again."""
    return f"layers/{BUILDER_VERSION}/{digest.partition(':')[2]}"


async def held_files(store: Store, digest: str) -> list[LayerFile] | None:
    """None unless the layer was recorded and each of its files is still there. Raises SourceUnavailable."""
    size = await store.size(layer_key(digest))
    if size is not None and size <= layout.MAX_RECORD_BYTES:
        with suppress(ValidationError):
            files = _Contents.model_validate_json(await store.read(layer_key(digest)) or b"").files
            if all(await for_each(files, lambda file: _is_held(store, file))):
                return files
    return None


async def record_layers(
    store: Store, layers: dict[str, list[tuple[str, str]]], records: Mapping[str, layout.Record | None]
) -> None:
    """Records the layers whose files are all settled, and takes them out of `layers`. Raises SourceUnavailable.

    `layers` is as in `ImageReader.layers_read`. `records` has, by SHA-256, the record of each file that is in the
    store, and None for each that is of no use there, such as an object file.
    """
    for digest, files in list(layers.items()):
        if all(sha256 in records for _, sha256 in files):
            kept = [(path, sha256, record) for path, sha256 in files if (record := records[sha256])]
            await _write(store, digest, kept)
            del layers[digest]


async def _write(store: Store, digest: str, files: Sequence[tuple[str, str, layout.Record]]) -> None:
    contents = _Contents(
        files=[
            LayerFile(path=path.encode(errors="replace").decode(), sha256=sha256, record=record)
            for path, sha256, record in files
        ]
    )
    await store.write(layer_key(digest), contents.model_dump_json(exclude_defaults=True).encode())


async def _is_held(store: Store, file: LayerFile) -> bool:
    """It need not have records: an image's file gets those only once a profile has taken it."""
    return file.record.facts() is not None and await store.size(layout.file_key(file.sha256)) == file.record.size
