"""The DWARF sections that names and lines come from, inflated."""

from collections.abc import Iterable, Iterator

from symbolizer.indexer.dwarf.units import Data, Root, RootReader, Unit, read_unit
from symbolizer.indexer.elf.file import ElfFile, Section
from symbolizer.indexer.elf.kernel import relocate

Sections = dict[str, bytearray]  # by name, without `.debug_`

TABLES = ("abbrev", "line_str", "str_offsets", "addr", "ranges", "rnglists")  # all but `info`, `str` and `line`
_LONGEST_ROOT = 1 << 16  # with its unit's header


def load(elf: ElfFile, names: Iterable[str]) -> Sections:
    """Copies that are ours to change. A section that the file lacks is empty."""
    return {name: copy_of(elf, elf.debug_section(name)) for name in names}


def copy_of(elf: ElfFile, section: Section | None) -> bytearray:
    data = bytearray()
    for chunk in elf.chunks(section) if section else ():
        data += chunk
    if section and elf.is_kernel_module:
        relocate(elf, section, data)
    elf.release()
    return data


def chunks_of(elf: ElfFile, name: str) -> Iterator[bytes | bytearray | memoryview]:
    """For a section that may be larger than memory."""
    section = elf.debug_section(name)
    yield from elf.chunks(section) if section and not elf.is_kernel_module else [copy_of(elf, section)]
    elf.release()


def append(section: bytearray, data: bytes | bytearray) -> int:
    """Returns the offset at which the data now lies."""
    offset = len(section)
    section += data
    return offset


def stream_roots(elf: ElfFile, abbreviations: Data) -> Iterator[tuple[Unit, Root]]:
    """`read_roots` without holding the section. Positions count from each unit's start."""
    chunks, reader, window, at = chunks_of(elf, "info"), RootReader(abbreviations), b"", 0
    while True:
        while len(window) - at < _LONGEST_ROOT and (chunk := next(chunks, None)) is not None:
            skipped = max(at - len(window), 0)
            window, at = b"".join((window[at:], chunk[skipped:])), max(skipped - len(chunk), 0)
        if at >= len(window):
            return
        head = window[at : at + _LONGEST_ROOT]
        unit = read_unit(head, 0, is_whole=False)
        yield unit, reader.read(head, unit)
        at += unit.end
