"""Whether a file could be the one that was mapped. Without a build id, nothing else tells another build apart."""

from stages.samples.completing import Mapped
from symbolizer.index.addresses import has_range_zero, load_bias
from symbolizer.index.layout import Image

_PAGES = 1 << 12, 1 << 14, 1 << 16


def is_whole_code(image: Image, mapping: Mapped) -> bool:
    """The stages also accept a part of the code, since a build id vouches for the file. This wants all of it."""
    if has_range_zero(mapping.start, mapping.limit, mapping.offset) or not mapping.limit:
        return True  # it gives nothing to compare
    bias = load_bias(image, mapping.start, mapping.limit, mapping.offset)
    if bias is None or not image.loads:
        return False
    pages = _PAGES[:1] if image.machine in ("EM_X86_64", "EM_386") else _PAGES
    return any(_is_whole(image, mapping.start - bias, mapping.limit - bias, mapping.offset, page) for page in pages)


def is_inner_part(image: Image, mapping: Mapped) -> bool:
    """As Node.js maps a second time. A mapping from a segment's start is rather the whole code of a smaller build."""
    offsets = (code.file_offset or 0 for code in image.segments)
    begins_inside = mapping.offset and all(not 0 <= offset - mapping.offset < _PAGES[-1] for offset in offsets)
    return bool(begins_inside) and load_bias(image, mapping.start, mapping.limit, mapping.offset) is not None


def _is_whole(image: Image, start: int, limit: int, offset: int, page: int) -> bool:
    """For ELF addresses. A loader maps a code segment, or at first the whole file if that begins with code."""
    first, last = min(image.loads), max(image.loads)
    starts = {
        code.address // page
        for code in image.segments
        if offset == 0 or code.file_offset is None or code.file_offset // page == offset // page
    }
    ends = {code.address + code.size for code in image.segments}
    if start // page == first.address // page and offset < page:
        starts.add(start // page)
        ends |= {last.address + last.size, last.address + last.file_size}
    return start // page in starts and any((end - 1) // page == (limit - 1) // page for end in ends)
