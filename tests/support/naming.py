"""Names batches as `replay` does, with real files, and reads the result."""

from contextlib import asynccontextmanager

from pipeline.commands.replay.options import Format
from pipeline.commands.replay.processing import Task, open_worker
from pipeline.config.symbolizer import SymbolizerConfig
from stages.samples.filtering import Filter
from tests.support.batches import frames_of
from tests.support.binaries import run


@asynccontextmanager
async def rewriter_for(symbols, **settings):
    """A rewriter whose only source is this directory. Its cache lies beside that."""
    sources, cache = [{"directory": {"path": str(symbols)}}], {"directory": f"{symbols}.cache"}
    config = SymbolizerConfig.model_validate({"sources": sources, "cache": cache, **settings})
    async with open_worker(Task(config, Filter(), Format.OTLP)) as worker:
        yield worker.rewriter


def names_of(message):
    """For each location after the zero entry, its functions' names, innermost first."""
    return [[frame.name for frame in frames] for frames in frames_of(message)[1:]]


def build_id(file):
    return run("readelf", "--notes", file).partition("Build ID: ")[2].split()[0]


def functions_of(file):
    """The start and the size of each function, by name."""
    rows = map(str.split, run("nm", "--defined-only", "--print-size", file).splitlines())
    return {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4 and row[2] in "tT"}
