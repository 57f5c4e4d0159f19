"""A mapping of range zero holds ELF addresses or file offsets, and only its addresses can tell which."""

from collections.abc import Collection

from symbolizer.index.reader import Index

_OUTSIDE_FUNCTIONS, _OUTSIDE_CODE = 1, 2  # how much one address speaks against a reading


def bias_that_fits(index: Index, other_biases: Collection[int], addresses: Collection[int]) -> int | None:
    """0 unless another reading fits better than ELF addresses do. None if the addresses leave it open."""
    if not (against_elf := _misfit(index, 0, addresses)):
        return 0
    (least, best), *others = sorted((_misfit(index, bias, addresses), bias) for bias in other_biases)
    if against_elf <= least:
        return 0
    # The right reading has a stray address now and then, and a wrong one may be lucky.
    runner_up = min([against_elf, *(misfit for misfit, _ in others)])
    return best if least <= len(addresses) / 10 and 4 * least + 2 <= runner_up else None


def _misfit(index: Index, bias: int, addresses: Collection[int]) -> int:
    total, tables = 0, index.tables
    for address in ((sent - bias) % 2**64 for sent in addresses):
        if not tables.is_named(address) and tables.function_start(address) is None:
            is_code = any(start <= address < start + size for start, size, _ in index.image.segments)
            total += _OUTSIDE_FUNCTIONS if is_code else _OUTSIDE_CODE
    return total
