"""The rewritten line tables, as pyelftools reads them, against the compiler's own."""

import random
from itertools import pairwise

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from symbolizer.indexer.dwarf.line_programs import LineRewriter
from symbolizer.indexer.dwarf.prepass import Companions, prepare
from symbolizer.indexer.dwarf.scratch import open_scratch
from symbolizer.indexer.elf.file import ElfFile
from symbolizer.indexer.elf.symbols import static_table
from symbolizer.indexer.symbol_map import SymbolMap
from tests.conformance.oracles import functions_of
from tests.support.binaries import link


def places_and_rows(path):
    """The file and line of each byte, and how many rows say so."""
    places, rows = {}, 0
    with open(path, "rb") as file:
        dwarf = ELFFile(file).get_dwarf_info()
        for unit in dwarf.iter_CUs():
            states = [entry.state for entry in dwarf.line_program_for_CU(unit).get_entries() if entry.state]
            rows += len(states)
            for state, following in pairwise(states):
                if not state.end_sequence:
                    places |= dict.fromkeys(range(state.address, following.address), (state.file, state.line))
    return places, rows


@pytest.mark.parametrize(
    "build", [{"flags": "-gdwarf-4"}, {"flags": "-gdwarf-3", "arm64": True}, {"family": "clang"}], ids=str
)
def test_fewer_rows_give_each_byte_the_same_line(tmp_path, build):
    elf = ElfFile.open(program := link(tmp_path / "program", cpp=False, **build))
    with open_scratch(tmp_path) as scratch:
        prepare(elf, Companions(), SymbolMap(static_table(elf).functions()), scratch)
        after, fewer = places_and_rows(scratch.as_elf(0))
    before, rows = places_and_rows(program)
    cold = [range(*extent) for extent, names in functions_of(program).items() if min(names).endswith(".cold")]
    changed = [address for address in before | after if after.get(address) != before.get(address)]
    assert all(after[address][1] == 0 and any(address in part for part in cold) for address in changed)
    assert fewer < 0.9 * rows


def test_any_bytes_give_sequences_that_lie_in_code():
    chance, found = random.Random(1), 0
    rewriter = LineRewriter(np.array([0, 0x1000, 0x1010], np.uint64), np.array([0, 1, 0], np.uint8), 0x800, 8)
    for _ in range(300):
        pieces = [b"\0\x09\2" + chance.choice([0, 8, 0x1004, 2**64 - 3]).to_bytes(8, "little"), b"\0\1\1"]
        program = b"".join(chance.choice([*pieces, chance.randbytes(4)]) for _ in range(12))
        rewriter.rewrite(program, 1, -5, 14, bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1]))
        assert all(start <= end and start >= 0x800 for start, end, _, _ in rewriter.sequences)
        found += len(rewriter.sequences)
    assert found > 50
