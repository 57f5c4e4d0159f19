"""Just enough of `.debug_info` to move units about: their headers, abbreviations and root entries."""

import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

from elftools.dwarf import enums

from symbolizer.indexer.elf.file import MalformedFile

LANGUAGE_GO = 0x16
LLVM_ADDRX_OFFSET = 0x2001  # a form: an index, and four bytes to add to its address
UNIT_COMPILE, UNIT_TYPE, UNIT_SKELETON, UNIT_SPLIT_COMPILE, UNIT_SPLIT_TYPE = 1, 2, 4, 5, 6


def _codes(names: Mapping[str, object]) -> SimpleNamespace:
    """pyelftools' codes, as `Form.STRP` for DW_FORM_strp."""
    return SimpleNamespace(**{name.split("_", 2)[2].upper(): code for name, code in names.items()})


Tag, At, Form = _codes(enums.ENUM_DW_TAG), _codes(enums.ENUM_DW_AT), _codes(enums.ENUM_DW_FORM)


Writable = bytearray | mmap.mmap
Data = bytes | Writable

# The size of a value is a number of bytes, or one of these.
LEB, STRING, BLOCK, BLOCK1, BLOCK2, BLOCK4, LEB_AND_4 = range(-1, -8, -1)
_LENGTH_BYTES = {BLOCK1: 1, BLOCK2: 2, BLOCK4: 4}
_INDEXES = Form.STRX, Form.ADDRX, Form.LOCLISTX, Form.RNGLISTX, Form.GNU_ADDR_INDEX, Form.GNU_STR_INDEX
_FORMS_OF_SIZE = {
    0: (Form.FLAG_PRESENT, Form.IMPLICIT_CONST),
    1: (Form.DATA1, Form.FLAG, Form.REF1, Form.STRX1, Form.ADDRX1),
    2: (Form.DATA2, Form.REF2, Form.STRX2, Form.ADDRX2),
    3: (Form.STRX3, Form.ADDRX3),
    4: (Form.DATA4, Form.REF4, Form.REF_SUP4, Form.STRX4, Form.ADDRX4),
    8: (Form.DATA8, Form.REF8, Form.REF_SIG8, Form.REF_SUP8),
    16: (Form.DATA16,),
    LEB: (Form.SDATA, Form.UDATA, Form.REF_UDATA, *_INDEXES),
    STRING: (Form.STRING,),
    BLOCK: (Form.BLOCK, Form.EXPRLOC),
    BLOCK1: (Form.BLOCK1,),
    BLOCK2: (Form.BLOCK2,),
    BLOCK4: (Form.BLOCK4,),
    LEB_AND_4: (LLVM_ADDRX_OFFSET,),
}
_SIZES = {int(form): size for size, forms in _FORMS_OF_SIZE.items() for form in forms}
_INTO_ANOTHER_FILE = Form.STRP_SUP, Form.GNU_REF_ALT, Form.GNU_STRP_ALT
_OFFSET_FORMS = {Form.STRP, Form.REF_ADDR, Form.SEC_OFFSET, Form.LINE_STRP, *_INTO_ANOTHER_FILE}
DWARF64 = 0xFFFF_FFFF
_NUMBER = rb"[\x80-\xff]*+[\0-\x7f]"
# A code, a tag, a flag, and pairs of a name and a form. An implicit constant (0x21) follows its form.
# The groups are the code and, for a subprogram with neither DW_AT_low_pc nor DW_AT_ranges, the tag.
_ABBREVIATION = re.compile(
    rb"(?!\0)(%(number)b)(?:(\x2e)[\0\1](?:(?![\x11\x55])%(pair)b)*+\0\0|%(number)b[\0\1](?:%(pair)b)*+\0\0)"
    % {b"number": _NUMBER, b"pair": rb"(?!\0\0)%b(?:\x21%b|%b)" % (_NUMBER, _NUMBER, _NUMBER)}
)


