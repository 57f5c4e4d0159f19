"""What one source of names (a pclntab, DWARF, a symbol table) says about an executable's addresses."""

from dataclasses import dataclass

from symbolizer.columns import U32s, Words
from symbolizer.reasons import Quality


@dataclass
class Layer:
    """The index's tables (see `layout`), but by ELF address. Layers are merged by address range, best first.

    A row reaches to the start of the next. One of depth 0 is a gap, which a lesser layer may fill. The last row is a
    gap, and so is everything before the first.
    """

    starts: Words  # strictly ascending
    rows: U32s  # function, line, first caller, depth
    callers: U32s  # function, line; the depth - 1 callers of a row lie side by side, innermost first
    functions: U32s  # name, system name and file as indices into `strings`; start line
    strings: list[bytes]  # any bytes: they are repaired and capped when the index is written
    quality: Quality
    notes: tuple[str, ...] = ()  # what could not be trusted, in sentences for an operator
