"""Stage 3: ask the indexes, in one call, and give each frame its answer."""

from typing import NamedTuple

import numpy as np

from stages.decode import Batch
from stages.deduplicate import Wanted
from symbolizer.columns import Ints, starts_of
from symbolizer.index import resolve as indexes
from symbolizer.reasons import NameStyle


class Answers(NamedTuple):
    """For each row of `Batch.frames`, a run of lines, innermost first."""

    first: Ints
    depth: Ints  # 0 when we have no answer
    function: Ints  # for each line, its row in `functions`
    line: Ints
    functions: indexes.Functions


def resolve(batch: Batch, wanted: Wanted, names: NameStyle = NameStyle.FULL) -> Answers:
    resolved = indexes.resolve(wanted.handles, wanted.addresses, wanted.counts, names)
    first, depth = np.zeros((2, len(batch.frames.location)), np.int64)
    first[wanted.frame] = starts_of(resolved.depth).take(wanted.address_of)
    depth[wanted.frame] = resolved.depth.take(wanted.address_of)
    return Answers(first, depth, resolved.function, resolved.line, resolved.functions)
