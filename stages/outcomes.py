"""What became of a batch's frames, for the report and the metrics."""

from stages.decode import Batch
from stages.resolve import Answers
from symbolizer.common.arrays import Numbers

# Named, unnamed, and kept with the profiler's name; then the last two again, where the mapping does not fit its file.
_OUTCOMES = 5


def count_outcomes(batch: Batch, answers: Answers) -> list[list[int]]:
    """The count of each outcome, for the frames without an executable and then for each executable."""
    counts = Numbers(_OUTCOMES * (len(batch.executables) + 1))
    for location in range(batch.frames.size):
        if batch.frames.is_ours(location):
            cell = outcome(batch, answers, location) + 2 * answers.wanted.is_mismatched[location]
            counts.items[_OUTCOMES * (batch.frames.executable(location) + 1) + cell] += 1
    cells = counts.view().tolist()
    return [cells[at : at + _OUTCOMES] for at in range(0, len(cells), _OUTCOMES)]


def outcome(batch: Batch, answers: Answers, location: int) -> int:
    """0 for named, 1 for unnamed, and 2 for kept."""
    return 0 if answers.depth.items[location] else 2 if batch.frames.lines.items[location] else 1
