"""replay's inputs: local files, standard input, object-store prefixes and Kafka topics."""

import os
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import unquote, urlsplit

from pipeline.commands.replay.inputs.files import OnRead, in_jobs, list_files, read_file, unseen
from pipeline.commands.replay.inputs.pieces import Job, Piece
from pipeline.commands.replay.inputs.topics import TopicRange, topic_input
from pipeline.commands.replay.output import STANDARD_STREAM
from pipeline.config.root import Config
from pipeline.terminal import UsageError


class Input(Protocol):
    def jobs(self, on_read: OnRead) -> AsyncGenerator[Job, None]: ...


def find_inputs(
    names: Sequence[str], base: Sequence[str], config: Config, topic_range: TopicRange
) -> tuple[list[Input], list[Input]]:
    """Those of each side of a comparison. Finds every mistake that it can before any work is done."""
    if [*names, *base].count(STANDARD_STREAM) > 1:
        raise UsageError("standard input (-) can be read only once")
    if topic_range != TopicRange() and not any(name.startswith("kafka:") for name in (*names, *base)):
        raise UsageError(
            "--from, --to, --partition and --header are for a kafka:// input. "
            "Samples are chosen by --since, --until and --attribute"
        )
    return _one_side(names, config, topic_range), _one_side(base, config, topic_range)


def _one_side(names: Sequence[str], config: Config, topic_range: TopicRange) -> list[Input]:
    """A file, an object or a topic that is named twice is read once."""
    inputs: list[Input] = []
    seen: set[object] = set()
    for name in dict.fromkeys(names):
        if name.startswith("kafka:"):
            if (topic := topic_input(name, config, topic_range)) not in inputs:
                inputs.append(topic)
        elif re.match(r"(?!file:)[a-z0-9]+://", name):
            from pipeline.commands.replay.inputs.prefixes import StorePrefix

            inputs.append(StorePrefix(name, config, seen))
        else:
            path = unquote(urlsplit(name).path) if name.startswith("file://") else name
            inputs.append(LocalFiles(unseen(list_files(path), seen)))
    return inputs


def local_paths(inputs: Sequence[Input]) -> list[str]:
    return [path for each in inputs if isinstance(each, LocalFiles) for path in each.paths]


def total_bytes(inputs: Sequence[Input]) -> int | None:
    """None unless every input is a regular file."""
    paths = local_paths(inputs)
    is_known = all(isinstance(each, LocalFiles) for each in inputs) and all(map(os.path.isfile, paths))
    return sum(map(os.path.getsize, paths)) if is_known else None


async def jobs_of(
    inputs: Sequence[Input], base: Sequence[Input], on_read: OnRead, on_job: Callable[[Job], None]
) -> AsyncGenerator[Job, None]:
    for position, each in enumerate((*inputs, *base)):
        async with aclosing(each.jobs(on_read)) as jobs:
            async for job in jobs:
                if position >= len(inputs):
                    job = [piece._replace(is_base=True) if isinstance(piece, Piece) else piece for piece in job]
                on_job(job)
                yield job


@dataclass(frozen=True)
class LocalFiles:
    paths: list[str]

    def jobs(self, on_read: OnRead) -> AsyncGenerator[Job, None]:
        names = {STANDARD_STREAM: "standard input"}
        return in_jobs(piece for path in self.paths for piece in read_file(names.get(path, path), path, on_read))
