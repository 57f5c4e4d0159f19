"""From the addresses in a profile to ELF addresses. No field says which kind a profile holds, so its mapping must.

Writers merge, split and trim mappings, and some lose the offset. So a mapping is believed only if its start, length
and offset fit the file's segments in exactly one way. docs/unnamed-frames.md lists the forms.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from symbolizer.index.layout import Image, Load

_ALL_BITS = 2**64 - 1
_NO_LIMIT = 2**63 - 1  # what writers give, or more, when they do not know
_PAGE, _HUGE_PAGE = 1 << 12, 1 << 21
_PAGE_SIZES = {"EM_X86_64": (_PAGE,), "EM_386": (_PAGE,)}
_ANY_PAGE_SIZE = (_PAGE, 1 << 14, 1 << 16)
_EXECUTE, _WRITE = 1, 2
FEWEST_ADDRESS_BITS = 39  # of an arm64 process


def load_bias(image: Image, start: int, limit: int, file_offset: int, from_ebpf_profiler: bool = False) -> int | None:
    """What to subtract from this mapping's addresses, or None when it cannot be known for certain."""
    if from_ebpf_profiler and _overlaps_code(image, start, limit):  # it sends ELF addresses, and a range to match
        return 0
    if has_range_zero(start, limit, file_offset):
        return 0
    may_be_file_offsets = start == file_offset
    if limit == 0:  # with no length, only ELF addresses can be confirmed
        return 0 if _lies_in_code(image, start, start + 1) or start == _first_page(image) else None
    if not image.relocatable and start and is_far_larger(image, start, limit, with_data=True):
        return None
    if not may_be_file_offsets:
        if not image.relocatable and not _lies_above(image, start):  # Node.js maps its own code again, far above it
            is_in_place = start >= _first_page(image) and _overlaps_code(image, start, limit)
            return 0 if is_in_place or _covers_code(image, start, limit) else None
        if _lies_in_code(image, start, limit):
            return 0
    if limit <= start:
        return None
    if _is_jitted_function(image, limit - start, file_offset):
        return start - image.loads[0].address
    address = _elf_address_of_start(image, _Shape.of(start, limit, file_offset))
    if address is not None and (start - address) % _PAGE == 0:
        return start - address
    return 0 if not image.relocatable and _covers_code(image, start, limit) else None


def has_range_zero(start: int, limit: int, file_offset: int) -> bool:
    return start == 0 and (limit == 0 or (limit, file_offset) == (_ALL_BITS, 0))


def biases_of_file_offsets(image: Image) -> set[int]:
    """What would turn file offsets into ELF addresses, where they differ. A debug file gives only its bounds."""
    code = [one for one in _segments(image, _PAGE) if one.flags & _EXECUTE]
    return {offset - one.start for one in code for offset in (one.least_offset, one.most_offset)} - {0}


def is_far_larger(image: Image, start: int, limit: int, with_data: bool = False) -> bool:
    """Whether a mapping is too long to be of this build. One that is exactly the code and its neighbours is not."""
    if limit >= _NO_LIMIT or not image.loads:  # an extract's code sections may be a small part of their segment
        return False
    parts, page = image.loads if with_data else image.segments, _page_sizes(image)[-1]
    if not parts or limit - start <= 2 * (parts[0].size + 2 * page):
        return False
    first, end = min(one.address for one in parts), max(one.address + one.size for one in parts)
    if limit - start <= 2 * (_up(end, page) - _down(first, page) + page):
        return False
    return with_data or not _is_whole_segments(image, start, limit)


def address_mask(image: Image, limit: int) -> int:
    """The bits of an address that count. arm64 signs return addresses in the bits above the process's own."""
    if image.machine != "EM_AARCH64":
        return _ALL_BITS
    bits = 0 if limit == _ALL_BITS else limit.bit_length()
    return (1 << max(bits, FEWEST_ADDRESS_BITS)) - 1 | 1 << 55  # this one marks the kernel's half, and is never signed


def _overlaps_code(image: Image, start: int, limit: int) -> bool:
    for address, size, _ in image.segments:  # noqa: SIM110 (a generator costs three times as much)
        if start < address + size and address < limit:
            return True
    return False


def _is_whole_segments(image: Image, start: int, limit: int) -> bool:
    """For ELF addresses. With READ_IMPLIES_EXEC, the kernel lists code and data as one mapping."""
    return any(
        any(start == _down(one.address, page) for one in image.loads)
        and any(
            limit == _up(one.address + one.size, page) or (one.flags & _WRITE and 0 <= limit - one.address <= one.size)
            for one in image.loads
        )
        for page in _page_sizes(image)
    )


def _is_jitted_function(image: Image, length: int, file_offset: int) -> bool:
    """`perf inject --jit` writes a file for each function, and maps it to the byte, with any padding after it."""
    if len(image.loads) != 1 or not image.relocatable:
        return False
    only = image.loads[0]
    return only.alignment < _PAGE and only.file_offset == file_offset and only.size <= length < only.size + _PAGE


def _lies_above(image: Image, start: int) -> bool:
    return bool(image.loads) and all(one.address + one.size <= start for one in image.loads)


def _covers_code(image: Image, start: int, limit: int) -> bool:
    return all(start <= address and address + size <= limit for address, size, _ in image.segments)


def _lies_in_code(image: Image, start: int, limit: int) -> bool:
    page = _page_sizes(image)[-1]
    return any(_down(at, page) <= start < limit <= _up(at + size, page) for at, size, _ in image.segments)


def _first_page(image: Image) -> int:
    return _down(image.loads[0].address, _PAGE) if image.loads else 0


