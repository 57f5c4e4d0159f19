"""Any bytes are refused cleanly or rewritten faithfully, as the generated protobuf classes judge it."""

import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from google.protobuf.message import DecodeError
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.decode import decode
from stages.errors import MalformedBatch, UnsupportedRevision
from stages.formats.merged import Merged
from stages.limits import Limits
from stages.otlp.checks import check_entries, check_nesting, check_samples
from stages.otlp.revisions import require_supported
from stages.samples.inlining import inline_attributes
from stages.samples.processes import find_examples
from stages.samples.splitting import split
from tests.support.batches import Builder, frame, make_index, rewrite, without_names


@cache
def _indexes():
    frames_at = {0x1000: [frame("main", 10, "main.c", 8)], 0x1100: [frame("add", 3, "a.h"), frame("work", 21, "b.c")]}
    with tempfile.TemporaryDirectory() as directory:
        return {"aa": make_index(Path(directory) / "index", frames_at | {0x1200: [frame("memcpy")]})}


@cache
def seeds():
    batch = Builder()
    ours, moved = batch.mapping(gnu="aa"), batch.mapping("lib", 0x7F0000001000, 0x7F0000002000, 0x1000, htlhash="aa")
    stack = [
        batch.location(ours, 0x1000),
        batch.location(ours, 0x1100, "go", [frame("work", 4, "a.h", system_name="")]),
        batch.location(moved, 0x7F0000001200, None),
        batch.location(batch.mapping(gnu="bb"), 5),
        batch.location(0, 2**64 - 9, "kernel", [frame("schedule", system_name="")]),
    ]
    batch.process(stack, {"service.name": "shop"})
    return [batch.bytes(), rewrite(batch.bytes(), _indexes(), placeholders=True)]


def run(data):
    for walk in (
        check_nesting,
        split,
        inline_attributes,
        _merge,
        partial(check_entries, limits=Limits(max_entries=50)),
    ):
        with suppress(MalformedBatch):
            walk(data)
    try:
        batch = decode(data)
        find_examples(batch, range(len(batch.executables)))
        output = rewrite(data, _indexes(), placeholders=True)
    except (MalformedBatch, UnsupportedRevision):
        assert _parsed(data) is None or not _parsed(data).dictionary.location_table or _is_older(data)
        return
    if before := _parsed(data):
        after = ProfilesData.FromString(output)
        assert without_names(after, before) == without_names(before, before)
        _check_functions(before.dictionary, after.dictionary)


def _check_functions(before, after):
    """Only a function that lines referred to may give way, and then none of those lines stays."""
    used = {line.function_index for location in before.location_table for line in location.lines}
    changed = {at for at, function in enumerate(before.function_table) if function != after.function_table[at]}
    assert changed <= used - {0}
    for old, new in zip(before.location_table, after.location_table, strict=True):
        if changed & {line.function_index for line in new.lines}:
            names = {after.string_table[after.function_table[line.function_index].name_strindex] for line in new.lines}
            assert not old.lines or names <= {"main", "add", "work", "memcpy"} or min(names).startswith("[")


def _merge(data):
    check_samples(data)
    Merged(with_labels=True).add(data)


def _parsed(data):
    try:
        return ProfilesData.FromString(data)
    except DecodeError:
        return None


def _is_older(data):
    try:
        require_supported(data)
    except MalformedBatch as error:
        return isinstance(error, UnsupportedRevision)
    return False
