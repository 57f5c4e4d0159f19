"""Finds the processes that ran each executable: where to look for its files, and whose symbols are missing.

It reads the samples, so it is only for executables that are new or lack symbols.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from stages.decode import Batch
from stages.samples.reach import frames_by_resource
from symbolizer.executables import ExecutableId
from symbolizer.sources.hints import Hints

_LONGEST_VALUE, _LONGEST_IMAGE = 256, 512
_MOST_FILE_NAMES, _MOST_IMAGES, _MOST_ITEMS = 8, 32, 8
_TAG_OR_DIGEST = re.compile(r"(:[^:/@]*)?(@.*)?$")


class Described:
    """A resource's attributes, read only as far as they are asked for."""

    def __init__(self, batch: Batch, pairs: Any) -> None:
        self._strings = batch.dictionary.strings
        self._values = {pair.key or self._string(pair.key_strindex): pair.value for pair in pairs}

    def texts(self, key: bytes, longest: int = _LONGEST_VALUE) -> list[str]:
        """A string or a number, or the first few of an array of them."""
        if (value := self._values.get(key)) is None:
            return []
        texts = (
            (item.string_value or self._string(item.string_value_strindex))[:longest].decode(errors="replace")
            or str(item.int_value or "")
            for item in value.array_value.values[:_MOST_ITEMS] or [value]
        )
        return list(filter(None, texts))

    def text(self, key: bytes) -> str:
        return next(iter(self.texts(key)), "")

    def _string(self, index: int) -> bytes:
        return self._strings.entry(index).head(_LONGEST_IMAGE) if index > 0 else b""


class Example(NamedTuple):
    """What the resource did not say is empty."""

    process: str = ""
    service: str = ""
    image: str = ""


def find_examples(batch: Batch, executables: Collection[int]) -> dict[int, Example]:
    """For these positions in `batch.executables`, the best described resource with a sample that passes through it."""
    examples: dict[int, Example] = {}
    for resource, found in _resources_that_ran(batch, executables):
        example = _describe(resource)
        for position in found:
            if position not in examples or example.count("") < examples[position].count(""):
                examples[position] = example
    return examples


def hints_of(batch: Batch, executables: Collection[ExecutableId]) -> dict[ExecutableId, Hints]:
    """What the batch says about where the files of these executables may be. It is input, and may be wrong."""
    wanted = set(executables)
    positions = {position: ids for position, ids in enumerate(batch.executables) if ids in wanted}
    if not positions:
        return {}
    file_names: dict[int, set[str]] = {position: set() for position in positions}
    for mapping in batch.mappings:
        if (position := mapping.executable) in positions and len(file_names[position]) < _MOST_FILE_NAMES:
            file_names[position].add(batch.file_name(mapping)[:_LONGEST_VALUE])
    images: dict[int, set[str]] = {position: set() for position in positions}
    for resource, found in _resources_that_ran(batch, positions):
        named = _images(resource)
        for position in found:
            if len(images[position]) < _MOST_IMAGES:
                images[position].update(named)
    frames = Counter(map(batch.frames.executable, filter(batch.frames.is_ours, range(batch.frames.size))))
    return {
        ids: Hints(tuple(sorted(file_names[at] - {""})), tuple(sorted(images[at])), frames[at], ids in batch.kernels)
        for at, ids in positions.items()
    }


def _resources_that_ran(batch: Batch, executables: Collection[int]) -> Iterator[tuple[Described, set[int]]]:
    """Each resource whose samples pass through some of these executables, and which those are."""
    sought = set(executables)
    for pairs, locations in frames_by_resource(batch):
        if found := sought.intersection(map(batch.frames.executable, locations)):
            yield Described(batch, pairs), found


def _describe(resource: Described) -> Example:
    process = resource.text(b"process.executable.path") or resource.text(b"process.executable.name")
    if pid := resource.text(b"process.pid"):
        process = f"{process} (pid {pid})".lstrip()
    return Example(process, resource.text(b"service.name"), _tagged_image(resource, _LONGEST_VALUE))


def _images(resource: Described) -> list[str]:
    """A tag may have moved since the container started, so it counts only where there is no digest."""
    digests = resource.texts(b"container.image.repo_digests", _LONGEST_IMAGE)
    if not (tagged := _tagged_image(resource, _LONGEST_IMAGE)):
        return digests
    # containerd may report a digest under another repository that holds the same image.
    repository = _TAG_OR_DIGEST.sub("", tagged)
    own = (f"{repository}@{name.partition('@')[2]}" for name in digests if "@" in name)
    return [*digests, *own] or [tagged]


def _tagged_image(resource: Described, longest: int) -> str:
    keys = b"container.image.name", b"container.image.tag", b"container.image.tags"
    names, tag, tags = (resource.texts(key, longest) for key in keys)
    if not names:
        return ""
    has_version = ":" in names[0].rpartition("/")[2]
    return names[0] if has_version else ":".join([names[0], *(tag + tags)[:1]])
