"""Folds a dwz common file into the DWARF that refers to it. `symbolic` reads one file only."""

from symbolizer.indexer.dwarf.rebase import Rebaser, Shift
from symbolizer.indexer.dwarf.scratch import Scratch
from symbolizer.indexer.dwarf.sections import load
from symbolizer.indexer.dwarf.units import Abbreviation, At, Form, Writable, overwrite, read_abbreviations, read_units
from symbolizer.indexer.elf.file import ElfFile

_PLAIN_FORMS: dict[int, int] = {
    Form.GNU_REF_ALT: Form.REF_ADDR,
    Form.REF_SUP4: Form.REF_ADDR,
    Form.GNU_STRP_ALT: Form.STRP,
    Form.STRP_SUP: Form.STRP,
}
# What `symbolic` follows. Other offsets are left pointing at the wrong place, which saves most of the work.
_FOLLOWED = {At.NAME, At.LINKAGE_NAME, At.MIPS_LINKAGE_NAME, At.COMP_DIR, At.ABSTRACT_ORIGIN, At.SPECIFICATION}


def merge_common_file(
    scratch: Scratch, info: Writable, table: bytearray, common_file: ElfFile, strings_at: int
) -> None:
    """`table` has the abbreviations of `info`. The common file's strings are in `scratch` already."""
    common_info, common_table = load(common_file, ("info", "abbrev")).values()
    moved: dict[int, int] = {Form.REF_ADDR: len(info), Form.STRP: strings_at}

    def shift_in_common(name: int, form: int) -> int:
        return moved.get(form, 0) if name in _FOLLOWED else 0

    own = _rebase(info, table, lambda name, form: shift_in_common(name, _PLAIN_FORMS.get(form, 0)), 0)
    for attribute in (attribute for entry in own for attribute in entry.attributes if attribute.form in _PLAIN_FORMS):
        overwrite(table, attribute.form_at, _PLAIN_FORMS[attribute.form])

    shared = _rebase(common_info, common_table, shift_in_common, len(table))
    for attribute in (attribute for entry in shared for attribute in entry.attributes):
        if attribute.name == At.STMT_LIST:  # its line tables stay behind: they hold no code
            overwrite(common_table, attribute.name_at, At.DESCRIPTION)
    scratch.append("info", common_info)
    table += common_table


def _rebase(info: Writable, table: bytearray, shift: Shift, abbreviations_shift: int) -> list[Abbreviation]:
    """Returns the abbreviations that the units use."""
    used: list[Abbreviation] = []
    rebasers: dict[tuple[int, ...], Rebaser] = {}
    for unit in read_units(info):
        shape = unit.abbreviations, unit.version, unit.offset_size, unit.address_size
        if shape not in rebasers:
            abbreviations = list(read_abbreviations(table, unit.abbreviations))
            rebasers[shape] = Rebaser(abbreviations, unit, shift)
            used += abbreviations
        rebasers[shape].rebase(info, unit.root, unit.end)
        offset = (unit.abbreviations + abbreviations_shift).to_bytes(unit.offset_size, "little")
        info[unit.abbreviations_at : unit.abbreviations_at + unit.offset_size] = offset
    return used
