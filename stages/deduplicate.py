"""Stage 2: reduce a batch's frames to the distinct ELF addresses of each executable."""

from bisect import bisect_left
from collections import abc
from itertools import accumulate

from stages.decode import NO_EXECUTABLE, Batch, Mapping
from stages.kernel import confirmed_address
from stages.otlp.mappings import is_from_ebpf_profiler
from symbolizer.common.arrays import Numbering, Numbers, wide_numbers
from symbolizer.executables import ExecutableId
from symbolizer.index.addresses import address_mask, biases_of_file_offsets, has_range_zero, is_far_larger, load_bias
from symbolizer.index.reader import Index
from symbolizer.index.readings import bias_that_fits
from symbolizer.pool.handles import Leased

_ALL_BITS = 2**64 - 1
_NONE: abc.Set[int] = frozenset()


class Wanted:
    def __init__(self, batch: Batch) -> None:
        self.batch, locations = batch, batch.frames.size
        self.handles: list[Index] = []
        self.counts: list[int] = []  # how many of the addresses belong to each handle
        self.addresses = wide_numbers(0)
        self.address_of = Numbers(locations)  # for each location: its position in `addresses` plus 1, or 0
        self.is_mismatched = bytearray(locations)  # for each location: whether its mapping does not fit its file
        self.contradicted: set[ExecutableId] = set()  # whose file the profiler's Go names show to be another build
        self._ends: list[int] = []

    def place_of(self, location: int) -> tuple[Index, int]:
        """The index and the ELF address of a location that has one."""
        self._ends = self._ends or list(accumulate(self.counts))
        position = self.address_of.items[location]
        return self.handles[bisect_left(self._ends, position)], self.addresses[position - 1]


def deduplicate(batch: Batch, handles: Leased) -> Wanted:
    frames, wanted = batch.frames, Wanted(batch)
    positions: dict[Index, int] = {}  # two identities can lead to one index
    translations: list[_Translation | None] = []
    for mapping in batch.mappings:
        ids = None if mapping.executable == NO_EXECUTABLE else batch.executables[mapping.executable]
        if ids and isinstance(index := handles[ids], Index):
            translations.append(_Translation(mapping, ids, index, positions.setdefault(index, len(positions))))
        else:
            translations.append(None)
    wanted.handles = list(positions)
    _weigh_evidence(batch, translations)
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
        image, start, limit, from_ebpf_profiler = index.image, mapping.start, mapping.limit, is_from_ebpf_profiler(ids)
        bias = load_bias(image, start, limit, mapping.file_offset, from_ebpf_profiler)
        self.index, self.handle, self.executable, self.mask = (
            index,
            handle,
            mapping.executable,
            address_mask(image, limit),
        )
        self.start, self.limit = (start, limit) if bias else (0, _ALL_BITS)
        self.set_bias(bias)
        self.is_too_large = from_ebpf_profiler and not bias and is_far_larger(image, start, limit)
        may_be_offsets = not from_ebpf_profiler and has_range_zero(start, limit, mapping.file_offset)
        self.other_biases = biases_of_file_offsets(image) if may_be_offsets else _NONE

    def set_bias(self, bias: int | None) -> None:
        self.fits, self.bias = bias is not None, (bias or 0) % 2**64


def _weigh_evidence(batch: Batch, translations: list[_Translation | None]) -> None:
    """One mapping that is far too large refutes all of its executable's. Addresses choose between two readings."""
    other_builds, undecided, frames = set(), {}, batch.frames
    for translation in translations:
        if translation is not None and translation.is_too_large:
            other_builds.add(translation.executable)
        elif translation is not None and translation.other_biases:
            undecided[translation] = set[int]()
    for location in range(frames.size if undecided else 0):
        is_user_code = frames.is_ours(location) and not frames.is_kernel(location)
        translation = translations[frames.mapping.items[location]] if is_user_code else None
        if translation is not None and translation in undecided:
            undecided[translation].add(frames.address[location] & translation.mask)
    for translation, addresses in undecided.items():
        translation.set_bias(bias_that_fits(translation.index, translation.other_biases, addresses))
    for translation in translations if other_builds else ():
        if translation is not None and translation.executable in other_builds:
            translation.set_bias(None)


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
