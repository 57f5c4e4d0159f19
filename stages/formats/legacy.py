"""The profiles of gperftools and jemalloc, as pprof. Their sampling is undone as `pprof` and `jeprof` undo it."""

import math
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from stages.errors import MalformedBatch
from stages.formats.merged import Numbering
from stages.formats.pprof_schema import Pprof
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.checks import NUMBERS_PER_ENTRY

# A CPU profile begins with the words 0, 3 and 0, of the machine's size and byte order.
_CPU_STARTS = {struct.pack(f"{order}3{size}", 0, 3, 0): order + size for size in "QI" for order in "<>"}
_COUNTS = rb" *(-?\d{1,20}): *(-?\d{1,20}) *\[ *(\d{1,20}): *(\d{1,20}) *\]"
_STACK = rb"((?: +0x[0-9a-f]{1,16})*)"
_TCMALLOC_START = re.compile(rb"heap profile:" + _COUNTS + rb" *@ *(heap\w*|growthz?|fragmentationz?)/?(\d{0,18})")
_JEMALLOC_START = re.compile(rb"heap_v2/(\d{1,18})")
_TCMALLOC_SAMPLE = re.compile(_COUNTS + rb" *@" + _STACK)
_JEMALLOC_STACK, _JEMALLOC_COUNTS = re.compile(b"@" + _STACK), re.compile(rb"t(\*|\d+):" + _COUNTS)
_MAPS_START = re.compile(rb"MAPPED_LIBRARIES:|--- Memory map: ---")
_CODE_MAPPING = re.compile(
    rb"^[ \t]*([0-9a-f]{1,16})-([0-9a-f]{1,16}) ..x. ([0-9a-f]{1,16}) \S+ \d+[ \t]*([^\r\n]*)", re.MULTILINE
)
_LIBRARY = re.compile(rb"\.so($|[._]\d)|^\[|^$")
_ALLOCATOR = re.compile(rb"/lib(je|tc)malloc[^/]*$")
# For `go tool pprof` to drop, where the allocator was linked into the program.
_ALLOCATING = rb"(je_|_rjem_|tc_)?([cmv]alloc|realloc|[mr]allocx|(posix_)?memalign|aligned_alloc)|operator new(\[\])?"
_HEAP_TYPES = ("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")
_LARGEST = 2**63 - 1

_SAVE_AS_PPROF = "Save it as pprof with `go tool pprof -proto -output converted.pb.gz FILE`"
_OTHER_FORMATS = {
    rb"\S+ profile: total \d+": "a Go profile in the text form of debug=1. Fetch it without the debug parameter",
    rb"goroutine \d+ .{0,200}\]:": "a dump of Go's stacks, as debug=2 gives. Fetch it without the debug parameter",
    rb"--- (contention|mutex)": f"a contention profile in pprof's legacy text. {_SAVE_AS_PPROF}",
    rb"--- (threadz|Thread )": f"a dump of threads in pprof's legacy text. {_SAVE_AS_PPROF}",
    rb"--- heapz": f"a Java heap profile in pprof's legacy text. {_SAVE_AS_PPROF}",
    rb"--- (symbol|heap|growth|profile)\s": "a profile that `pprof --raw` or `jeprof --raw` has named. "
    "Give replay the profile that it was made from",
    b"|".join(
        re.escape(struct.pack(f"{order}3{size}", 0, 3, 1)) for size in "QI" for order in "<>"
    ): f"a Java CPU profile in pprof's legacy format. {_SAVE_AS_PPROF}",
}


class _Profile(NamedTuple):
    types: Sequence[tuple[str, str]]
    period_type: tuple[str, str]
    period: int
    samples: list[tuple[list[int], list[int]]]  # the addresses, leaf first, and a value for each type
    maps: bytes  # as in /proc/PID/maps


def is_legacy(head: bytes) -> bool:
    return head.startswith(tuple(_CPU_STARTS)) or bool(_TCMALLOC_START.match(head) or _JEMALLOC_START.match(head))


def other_format(head: bytes) -> str | None:
    """A sentence on what it is, for those of pprof's legacy formats that are not read."""
    return next((f"it is {what}" for start, what in _OTHER_FORMATS.items() if re.match(start, head)), None)


