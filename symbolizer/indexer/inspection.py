"""Tells what a file is and what it offers, from little more than its headers."""

import hashlib
import zlib
from contextlib import suppress
from pathlib import Path

from symbolizer.executables import Defect, ExecutableId, FileFacts, Role, Unusable
from symbolizer.indexer.dwarf.extents import covered_by_units
from symbolizer.indexer.dwarf.split_files import is_split_file, units_held
from symbolizer.indexer.elf.file import ElfFile, MalformedFile, NotElf, TruncatedFile
from symbolizer.indexer.elf.ids import dwz_needed, read_debuglink, read_ids
from symbolizer.indexer.elf.symbols import dynamic_table, static_table
from symbolizer.indexer.go import pclntab_quality
from symbolizer.indexer.own_code import sample_own_code, share_of
from symbolizer.reasons import LEAST_LINE_SHARE, Quality

_DIGESTED = 1 << 15


def inspect_file(path: Path) -> FileFacts | Unusable:
    try:
        elf = ElfFile.open(path)
        elf.check_whole()
        return _facts(elf)
    except OSError as error:
        return Unusable(Defect.UNREADABLE, f"it cannot be read: {error.strerror}")
    except NotElf as error:
        return Unusable(Defect.NOT_ELF, str(error))
    except MalformedFile as error:
        defect = Defect.TRUNCATED if isinstance(error, TruncatedFile) else Defect.MALFORMED
        return Unusable(defect, str(error), _surviving_ids(path))


def role_of(elf: ElfFile) -> Role:
    """Raises NotElf for an ELF file that is of no use here."""
    if elf.code_ranges:
        return Role.EXECUTABLE if elf.has_code else Role.DEBUG
    if is_split_file(elf):
        return Role.SPLIT
    is_common = not any(section.address or section.is_code for section in elf.sections)
    if is_common and (elf.debug_section("info") or elf.debug_section("str")) and read_ids(elf).gnu:
        return Role.DWZ
    raise NotElf("it is neither an executable, a shared library nor a debug file")


def _facts(elf: ElfFile) -> FileFacts:
    role = role_of(elf)
    if role is Role.SPLIT:
        return FileFacts(ExecutableId(), role, Quality.NOTHING, has_dwarf=True, split_units=units_held(elf))
    if role is Role.DWZ:
        return FileFacts(ExecutableId(gnu=read_ids(elf).gnu), role, Quality.NOTHING, has_dwarf=True)
    of_go, has_dwarf = pclntab_quality(elf), elf.debug_section("info") is not None
    line_share = 1.0 if of_go is Quality.LINES_AND_INLINES else _line_share(elf) if has_dwarf else 0.0
    if line_share >= LEAST_LINE_SHARE:
        quality = Quality.LINES_AND_INLINES
    else:
        quality = Quality.NAMES if has_dwarf else of_go or _quality_of_symbols(elf)
    is_go = bool(of_go)
    needs_dwz = ""
    with suppress(MalformedFile):  # the builder meets this again, and falls back to the symbols
        needs_dwz = dwz_needed(elf) if has_dwarf else ""
    text = next((section for section in elf.sections if section.name == ".text"), None)
    ids = read_ids(elf)
    debuglink, debuglink_crc = read_debuglink(elf)
    has_id = bool(ids.gnu or ids.go)
    return FileFacts(
        ids,
        role,
        quality,
        is_go,
        has_dwarf,
        needs_dwz,
        text_span=(text.address, text.size) if text and not elf.is_extract else None,
        text_digest=_digest(elf.slice(text.offset, text.size)) if text and text.has_contents else "",
        # Go's linker puts all Go code in `.text`. Startup code and a PLT come with C.
        is_cgo=is_go
        and (not text or any(s.is_code and (s.size or elf.is_extract) and s is not text for s in elf.sections)),
        is_split=has_dwarf and elf.debug_section("addr") is not None,
        debuglink=debuglink,
        debuglink_crc=None if has_id else debuglink_crc,
        crc=None if has_id or quality < Quality.NAMES else zlib.crc32(elf.data),
        is_extract=elf.is_extract,
        line_share=line_share,
    )


def _line_share(elf: ElfFile) -> float:
    table = None
    with suppress(MalformedFile):
        table = static_table(elf)
    with suppress(MalformedFile):
        return share_of(covered_by_units(elf, sample_own_code(elf, table)))
    return 0.0


def _digest(code: memoryview) -> str:
    return hashlib.sha256(b"".join((code[:_DIGESTED], code[-_DIGESTED:]))).hexdigest()[:16]


def _quality_of_symbols(elf: ElfFile) -> Quality:
    if elf.section(".gnu_debugdata") or any(section.type == "SHT_SYMTAB" for section in elf.sections):
        return Quality.NAMES
    with suppress(MalformedFile):
        if (table := dynamic_table(elf)) and (table.is_function().any() or table.labels()):
            return Quality.EXPORTED_NAMES
    return Quality.NOTHING


def _surviving_ids(path: Path) -> ExecutableId | None:
    """The notes lie near the start of a file, and the program headers lead to them too."""
    with suppress(OSError, MalformedFile):
        ids = read_ids(ElfFile.open(path, with_sections=False))._replace(htlhash="")
        return ids if any(ids) else None
    return None
