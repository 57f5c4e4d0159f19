"""What an input is cut into. Cutting is cheap, so one process does it; whatever costs more is left to the workers."""

from typing import NamedTuple

from pipeline.delivery.interfaces import Headers, Origin


class Piece(NamedTuple):
    """One stored record, in whatever form it has."""

    source: str
    position: str  # such as "record 3 at byte 80412"
    data: bytes
    line: int = 0  # where it begins, when it is text
    key: bytes | None = None
    headers: Headers = ()
    origin: Origin | None = None
    is_base: bool = False  # it belongs to what the inputs are compared with
    file_time: int = 0  # when its file was last written, in Unix nanoseconds, if it has a file
    file_ctime: int = 0  # no earlier than the recording, whatever `touch` or a copy did to the other time
    was_pprof: bool = False

    def damaged(self, problem: str) -> "Damage":
        return Damage(self.source, self.position, problem)


class Damage(NamedTuple):
    """A part of the input that was left out."""

    source: str
    position: str
    problem: str

    def __str__(self) -> str:
        return f"{', '.join(filter(None, (self.source, self.position)))}: {self.problem}"


class Note(NamedTuple):
    """What the user should know of an input that could be read."""

    source: str
    text: str  # a clause, such as "perf lost 12 samples"


# A job is this much input, so that handing it to a worker costs little for each batch.
JOB_BYTES, JOB_PIECES = 1 << 20, 1000
Finding = Piece | Damage | Note
Job = list[Finding]
