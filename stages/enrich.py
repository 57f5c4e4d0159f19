"""Stage 4: write the answers into the batch, and change nothing else."""

from stages.additions import Additions
from stages.decode import Batch, is_placeholder
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.schema import tag_of
from stages.resolve import Answers
from stages.wire.reader import Reader
from stages.wire.writer import Writer

_DICTIONARY, _LOCATIONS = tag_of("ProfilesData.dictionary"), tag_of("ProfilesDictionary.location_table")
_FUNCTIONS = tag_of("ProfilesDictionary.function_table")
_LINES, _FUNCTION_INDEX, _LINE = tag_of("Location.lines"), tag_of("Line.function_index"), tag_of("Line.line")
_BYTES_FOR_A_LINE = 8  # as a rule; the writer grows if they take more


def enrich(batch: Batch, answers: Answers, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """The batch with our lines. When it has them all already, the very message that came in. Raises OverLimit."""
    improved = _improved_locations(batch, answers)
    if True not in improved:
        return batch.message
    additions = Additions(batch, answers.functions, improved)
    others, dictionary = Writer(), Writer(len(batch.message) + _BYTES_FOR_A_LINE * answers.depth.total())
    _copy_with_lines(Reader(batch.message), others, dictionary, _Lines(answers, additions), improved)
    tables = dictionary.written(), *additions.tables()
    others.varint(_DICTIONARY)
    others.varint(size := sum(map(len, tables)))
    limits.check("max_named_bytes", others.size + size, "with its names it would take {} bytes")
    named = b"".join([others.written(), *tables])
    return batch.message if named == batch.message else named


def _improved_locations(batch: Batch, answers: Answers) -> bytearray:
    improved = bytearray(batch.frames.size)
    for location in range(batch.frames.size):
        if depth := answers.depth.items[location]:
            improved[location] = _is_improved(batch, location, depth, answers.line.items[answers.first.items[location]])
    return improved


def _is_improved(batch: Batch, location: int, depth: int, line: int) -> bool:
    """Whether it came with no lines, or poorer ones than ours."""
    sent_lines, has_line_number = batch.frames.lines.items[location], batch.frames.has_line_number[location]
    if depth > sent_lines or sent_lines > 1:
        return depth > sent_lines
    # The profiler's one line for Go lacks inlines, and may be the line after a call.
    if line and (batch.frames.is_go(location) or not has_line_number):
        return True
    return not has_line_number and ((names := batch.sent_names(location)) is None or is_placeholder(names[0]))


class _Lines:
    def __init__(self, answers: Answers, additions: Additions) -> None:
        self._answers, self._additions, self._frames = answers, additions, answers.wanted.batch.frames

    def write_location(self, writer: Writer, location: Reader, index: int) -> None:
        answers, opened, copied = self._answers, writer.begin(_LOCATIONS), location.at
        had_lines = self._frames.lines.items[index] + self._frames.has_placeholder[index]
        while had_lines and location.find(_LINES):
            writer.copy(location.data, copied, location.start)
            copied = location.at
        writer.copy(location.data, copied, location.end)
        for at in range(answers.first.items[index], answers.first.items[index] + answers.depth.items[index]):
            function = self._additions.function_index(answers.function.items[at])
            writer.pair(_LINES, _FUNCTION_INDEX, function, _LINE, answers.line.items[at])
        writer.end(opened)


def _copy_with_lines(message: Reader, others: Writer, dictionary: Writer, lines: _Lines, improved: bytearray) -> None:
    """Leaves the functions out."""
    location = 0
    while message.next():
        if message.tag != _DICTIONARY:
            others.field(message)
            continue
        entries, copied = message.inside(), message.value_at
        while entries.next():
            is_improved = entries.tag == _LOCATIONS and improved[location]
            if is_improved or entries.tag == _FUNCTIONS:
                if copied < entries.start:
                    dictionary.copy(message.data, copied, entries.start)
                copied = entries.at
            if is_improved:
                lines.write_location(dictionary, entries.inside(), location)
            location += entries.tag == _LOCATIONS
        dictionary.copy(message.data, copied, message.at)