@contextmanager
def reading_dwarf() -> Iterator[None]:
    """The parsers here trust the sizes that they read. This turns the result of a wrong one into MalformedFile."""
    try:
        yield
    except (IndexError, ValueError, OverflowError, struct.error) as error:
        raise MalformedFile(f"an offset or a size in it is out of range ({error})") from error


class Unit(NamedTuple):
    """Positions are offsets in `.debug_info`."""

    start: int
    root: int
    end: int
    version: int
    kind: int
    offset_size: int
    address_size: int
    abbreviations: int  # an offset in `.debug_abbrev`
    abbreviations_at: int  # where the header holds that offset
    split_id: int | None  # before DWARF 5, the root entry holds it

    def size_of(self, form: int) -> int:
        if form == Form.ADDR or (form == Form.REF_ADDR and self.version == 2):
            return self.address_size
        if form in _OFFSET_FORMS:
            return self.offset_size
        if form not in _SIZES:
            raise MalformedFile(f"it uses the unknown form {form:#x}")
        return _SIZES[form]


class Attribute(NamedTuple):
    name: int
    form: int
    name_at: int  # offsets in `.debug_abbrev`
    form_at: int


class Abbreviation(NamedTuple):
    code: int
    tag: int
    has_children: bool
    attributes: list[Attribute]


class Value(NamedTuple):
    form: int
    encoded: bytes
    at: int = 0  # in `.debug_info`, if it was read there

    @property
    def number(self) -> int:
        return read_leb(self.encoded, 0)[0] if _SIZES.get(self.form) == LEB else int.from_bytes(self.encoded, "little")


Values = Mapping[int, Value]  # by attribute


class Root(NamedTuple):
    """A unit's first entry."""

    values: dict[int, Value]
    has_children: bool
    end: int

    def number(self, name: int) -> int | None:
        return self.values[name].number if name in self.values else None


