"""Building indexes ahead of time, exactly as a stage would, so that it finds them in the store."""

from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.commands.upload.uploader import Stored
from symbolizer.packages.unpack import Problem
from symbolizer.pool.pool import Pool
from symbolizer.reasons import LINES_LEFT_OUT, Quality, Reason, SourceUnavailable
from symbolizer.settings import Settings
from symbolizer.sources.store import StoreSource
from symbolizer.store.client import for_each


async def build_indexes(
    source: StoreSource, files: Sequence[Stored], cache: Path, settings: Settings, on_progress: Callable[[], None]
) -> tuple[int, list[Problem]]:
    """How many indexes were added to the store, and the files that have none."""

    async def index(stored: Stored) -> Problem | None:
        ids = stored.facts.ids
        async with pool.lease([ids], None) as handles:
            on_progress()
            answer = handles[ids]
            if not isinstance(answer, Reason):  # one that lacks its lines for want of memory or time is not shared
                why = next((note for note in answer.image.notes if note.startswith(LINES_LEFT_OUT)), None)
                return Problem(stored.label, f"it was uploaded, but not indexed: {why}") if why else None
            if answer is Reason.NOT_FOUND and stored.facts.quality is Quality.NOTHING:
                return None
        status = pool.explain(ids)
        return Problem(stored.label, f"it was uploaded, but not indexed: {status.detail if status else answer}")

    async with Pool([source], cache_dir=cache, settings=settings) as pool:
        problems = await for_each(files, index)
        builds = pool.statistics().builds
    if unpublished := builds.get("built", 0) - builds.get("published", 0):
        raise SourceUnavailable(f"it did not take {unpublished} of the indexes")
    return builds.get("published", 0), [problem for problem in problems if problem]
