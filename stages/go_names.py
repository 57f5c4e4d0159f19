"""The profiler names Go frames from the program that ran. Where it contradicts us, our file is another build."""

import re

from stages.decode import LONGEST_NAME, Batch, is_placeholder
from stages.deduplicate import Wanted
from stages.otlp.mappings import is_from_ebpf_profiler
from symbolizer.common.arrays import Numbers
from symbolizer.index.functions import Functions
from symbolizer.index.search import Search

_LOW_32_BITS, _ALL_BITS = 2**32 - 1, 2**64 - 1
# Go's tables, its symbols and its releases differ in how they spell type arguments and the calling convention.
_SPELLING = re.compile(rb"\[.*(?:\]|$)|\.abi(?:0|internal)$")


def drop_contradicted(wanted: Wanted, search: Search, functions: Functions) -> None:
    """Fills `wanted.contradicted`, and takes back every address of those executables."""
    batch, frames = wanted.batch, wanted.batch.frames
    is_contradicted = bytearray(len(batch.executables))
    agrees_with = Numbers(batch.dictionary.functions.size)  # for each function that was sent: one of ours, plus 1
    for location in range(frames.size):
        address, sent = wanted.address_of.items[location], frames.function.items[location]
        if not (
            address and frames.is_go(location) and frames.lines.items[location] == 1 and 0 < sent < agrees_with.size
        ):
            continue
        if not (depth := search.depths.items[address - 1]):  # an address outside every function proves nothing
            continue
        outermost = search.function.items[search.firsts.items[address - 1] + depth - 1]
        if agrees_with.items[sent] == outermost + 1 or _is_spelt_alike(batch, sent, functions, outermost):
            agrees_with.items[sent] = outermost + 1
        elif not is_contradicted[frames.executable(location)] and _contradicts(wanted, location):
            is_contradicted[frames.executable(location)] = True
            wanted.contradicted.add(batch.executables[frames.executable(location)])
    for location in range(frames.size if wanted.contradicted else 0):
        if wanted.address_of.items[location] and is_contradicted[frames.executable(location)]:
            wanted.address_of.items[location] = 0


def _is_spelt_alike(batch: Batch, sent: int, functions: Functions, ours: int) -> bool:
    name, _, _, _ = batch.dictionary.function_fields(sent)
    text = batch.dictionary.strings.entry(name & _LOW_32_BITS)
    return functions.strings.equals(functions.field(ours, 1), batch.message, text.at, text.end - text.at)


def _contradicts(wanted: Wanted, location: int) -> bool:
    batch = wanted.batch
    name, system_name = batch.sent_names(location) or (b"", b"")
    # Go's own pprof hides wrappers. Unlike the profiler, it gives a system name and no htlhash.
    is_profilers = not system_name or is_from_ebpf_profiler(batch.executables[batch.frames.executable(location)])
    if not is_profilers or not name or is_placeholder(name):
        return False
    index, address = wanted.place_of(location)
    # The profiler looks a return address up before it takes 1 from it.
    chain = index.tables.names_at(address) + index.tables.names_at((address + 1) & _ALL_BITS)
    return not any(_is_same_function(name, ours) for names in chain for ours in names)


def _is_same_function(sent: bytes, ours: bytes) -> bool:
    return _bare(sent) == _bare(ours) or (len(sent) == LONGEST_NAME and _bare(sent) == _bare(ours[:LONGEST_NAME]))


def _bare(name: bytes) -> bytes:
    return _SPELLING.sub(b"", name).replace("·".encode(), b".")
