"""Names such as `[libfoo.so]` and `[libfoo.so+0x1a2b0]`, for backends that hide frames without lines."""

from stages.decode import Batch
from stages.limits import DEFAULT_LIMITS, Limits
from stages.resolve import Answers

_LONGEST_NAME = 255  # a file system allows no more


def placeholder_name(file_name: str, function_start: int | None) -> bytes:
    function = "" if function_start is None else f"+{function_start:#x}"
    return f"[{file_name or 'unknown'}{function}]".encode()


def add_placeholders(
    batch: Batch, answers: Answers, by_function: bool = False, limits: Limits = DEFAULT_LIMITS
) -> None:
    """Answers each frame that would leave without lines with its file's name. Raises OverLimit."""
    functions: dict[tuple[int, int | None], int] = {}  # by mapping and function start
    frames, size = batch.frames, 0
    for location, depth in enumerate(answers.depth.view()):
        if depth or not frames.is_ours(location) or frames.lines.items[location]:
            continue
        mapping = frames.mapping.items[location]
        start = _function_start(answers, location) if by_function else None
        if start is None and frames.has_placeholder[location]:  # an earlier pass's may tell more than the file's name
            continue
        if (mapping, start) not in functions:
            name = placeholder_name(batch.file_name(batch.mappings[mapping])[:_LONGEST_NAME], start)
            size += len(name)
            limits.check("max_named_bytes", size, "its placeholders would take over {} bytes")
            text, empty = map(answers.functions.strings.add, (name, b""))
            functions[mapping, start] = answers.functions.number(text, empty, empty, 0)
        answers.give(location, functions[mapping, start])


def _function_start(answers: Answers, location: int) -> int | None:
    if not answers.wanted.address_of.items[location]:
        return None
    index, address = answers.wanted.place_of(location)
    return index.tables.function_start(address)
