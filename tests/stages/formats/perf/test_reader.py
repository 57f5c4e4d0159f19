"""perf.data that is written record by record, for what a recording cannot be made to hold at will."""

import random
import struct

import pytest
import zstandard

from stages.errors import MalformedBatch
from stages.formats.perf.reader import Recording
from stages.formats.perf.spaces import EMPTY
from stages.limits import DEFAULT_LIMITS
from stages.otlp.checks import check_entries
from stages.samples.completing import Completion
from tests.support import perf
from tests.support.perf import IN_KERNEL, IN_USER, ROUND, execute, fork, mmap, pipe, sample, samples_of

NOW, TEXT = 17 * 10**17, 0xFFFF_FFFF_8100_0000
STARTED = execute(1, 7, "app"), mmap(2, 7, "/bin/app", 0x1000, 0x3000)


def recording(data):
    return Recording(lambda at, size: data[at : at + size], NOW)


def read(*records):
    return samples_of(recording(pipe(*records)).batches())


def paths(samples):
    return [[frame.path for frame in one.frames] for one in samples]


def test_only_return_addresses_are_reduced_by_one():
    chain = IN_KERNEL, TEXT + 16, TEXT + 32, IN_USER, 0x1100, 0x4000, 0
    [one] = read(perf.kernel(TEXT, 0x1000), *STARTED, sample(3, 7, *chain))
    kernel = "[kernel.kallsyms]_text"
    expected = [(kernel, TEXT + 16), (kernel, TEXT + 31), ("/bin/app", 0x1100), ("/bin/app", 0x3FFF), ("", 0)]
    assert [frame[:2] for frame in one.frames] == expected


def test_a_frame_gets_the_mapping_of_its_time_whichever_cpu_wrote_first():
    one_cpu = [sample(time, 7, 0x1100, 0x2100) for time in (10, 30, 50)]
    other_cpu = mmap(20, 7, "/lib/a.so", 0x1000, 0x1000), mmap(40, 7, "/data", 0x2000, 0x1000, misc=2 | 1 << 13)
    found = read(*STARTED, ROUND, *one_cpu, ROUND, *other_cpu, ROUND, ROUND)
    assert paths(found) == [["/bin/app", "/bin/app"], ["/lib/a.so", "/bin/app"], ["/lib/a.so", ""]]


def test_a_child_has_its_parents_mappings_until_it_executes_and_a_reused_pid_has_none():
    records = [*STARTED, fork(3, 8, 7), mmap(4, 7, "/lib/later.so", 0x1000, 0x1000), sample(5, 8, 0x1100)]
    records += execute(6, 8, "other"), sample(7, 8, 0x1100), fork(8, 7, 99), sample(9, 7, 0x1100)
    assert [(one.thread, one.frames[0].path) for one in read(*records)] == [
        ("app", "/bin/app"),
        ("other", ""),
        ("", ""),
    ]


def test_spaces_agree_with_a_list_of_pages():
    chance, space, pages = random.Random(3), EMPTY, [0] * 64
    for _ in range(500):
        start, limit = sorted(chance.sample(range(65), 2))
        pages[start:limit] = [mapping := chance.randrange(4)] * (limit - start)
        space = space.with_mapping(start, limit, mapping)
        assert list(map(space.find, range(64))) == pages


def ids_of(*records):
    [batch] = recording(pipe(*records)).batches()
    return [mapping.ids.gnu for mapping in Completion(batch).mappings]


def test_the_tables_id_is_not_given_to_a_file_that_was_replaced_or_has_a_namesake():
    first = *STARTED, sample(3, 7, 0x1100)
    second = mmap(4, 8, "/bin/app", 0x1000, 0x3000, inode=2), sample(5, 8, 0x1100)
    one, other = (perf.build_id_of("/bin/app", digit * 40) for digit in "ab")
    assert ids_of(*first, one) == ["a" * 40]
    assert ids_of(*first, *second, one) == ["", "a" * 40]
    assert ids_of(*first, one, other) == [""]
    assert ids_of(mmap(1, 7, "/bin/app", 0x1000, 0x1000, build_id="cd" * 8), first[-1], one) == ["cd" * 8]


def test_code_that_the_kernel_generated_has_its_recorded_name():
    [one] = read(perf.kernel_symbol(1, TEXT, 64, "bpf_prog_1_filter"), sample(2, 7, IN_KERNEL, TEXT + 8, TEXT + 99))
    assert [frame.names for frame in one.frames] == [("bpf_prog_1_filter",), ()]


def test_lost_samples_are_reported():
    read_all = recording(pipe(*STARTED, sample(3, 7, 0x1100), perf.lost(4, 1), perf.lost(5, 2)))
    list(read_all.batches())
    assert "perf lost 3 samples (75.0%)" in next(read_all.notes())


MANY = [*STARTED, *(sample(10 + n, 7, 0x1000 + n, 0x2000) for n in range(40))]


@pytest.mark.parametrize("size", [1, 7, 100, 60_000])
def test_records_may_be_cut_anywhere_by_compression_or_by_a_pipe(size):
    expected, whole = read(*MANY), pipe(*MANY)
    assert len(expected) == 40
    assert read(perf.compressed(zstandard.compress(b"".join(MANY)), size)) == expected
    chunks = (whole[at : at + size] for at in range(0, len(whole), size))
    assert samples_of(Recording(chunks, NOW).batches()) == expected
    assert samples_of(recording(perf.as_file(whole)).batches()) == expected


def test_a_trace_that_follows_its_record_is_passed_over():
    assert read(*MANY[:9], struct.pack("<IHHQ", 71, 0, 16, 24) + bytes(24), *MANY[9:]) == read(*MANY)


def until_damage(data):
    batches = []
    with pytest.raises(MalformedBatch, match=r"it is perf\.data, but") as failure:
        batches.extend(recording(data).batches())
    return len(samples_of(batches)), str(failure.value).partition(" but ")[2]


def test_what_comes_before_damage_is_kept():
    whole = perf.as_file(pipe(*MANY))
    assert until_damage(pipe(*MANY)[:-1]) == (39, "it is cut off")
    assert until_damage(pipe(*MANY[:12], bytes(8), *MANY[12:])) == (10, "a record has no length")
    assert until_damage(whole[:-40]) == (39, "it is cut off")
    assert until_damage(whole[:-4]) == (40, "its end, which holds the build ids, is cut off or damaged")
    assert until_damage(whole[:48] + bytes(8) + whole[56:-28]) == (40, "perf record did not end properly")
    assert until_damage(whole[:50]) == (0, "a record is cut off or damaged")


def test_a_long_recording_comes_in_batches_within_the_limits_and_ends_at_its_files_time():
    chance, depth = random.Random(1), 100
    count = 1000  # enough distinct frames for two batches
    records = [sample(n + 5, 7, *chance.choices(range(1, 1 << 40), k=depth)) + ROUND for n in range(count)]
    batches = list(recording(pipe(*STARTED, *records)).batches())
    for batch in batches:
        check_entries(batch, DEFAULT_LIMITS)
    assert len(batches) > 1
    assert [one.time for one in samples_of(batches)] == list(range(NOW - count + 1, NOW + 1))
