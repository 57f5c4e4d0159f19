"""Plays the finder's part for a `Table`, without any I/O."""

from symbolizer.acquire.matching import Rank
from symbolizer.acquire.pointers import Pointer
from symbolizer.acquire.work import Outcome
from symbolizer.executables import FileFacts, Role
from symbolizer.reasons import Quality, Reason

OUTCOMES = {
    "named": Outcome(Reason.NOT_FOUND, may_arrive=True),
    "missing": Outcome(Reason.NOT_FOUND, retry_in=300, may_arrive=True),
    "missing from debuginfod": Outcome(Reason.NOT_FOUND, retry_in=300, may_arrive=True, may_arrive_unannounced=True),
    "malformed": Outcome(Reason.MALFORMED, retry_in=3600),
    "refused": Outcome(Reason.SOURCE_UNAVAILABLE, failed=True, is_refused=True, retry_in=60, may_arrive=True),
    "failing": Outcome(Reason.SOURCE_UNAVAILABLE, failed=True, retry_in=60, may_arrive=True),
}


def pointer_to(ids, quality=Quality.LINES_AND_INLINES):
    facts = FileFacts(ids, Role.EXECUTABLE, quality)
    return Pointer("0" * 64, Rank.of([facts]), facts, "a source", (), (), (), ids)


def end_search(table, row, how):
    """`row` is from `next_search`, and `how` is a key of `OUTCOMES`."""
    if how == "named":
        table.point(row, pointer_to(row.ids))
    table.finish(row, OUTCOMES[how])


def end_searches(table, how):
    """Returns the ids that were searched for, in order."""
    rows = list(iter(table.next_search, None))
    for row in rows:
        end_search(table, row, how)
    return [row.ids for row in rows]