def read_leb(data: Data, at: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and the position after it."""
    value = 0
    for shift in range(0, 140, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise MalformedFile("a number in it has no end")


def leb(value: int, size: int = 1) -> bytes:
    """Padded to at least `size` bytes, so that it can replace another in place."""
    size = max(size, -(-value.bit_length() // 7))
    return bytes(value >> 7 * at & 0x7F | (at < size - 1) << 7 for at in range(size))


def overwrite(table: bytearray, at: int, number: int) -> None:
    """Replaces a number in an abbreviation with a smaller one."""
    end = read_leb(table, at)[1]
    table[at:end] = leb(number, end - at)


def end_of_value(data: Data, at: int, size: int) -> int:
    if size >= 0:
        return at + size
    if size == LEB:
        return read_leb(data, at)[1]
    if size == LEB_AND_4:
        return read_leb(data, at)[1] + 4
    if size == STRING:
        return data.find(b"\0", at) + 1 or len(data) + 1
    if size == BLOCK:
        return sum(read_leb(data, at))
    contents = at + _LENGTH_BYTES[size]
    return contents + int.from_bytes(data[at:contents], "little")


def read_units(info: Data) -> list[Unit]:
    units, at = [], 0
    while at < len(info):
        units.append(read_unit(info, at))
        at = units[-1].end
    return units


def read_unit(info: Data, start: int, is_whole: bool = True) -> Unit:
    (length,), at, offset = struct.unpack_from("<I", info, start), start + 4, "I"
    if length == DWARF64:
        (length,), at, offset = struct.unpack_from("<Q", info, at), at + 8, "Q"
    end, offset_size, split_id = at + length, struct.calcsize(offset), None
    (version,) = struct.unpack_from("<H", info, at)
    if version == 5:
        kind, address_size, abbreviations = struct.unpack_from(f"<BB{offset}", info, at + 2)
        abbreviations_at, root = at + 4, at + 4 + offset_size
    else:
        kind, (abbreviations, address_size) = UNIT_COMPILE, struct.unpack_from(f"<{offset}B", info, at + 2)
        abbreviations_at, root = at + 2, at + 3 + offset_size
    if kind in (UNIT_SKELETON, UNIT_SPLIT_COMPILE):
        (split_id,), root = struct.unpack_from("<Q", info, root), root + 8
    elif kind in (UNIT_TYPE, UNIT_SPLIT_TYPE):
        root += 8 + offset_size
    if not (2 <= version <= 5 and address_size in (4, 8) and root <= end) or (is_whole and end > len(info)):
        raise MalformedFile(f"the unit at {start:#x} has a damaged header")
    return Unit(start, root, end, version, kind, offset_size, address_size, abbreviations, abbreviations_at, split_id)


def read_abbreviations(table: Data, at: int) -> Iterator[Abbreviation]:
    while at < len(table) and table[at]:
        code, at = read_leb(table, at)
        tag, at = read_leb(table, at)
        has_children, at = bool(table[at]), at + 1
        attributes = []
        while table[at] or table[at + 1]:
            name, form_at = read_leb(table, at)
            form, end = read_leb(table, form_at)
            attributes.append(Attribute(name, form, at, form_at))
            at = read_leb(table, end)[1] if form == Form.IMPLICIT_CONST else end
        at += 2
        yield Abbreviation(code, tag, has_children, attributes)


def read_values(info: Data, at: int, abbreviation: Abbreviation, unit: Unit) -> tuple[dict[int, Value], int]:
    """An entry's attributes, which begin at `at`, and where they end."""
    values = {}
    for attribute in abbreviation.attributes:
        form, start = read_leb(info, at) if attribute.form == Form.INDIRECT else (attribute.form, at)
        at = end_of_value(info, start, unit.size_of(form))
        values[attribute.name] = Value(form, bytes(info[start:at]), start)
    return values, at


class RootReader:
    def __init__(self, abbreviations: Data) -> None:
        self._table = abbreviations
        self._known: dict[tuple[int, int], Abbreviation] = {}

    def read(self, info: Data, unit: Unit) -> Root:
        if unit.root == unit.end or not info[unit.root]:
            return Root({}, False, unit.root)
        code, at = read_leb(info, unit.root)
        if (key := (unit.abbreviations, code)) not in self._known:
            self._known[key] = self._find(unit, code)
        values, at = read_values(info, at, self._known[key], unit)
        if at > unit.end:
            raise MalformedFile(f"the unit at {unit.start:#x} ends inside its first entry")
        return Root(values, self._known[key].has_children, at)

    def _find(self, unit: Unit, code: int) -> Abbreviation:
        """GCC puts a root's abbreviation behind hundreds of others, which are only skipped."""
        at, spelled = unit.abbreviations, leb(code)
        while found := _ABBREVIATION.match(self._table, at):
            if found[1] == spelled or (not found[1][-1] and read_leb(found[1], 0)[0] == code):  # it may be padded
                return next(read_abbreviations(self._table, at))
            at = found.end()
        raise MalformedFile(f"the unit at {unit.start:#x} starts with an unknown abbreviation")


def read_root(info: Data, abbreviations: Data, unit: Unit) -> Root:
    return RootReader(abbreviations).read(info, unit)


def read_roots(info: Data, abbreviations: Data) -> Iterator[tuple[Unit, Root]]:
    reader = RootReader(abbreviations)
    for unit in read_units(info):
        yield unit, reader.read(info, unit)


def split_id(unit: Unit, root: Root) -> int | None:
    """What pairs a skeleton with its split unit."""
    return root.number(At.GNU_DWO_ID) if unit.split_id is None else unit.split_id


def hide_declarations(info: Data, abbreviations: bytearray) -> None:
    """Gives functions without code another tag. `symbolic` then skips them quickly, and still finds their names."""
    for start in {unit.abbreviations for unit in read_units(info)}:
        at = start
        while found := _ABBREVIATION.match(abbreviations, at):
            if found[2]:
                abbreviations[found.start(2)] = Tag.MEMBER
            at = found.end()


def blank(info: Writable, unit: Unit) -> None:
    """Empties a unit, and leaves the others where they are."""
    info[unit.root : unit.end] = bytes(unit.end - unit.root)
