"""Rewrites LLVM's addresses of the form "index plus offset" as plain indexes, which `symbolic` can read.

clang writes them under `-minimize-addr-in-v5`, as DW_FORM_LLVM_addrx_offset or as an expression.
"""

import re
from collections import defaultdict
from functools import partial

from symbolizer.indexer.dwarf.rebase import Rebaser, Rewrite
from symbolizer.indexer.dwarf.units import (
    LLVM_ADDRX_OFFSET,
    At,
    Form,
    Unit,
    Writable,
    end_of_value,
    leb,
    overwrite,
    read_abbreviations,
    read_leb,
    read_root,
    read_units,
)
from symbolizer.indexer.elf.file import MalformedFile

# Either form in an abbreviation. Parsing them all would be slow.
_MAY_BE_USED = re.compile(rb"\x11(?<!\0\0\x11)\x18|\x81\x40")
_OP_ADDRX, _OP_CONST4U, _OP_PLUS = b"\xa1", b"\x0c", b"\x22"
_EXPRESSION = re.compile(rb".%b([\x80-\xff]*[\0-\x7f])(?:%b(.{4})%b)?" % (_OP_ADDRX, _OP_CONST4U, _OP_PLUS), re.DOTALL)
_LONGEST_INDEX = 10  # bytes of LEB128 that `symbolic` accepts


def simplify_addresses(info: Writable, abbreviations: bytearray, addresses: bytearray) -> None:
    """Each sum is appended to `addresses`, and its index takes the old value's place."""
    if not addresses or not _MAY_BE_USED.search(abbreviations):
        return
    by_table = defaultdict(list)
    for unit in read_units(info):
        by_table[unit.abbreviations].append(unit)
    starts = sorted(by_table)
    for start, end in zip(starts, [*starts[1:], len(abbreviations)], strict=True):
        if not _MAY_BE_USED.search(abbreviations, start, end):
            continue
        entries = list(read_abbreviations(abbreviations, start))
        found = [attribute for entry in entries for attribute in entry.attributes if _is_sum(*attribute[:2])]
        for unit in by_table[start] if found else ():
            root = read_root(info, abbreviations, unit)
            table = root.number(At.ADDR_BASE) or root.number(At.GNU_ADDR_BASE) or 0
            Rebaser(entries, unit, partial(_change_of, unit, addresses, table)).rebase(info, unit.root, unit.end)
        for attribute in found:
            overwrite(abbreviations, attribute.form_at, Form.ADDRX)


def _is_sum(name: int, form: int) -> bool:
    return form == LLVM_ADDRX_OFFSET or (form == Form.EXPRLOC and name in (At.LOW_PC, At.HIGH_PC))


def _change_of(unit: Unit, addresses: bytearray, table: int, name: int, form: int) -> int | Rewrite:
    return partial(_rewrite, unit, addresses, table, form) if _is_sum(name, form) else 0


def _rewrite(unit: Unit, addresses: bytearray, table: int, form: int, info: Writable, at: int) -> int:
    """Returns where the value ends."""
    end, size = end_of_value(info, at, unit.size_of(form)), unit.address_size
    if form == LLVM_ADDRX_OFFSET:
        index, offset = read_leb(info, at)[0], bytes(info[end - 4 : end])
    elif end - at <= _LONGEST_INDEX and (parts := _EXPRESSION.fullmatch(info[at:end])):
        index, offset = read_leb(parts[1], 0)[0], parts[2] or b""
    else:
        raise MalformedFile(f"the address at {at:#x} is an expression of an unknown kind")
    base = int.from_bytes(addresses[table + index * size : table + (index + 1) * size], "little")
    if 0 < base < 256**size - 2 and (distance := int.from_bytes(offset, "little")):  # discarded code must stay so
        addresses += bytes((table - len(addresses)) % size)
        index = (len(addresses) - table) // size
        addresses += (base + distance).to_bytes(size, "little")
    info[at:end] = leb(index, end - at)
    return end