def from_legacy(data: bytes, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """For data that `is_legacy`. Raises MalformedBatch."""
    if word := next((word for start, word in _CPU_STARTS.items() if data.startswith(start)), None):
        return _to_pprof(_read_cpu(data, word, limits))
    text, *maps = _MAPS_START.split(data, maxsplit=1)
    if not maps and b"\n# runtime.MemStats" in text:
        raise MalformedBatch("it is a Go heap profile in the text form of debug=1. Fetch it without that parameter")
    if not maps:
        raise MalformedBatch("it is a heap profile, but cut off before its list of mapped files")
    _check_size(text.count(b"@"), text.count(b" 0x"), limits)
    if start := _TCMALLOC_START.match(text):
        return _to_pprof(_read_tcmalloc(text, maps[0], start[5], int(start[6] or 0)))
    return _to_pprof(_read_jemalloc(text, maps[0], int(_JEMALLOC_START.findall(text, 0, 64)[0])))


def _check_size(samples: int, frames: int, limits: Limits) -> None:
    limits.check("max_entries", max(samples, frames // NUMBERS_PER_ENTRY), "its samples and frames make {} entries")


def _read_cpu(data: bytes, word: str, limits: Limits) -> _Profile:
    """Each record is a count, a depth and that many addresses. The header and the trailer look like records too."""
    size, at, frames, records = struct.calcsize(word), 0, 0, list[tuple[int, list[int]]]()
    while not records or records[-1] != (0, [0]):
        try:
            count, depth = struct.unpack_from(f"{word[0]}2{word[1]}", data, at)
            _check_size(len(records), frames := frames + min(depth, len(data) // size), limits)
            records.append((count, list(struct.unpack_from(f"{word[0]}{depth}{word[1]}", data, at + 2 * size))))
        except struct.error:
            raise MalformedBatch(
                "it is a CPU profile of gperftools, but cut off. Its program must exit normally or call ProfilerStop"
            ) from None
        at += (2 + depth) * size
    period, skipped = 1000 * records[0][1][1], _frames_of_handler([stack for _, stack in records[1:-1]])
    samples = []
    for count, stack in records[1:-1]:
        callers = stack[1 + skipped :] if stack[1 + skipped : 2 + skipped] == stack[:1] else stack[1:]
        callers = callers[1:] if callers[:1] == stack[:1] else callers
        samples.append((stack[:1] + _at_calls(callers), [count, count * period]))
    return _Profile([("samples", "count"), ("cpu", "nanoseconds")], ("cpu", "nanoseconds"), period, samples, data[at:])


def _frames_of_handler(stacks: list[list[int]]) -> int:
    """The leaf comes from the signal's context. Walking the stack may find it again, after the handler's own frames.

    pprof drops any second frame that all stacks share, which is often `main`. This asks for the leaf behind it.
    """
    for count in (1, 2):
        if 2 * sum(stack[1 + count : 2 + count] == stack[:1] for stack in stacks) > len(stacks):
            return count
    return 0


def _read_tcmalloc(text: bytes, maps: bytes, kind: bytes, rate: int) -> _Profile:
    # HEAPPROFILE records every allocation. The first sampled form gives twice its rate.
    rate = rate if kind.endswith(b"_v2") else rate // 2 if kind == b"heap" else 1
    samples = []
    for number, line in _lines(text):
        if not (sample := _TCMALLOC_SAMPLE.fullmatch(line)):
            raise _bad_line(number)
        samples.append((_at_calls(_addresses(sample[5])), _unsampled(sample.groups()[:4], rate)))
    return _heap_profile(samples, rate, maps)


def _read_jemalloc(text: bytes, maps: bytes, rate: int) -> _Profile:
    """Each stack is followed by its counts for all threads, and then by those of each."""
    samples, stack = [], None
    for number, line in _lines(text):
        if found := _JEMALLOC_STACK.fullmatch(line):
            stack = _at_calls(_addresses(found[1]))
        elif not (counts := _JEMALLOC_COUNTS.match(line)):
            if line[:2] != b"f:":  # a live allocation, which newer versions list for fragmentation
                raise _bad_line(number)
        elif counts[1] == b"*" and stack is not None:
            samples.append((stack, _unsampled(counts.groups()[1:], rate)))
    return _heap_profile(samples, rate, maps)


def _heap_profile(samples: list[tuple[list[int], list[int]]], rate: int, maps: bytes) -> _Profile:
    """Without counts of all allocations, it has only the columns of what is in use.

    A stack begins at the caller of the allocator's library, as pprof and jeprof show it.
    """
    first = 0 if any(values[1] for _, values in samples) else 2
    allocator = [range(start, limit) for start, limit, _, path in _code_mappings(maps) if _ALLOCATOR.search(path)][:4]

    def from_caller(stack: list[int]) -> list[int]:
        return list(dropwhile(lambda address: any(address in code for code in allocator), stack)) or stack

    samples = [(from_caller(stack), values[first:]) for stack, values in samples]
    return _Profile(_HEAP_TYPES[first:], ("space", "bytes"), rate, samples, maps)


def _lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(text.splitlines()[1:], 2):
        if (line := line.strip()) and not line.startswith(b"#"):
            yield number, line


def _bad_line(number: int) -> MalformedBatch:
    return MalformedBatch(f"it is a heap profile, but line {number} is damaged")


def _addresses(text: bytes) -> list[int]:
    return [int(address, 16) for address in text.split()]


def _at_calls(return_addresses: list[int]) -> list[int]:
    return [max(address - 1, 0) for address in return_addresses]


def _unsampled(counts: Sequence[bytes], rate: int) -> list[int]:
    """An allocation of `size` bytes was sampled with a chance of 1 - exp(-size / rate)."""
    live, live_bytes, total, total_bytes = map(int, counts)
    values: list[int] = []
    for objects, size in ((total, total_bytes), (live, live_bytes)):
        chance = -math.expm1(-size / objects / rate) if rate > 1 and objects * size > 0 else 1
        values += (objects, size) if chance == 1 else (int(objects / chance), int(size / chance))
    return values


def _code_mappings(maps: bytes) -> list[tuple[int, int, int, bytes]]:
    """Each one's start, limit, offset and path, in order. The parts of one that was split are joined again."""
    found: list[tuple[int, int, int, bytes]] = []
    rows = ((int(a, 16), int(b, 16), int(c, 16), path.rstrip()) for a, b, c, path in _CODE_MAPPING.findall(maps))
    for start, limit, offset, path in sorted(rows):
        if found and found[-1][1:] == (start, offset - (start - found[-1][0]), path):
            start, _, offset, _ = found.pop()
        found.append((start, limit, offset, path))
    return found


def _to_pprof(source: _Profile) -> bytes:
    profile, strings, locations = Pprof(), Numbering(b""), Numbering(-1)
    for name, unit in source.types:
        profile.sample_type.add(type=strings[name.encode()], unit=strings[unit.encode()])
    profile.period_type.type, profile.period_type.unit = (strings[text.encode()] for text in source.period_type)
    profile.period = min(source.period, _LARGEST)
    if source.types[-1] == _HEAP_TYPES[-1]:
        profile.default_sample_type, profile.drop_frames = strings[b"inuse_space"], strings[_ALLOCATING]
    for stack, values in source.samples:
        clamped = [max(min(value, _LARGEST), -_LARGEST) for value in values]
        profile.sample.add(location_id=[locations[address] for address in stack], value=clamped)
    mappings = _code_mappings(source.maps)
    # pprof takes the first mapping for the main program.
    for number, (start, limit, offset, path) in sorted(enumerate(mappings, 1), key=lambda row: _is_library(row[1][3])):
        profile.mapping.add(
            id=number, memory_start=start, memory_limit=limit, file_offset=offset, filename=strings[path]
        )
    starts = [mapping[0] for mapping in mappings]
    for number, address in enumerate(list(locations)[1:], 1):
        holder = bisect_right(starts, address)
        is_mapped = holder and address < mappings[holder - 1][1]
        profile.location.add(id=number, address=address, mapping_id=holder if is_mapped else 0)
    profile.string_table.extend(strings)
    return bytes(profile.SerializeToString())


def _is_library(path: bytes) -> bool:
    return bool(_LIBRARY.search(path))
