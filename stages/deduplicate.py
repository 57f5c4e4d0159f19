"""Stage 2: reduce a batch's frames to the distinct ELF addresses of each executable."""

from collections import abc

from stages.decode import NO_EXECUTABLE, Batch, Mapping
from stages.kernel import confirmed_address
from symbolizer.common.arrays import Numbering, Numbers, wide_numbers
from symbolizer.executables import ExecutableId
from symbolizer.index.addresses import address_mask, load_bias
from symbolizer.index.reader import Index
from symbolizer.reasons import Reason

Handles = abc.Mapping[ExecutableId, Index | Reason]
_ALL_BITS = 2**64 - 1


class Wanted:
    def __init__(self, locations: int) -> None:
        self.handles: list[Index] = []
        self.counts: list[int] = []  # how many of the addresses belong to each handle
        self.addresses = wide_numbers(0)
        self.address_of = Numbers(locations)  # for each location: its position in `addresses` plus 1, or 0
        self.is_mismatched = bytearray(locations)  # for each location: whether its mapping does not fit its file


def deduplicate(batch: Batch, handles: Handles) -> Wanted:
    frames, wanted = batch.frames, Wanted(batch.frames.size)
    positions: dict[Index, int] = {}  # two identities can lead to one index
    translations: list[_Translation | None] = []
    for mapping in batch.mappings:
        ids = None if mapping.executable == NO_EXECUTABLE else batch.executables[mapping.executable]
        if ids and isinstance(index := handles[ids], Index):
            translations.append(_Translation(mapping, ids, index, positions.setdefault(index, len(positions))))
        else:
            translations.append(None)
    wanted.handles = list(positions)
    distinct = Numbering(frames.size)  # pairs of a handle and an ELF address
    for location in range(frames.size):
        if frames.is_ours(location) and (translation := translations[frames.mapping.items[location]]) is not None:
            wanted.address_of.items[location] = _ask(batch, location, translation, distinct)
            wanted.is_mismatched[location] = not (wanted.address_of.items[location] or frames.is_kernel(location))
    _group_by_handle(wanted, distinct)
    return wanted


class _Translation:
    """An address that lies from `start` to `limit` once it is masked has `bias` subtracted."""

    def __init__(self, mapping: Mapping, ids: ExecutableId, index: Index, handle: int) -> None:
        # Only the eBPF profiler calls an id an htlhash. One that was sent as a GNU id may be either.
        from_ebpf_profiler = ids.htlhash not in ("", ids.gnu)
        bias = load_bias(index.image, mapping.start, mapping.limit, mapping.file_offset, from_ebpf_profiler)
        self.index, self.handle, self.fits = index, handle, bias is not None
        self.mask, self.bias = address_mask(index.image, mapping.limit), (bias or 0) % 2**64
        self.start, self.limit = (mapping.start, mapping.limit) if bias else (0, _ALL_BITS)


def _ask(batch: Batch, location: int, translation: _Translation, distinct: Numbering) -> int:
    """The number of the frame's ELF address plus 1, or 0 if that cannot be known."""
    address = batch.frames.address[location]
    if batch.frames.is_kernel(location):
        offset = (address - batch.mappings[batch.frames.mapping.items[location]].start) & _ALL_BITS  # mostly from 0
        confirmed = confirmed_address(translation.index, offset, batch.sent_names(location))
        return 0 if confirmed is None else distinct.number(translation.handle, confirmed) + 1
    address &= translation.mask
    if not (translation.fits and translation.start <= address <= translation.limit):
        return 0
    return distinct.number(translation.handle, (address - translation.bias) & _ALL_BITS) + 1


def _group_by_handle(wanted: Wanted, distinct: Numbering) -> None:
    """A counting sort."""
    ends, position_of = Numbers(len(wanted.handles) + 1), Numbers(distinct.size + 1)
    for number in range(distinct.size):
        ends.items[distinct.firsts[number] + 1] += 1
    wanted.counts, wanted.addresses = ends.view()[1:].tolist(), wide_numbers(distinct.size)
    for handle in range(1, ends.size):
        ends.items[handle] += ends.items[handle - 1]
    for number in range(distinct.size):
        handle = distinct.firsts[number]
        wanted.addresses[ends.items[handle]] = distinct.seconds[number]
        ends.items[handle] += 1
        position_of.items[number + 1] = ends.items[handle]
    for location in range(wanted.address_of.size):
        wanted.address_of.items[location] = position_of.items[wanted.address_of.items[location]]
