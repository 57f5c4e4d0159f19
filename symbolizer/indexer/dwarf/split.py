"""Rewrites split units as ordinary ones beside their skeletons. `symbolic` reads no `.dwo` or `.dwp` file."""

from collections.abc import Mapping, Sequence

import numpy as np

from symbolizer.indexer.dwarf import synthesis, units
from symbolizer.indexer.dwarf.rebase import Rebaser
from symbolizer.indexer.dwarf.scratch import Scratch
from symbolizer.indexer.dwarf.sections import Sections, append
from symbolizer.indexer.dwarf.split_files import Skeleton, read_split_units
from symbolizer.indexer.dwarf.units import At, Form, Tag, Unit, Value, Writable, overwrite, reading_dwarf
from symbolizer.indexer.elf.file import ElfFile, MalformedFile

_REFERENCES = (At.ABSTRACT_ORIGIN, At.SPECIFICATION, At.SIBLING)
_WITHIN_UNIT = (Form.REF1, Form.REF2, Form.REF4, Form.REF8, Form.REF_UDATA)
_STRING_INDEXES = (Form.STRX, Form.STRX1, Form.STRX2, Form.STRX3, Form.STRX4, Form.GNU_STR_INDEX)


def merge_split_units(
    scratch: Scratch, info: Writable, sections: Sections, skeletons: Sequence[Skeleton], files: Mapping[ElfFile, int]
) -> int:
    """Returns how many skeletons found their unit. A damaged file costs only its own units.

    `files` tells where each one's strings lie in `scratch`.
    """
    waiting: dict[int, list[Skeleton]] = {}
    for skeleton in skeletons:
        waiting.setdefault(skeleton.id, []).append(skeleton)
    merged = 0
    for file, strings_at in files.items():
        try:
            with reading_dwarf():
                for id, split in read_split_units(file):
                    # An id that two skeletons share cannot tell whose unit this is.
                    if len(waiting.get(id, ())) == 1:
                        scratch.append("info", _as_ordinary(sections, waiting[id][0], split, strings_at))
                        units.blank(info, waiting.pop(id)[0].unit)  # it may repeat the inlined calls, with poorer names
                        merged += 1
        except MalformedFile:
            continue
    return merged


def _as_ordinary(sections: Sections, skeleton: Skeleton, split: Sections, strings_at: int) -> bytes:
    """The new unit. What it needs of the other sections is appended to them."""
    unit = units.read_unit(split["info"], 0)
    old_root = units.read_root(split["info"], split["abbrev"], unit)
    abbreviations = list(units.read_abbreviations(split["abbrev"], unit.abbreviations))
    values = _new_root(sections, skeleton, unit, split, strings_at)
    code = max((entry.code for entry in abbreviations), default=0) + 1
    root, children = synthesis.entry(code, values), split["info"][old_root.end : unit.end]
    header = synthesis.unit_header(unit, len(sections["abbrev"]), len(root) + len(children))

    growth = len(header) + len(root) - old_root.end
    ranges_base = skeleton.root.number(At.GNU_RANGES_BASE) or 0

    def shift(name: int, form: int) -> int:
        if name == At.RANGES and form == Form.SEC_OFFSET:
            return ranges_base
        return growth if name in _REFERENCES and form in _WITHIN_UNIT else 0

    Rebaser(abbreviations, unit, shift).rebase(children, 0, len(children))
    for attribute in (attribute for entry in abbreviations for attribute in entry.attributes):
        if attribute.form in (Form.REF_ADDR, Form.STRP):  # these would now lead to a stranger's name
            overwrite(split["abbrev"], attribute.name_at, At.DESCRIPTION)

    sections["abbrev"] += synthesis.abbreviation(code, Tag.COMPILE_UNIT, values, old_root.has_children)
    sections["abbrev"] += split["abbrev"][unit.abbreviations :] + b"\0"
    return header + root + children


def _without_indexes(sections: Sections, skeleton: Skeleton) -> dict[int, Value]:
    """The skeleton's attributes, with offsets in place of indexes into tables that the new root replaces."""
    values, size = synthesis.context_of(skeleton.root), skeleton.unit.offset_size

    def look_up(section: str, base: int, index: Value) -> int:
        at = base + index.number * size
        return int.from_bytes(sections[section][at : at + size], "little")

    for name, value in values.items():
        if value.form in _STRING_INDEXES:
            offset = look_up("str_offsets", skeleton.root.number(At.STR_OFFSETS_BASE) or 0, value)
            values[name] = Value(Form.STRP, offset.to_bytes(size, "little"))
        elif value.form == Form.RNGLISTX:
            base = skeleton.root.number(At.RNGLISTS_BASE) or 0
            values[name] = synthesis.offset_value(skeleton.unit, base + look_up("rnglists", base, value))
    return values


def _new_root(sections: Sections, skeleton: Skeleton, unit: Unit, split: Sections, strings_at: int) -> dict[int, Value]:
    """The skeleton's addresses and lines, with the split unit's strings and range lists, which are appended here."""
    values = _without_indexes(sections, skeleton)
    length_size = 2 * unit.offset_size - 4
    offsets = np.frombuffer(
        split["str_offsets"], f"<u{unit.offset_size}", offset=(length_size + 4) * (unit.version == 5)
    )
    offsets_at = append(sections["str_offsets"], (offsets + strings_at).tobytes())
    values[At.STR_OFFSETS_BASE] = synthesis.offset_value(unit, offsets_at)
    if unit.version == 5 and split["rnglists"]:
        lists_at = append(sections["rnglists"], split["rnglists"]) + length_size + 8
        values[At.RNGLISTS_BASE] = synthesis.offset_value(unit, lists_at)
    return values
