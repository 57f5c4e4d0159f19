"""Any bytes that claim to be perf.data, or a profile of gperftools or jemalloc, give sound batches or a refusal."""

import struct
from contextlib import suppress

import zstandard

from stages.errors import MalformedBatch
from stages.formats.legacy import from_legacy, is_legacy
from stages.formats.perf.reader import Recording
from stages.formats.pprof_reader import from_pprof
from stages.otlp.checks import check_samples
from tests.support import perf

_TEXT = 0xFFFF_FFFF_8100_0000
_MAPS = b"1000-3000 r-xp 00001000 fe:00 12 /bin/app\n"


def seeds():
    records = [
        perf.kernel(_TEXT, 0x1000, "ab" * 20),
        perf.execute(1, 7, "app"),
        perf.mmap(2, 7, "/bin/app", 0x1000, 0x3000),
        perf.mmap(3, 7, "//anon", 0x2000, 0x1000),
        perf.fork(4, 8, 7),
        perf.kernel_symbol(5, _TEXT + 0x2000, 64, "bpf_prog"),
        perf.sample(6, 8, perf.IN_KERNEL, _TEXT + 8, perf.IN_USER, 0x1100, 0x2100),
        perf.lost(7, 3),
    ]
    piped = perf.pipe(*records, perf.ROUND, perf.build_id_of("/bin/app", "cd" * 20))
    return [
        piped,
        perf.as_file(piped),
        perf.pipe(perf.compressed(zstandard.compress(b"".join(records)), 100)),
        struct.pack("<12Q", 0, 3, 0, 10_000, 0, 5, 2, 0x1100, 0x1200, 0, 1, 0) + _MAPS,
        b"heap profile: 1: 8 [2: 16] @ heap_v2/4096\n1: 8 [2: 16] @ 0x1100\nMAPPED_LIBRARIES:\n" + _MAPS,
        b"heap_v2/4096\n  t*: 1: 8 [0: 0]\n@ 0x1100\n  t*: 1: 8 [0: 0]\nMAPPED_LIBRARIES:\n" + _MAPS,
    ]


def run(data):
    recording, batches = Recording(lambda at, size: data[at : at + size], 10**18), []
    with suppress(MalformedBatch):
        batches.extend([from_pprof(from_legacy(data))] if is_legacy(data) else recording.batches())
    list(recording.notes())
    for batch in batches:
        check_samples(batch)
