"""Writes the units, entries and abbreviations that the pre-pass makes up."""

import struct

from symbolizer.indexer.dwarf.units import UNIT_COMPILE, At, Form, Root, Unit, Value, Values, leb

# All that a unit's addresses, strings and line table depend on.
_BASES = At.STR_OFFSETS_BASE, At.ADDR_BASE, At.GNU_ADDR_BASE, At.RNGLISTS_BASE
_CONTEXT = At.NAME, At.COMP_DIR, At.STMT_LIST, At.LOW_PC, At.HIGH_PC, At.RANGES, *_BASES


OF_THE_LINE_TABLE = At.NAME, At.COMP_DIR, At.STMT_LIST, At.STR_OFFSETS_BASE


def offset_value(unit: Unit, offset: int) -> Value:
    return Value(Form.SEC_OFFSET, offset.to_bytes(unit.offset_size, "little"))


def context_of(root: Root) -> dict[int, Value]:
    """The attributes for a new root that stands in for this one."""
    return {name: root.values[name] for name in _CONTEXT if name in root.values}


def abbreviation(code: int, tag: int, values: Values, has_children: bool) -> bytes:
    attributes = b"".join(leb(name) + leb(value.form) for name, value in values.items())
    return leb(code) + leb(tag) + bytes([has_children]) + attributes + b"\0\0"


def entry(code: int, values: Values) -> bytes:
    return leb(code) + b"".join(value.encoded for value in values.values())


def unit_header(like: Unit, abbreviations: int, entries_size: int) -> bytes:
    """The header of an ordinary compilation unit."""
    offset = abbreviations.to_bytes(like.offset_size, "little")
    sizes = bytes([like.address_size])
    rest = struct.pack("<H", like.version) + (
        bytes([UNIT_COMPILE]) + sizes + offset if like.version == 5 else offset + sizes
    )
    return b"\xff" * (like.offset_size - 4) + (len(rest) + entries_size).to_bytes(like.offset_size, "little") + rest
