"""A layer counts as held only while every one of its files is in the store."""

import pytest

from symbolizer.acquire.jobs import inspect_files
from symbolizer.store import layout
from symbolizer.store.client import Store
from symbolizer.store.layers import held_files, layer_key, record_layers
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter
from tests.support.uploads import sha256

DIGEST, OBJECT_FILE = f"sha256:{'a' * 64}", "b" * 64


@pytest.mark.parametrize("lost", ["v1/files/*", layer_key(DIGEST)])
async def test_a_layer_is_held_from_when_its_files_are_stored_until_one_is_gone(tmp_path, program, lost):
    store, data = Store(tmp_path.as_uri()), program.full.read_bytes()
    (facts,) = await inspect_files([program.full])
    record = layout.Record.of("app", len(data), facts)
    layers = {DIGEST: [("usr/app\udcff", sha256(data)), ("crt1.o", OBJECT_FILE)]}

    await record_layers(store, layers, {OBJECT_FILE: None})
    assert layers and await held_files(store, DIGEST) is None

    await StoreWriter(store, Origin.OPERATOR, None).put(program.full, "app", sha256(data), len(data), facts)
    await record_layers(store, layers, {OBJECT_FILE: None, sha256(data): record})
    assert not layers
    assert [(file.path, file.record) for file in await held_files(store, DIGEST)] == [("usr/app?", record)]

    next(tmp_path.glob(lost)).write_bytes(b"")
    assert await held_files(store, DIGEST) is None