def _page_sizes(image: Image) -> tuple[int, ...]:
    return _PAGE_SIZES.get(image.machine, _ANY_PAGE_SIZE)


def _down(address: int, page: int) -> int:
    return address - address % page


def _up(address: int, page: int) -> int:
    return address + -address % page


class _Shape(NamedTuple):
    """A mapping without its place in memory, so that all processes of a program share one answer."""

    length: int
    offset: int
    alignment: int  # of the start, the length and the offset; 1 for a mapping of exact segments
    is_file_offsets: bool  # or ELF addresses that equal them
    starts_at_huge_page: bool
    ends_at_huge_page: bool

    @classmethod
    def of(cls, start: int, limit: int, offset: int) -> "_Shape":
        is_paged, is_moved = (start | offset) % _PAGE == 0, start != offset
        limit = _up(limit, _PAGE) if is_paged else limit
        bits = start | limit | offset | _ANY_PAGE_SIZE[-1]
        at_huge_page = is_moved and start % _HUGE_PAGE == 0, is_moved and limit % _HUGE_PAGE == 0
        return cls(limit - start, offset, bits & -bits if is_paged else 1, not is_moved, *at_huge_page)


class _Segment(NamedTuple):
    """A PT_LOAD in whole pages. A debug file has lost the offsets, and gives only their bounds."""

    start: int
    end: int
    least_offset: int
    most_offset: int
    flags: int
    has_offset: bool


@lru_cache(maxsize=4096)
def _elf_address_of_start(image: Image, mapping: _Shape) -> int | None:
    pages = [page for page in _page_sizes(image) if page <= mapping.alignment] or [1]
    layouts = [list(_segments(image, page)) for page in pages]
    fits = {start for segments in layouts for start in _as_whole_segments(segments, mapping)}
    is_certain = bool(fits and mapping.offset)
    fits = fits or {start for segments in layouts for start in _as_part_of_code(segments, mapping)}
    if fits and not is_certain:
        # An offset of 0 may be unset, and a rewritten copy has other offsets. Either still has its code's length.
        code = (one for segments in layouts for one in segments if one.flags & _EXECUTE)
        fits |= {one.start for one in code if one.end - one.start == mapping.length}
    return fits.pop() if len(fits) == 1 else None


def _segments(image: Image, page: int) -> Iterator[_Segment]:
    has_offsets = all(segment.file_offset is not None for segment in image.segments)
    loads = sorted(image.loads)
    if not loads and has_offsets:
        loads = [Load(address, size, offset or 0, size, _EXECUTE, _PAGE) for address, size, offset in image.segments]
    taken = 0  # of the file, by the segments so far
    for address, size, offset, _, flags, _ in loads:
        # Linkers write segments in order, and no further apart than they lie in memory.
        least = offset if has_offsets else taken + (address - taken) % _PAGE
        most = offset if has_offsets else max(least, address - _down(loads[0].address, _PAGE))
        taken = least + (0 if flags & _WRITE else size)
        start, end = _down(address, page), _up(address + size, page)
        yield _Segment(start, end, _down(least, page), _down(most, page), flags, has_offsets)


def _as_whole_segments(segments: list[_Segment], mapping: _Shape) -> Iterator[int]:
    """Where the mapping starts if it is a code segment, alone or merged with its neighbours."""
    for position, first in enumerate(segments):
        is_offset_known = first.has_offset or position == 0
        if mapping.offset < first.least_offset or (is_offset_known and mapping.offset != first.least_offset):
            continue
        end = first.start + mapping.length
        merged = [one for one in segments[position:] if one.start < end]
        code = [one for one in merged if one.flags & _EXECUTE and one.end <= end]
        # Data is split where it turns read-only or leaves the file. The vdso's pages go on past its only segment.
        ends_well = len(segments) == 1 or any(
            end == one.end or (one.flags & _WRITE and end < one.end) for one in merged
        )
        # File offsets skip the gaps that lie between segments in memory.
        is_shifted = mapping.is_file_offsets and any(
            one is not first and one.start - first.start != one.least_offset - mapping.offset for one in code
        )
        if code and ends_well and not is_shifted:
            yield first.start


def _as_part_of_code(segments: list[_Segment], mapping: _Shape) -> Iterator[int]:
    """The lowest and the highest place where the mapping starts, if its offset must tell."""
    for code in segments:
        if not code.flags & _EXECUTE:
            continue
        size = code.end - code.start
        if mapping.offset == 0 and code is not segments[0]:
            # pprof stretches a mapping back to the start of its file. Anything shorter may be merged, or be any part.
            if code.has_offset and mapping.length == code.least_offset + size:
                yield code.start - code.least_offset
            continue
        lowest = code.start + max(mapping.offset - code.most_offset, 0)
        highest = code.start + min(mapping.offset - code.least_offset, size - mapping.length)
        if size > _HUGE_PAGE:  # what is left beside huge pages reaches the segment's edge, and that checks its offset
            if mapping.starts_at_huge_page and mapping.offset == 0:
                continue  # huge pages themselves are anonymous memory, which has no offset
            # A part from the middle, as Node.js maps a second time, may lie at a huge page's edge by chance.
            is_near_start = lowest - code.start < _HUGE_PAGE
            is_near_end = code.end - (highest + mapping.length) < _HUGE_PAGE
            if mapping.starts_at_huge_page and not mapping.ends_at_huge_page and is_near_end:
                lowest = max(lowest, code.end - mapping.length)
            elif mapping.ends_at_huge_page and not mapping.starts_at_huge_page and is_near_start:
                highest = min(highest, code.start)
        if code.start <= lowest <= highest:
            yield from (lowest, highest)
