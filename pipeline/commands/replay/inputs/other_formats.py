"""Profiles in formats that replay does not read, and the command that converts each to pprof."""

import re

_TO_PPROF = "go tool pprof -symbolize=none -proto -output converted.pb.gz"
# pprof does not read jemalloc's text, but it reads tcmalloc's, which has the same facts in another order.
_TO_TCMALLOC = (
    """awk 'NR==1 {print "heap profile: 0: 0 [0: 0] @", $0} /^@/ {stack=$0} """
    """$1=="t*:" && stack {print $2, $3, $4, $5, stack} /^MAPPED/ {maps=1} maps'"""
)
_ADD_BINARY = "It has no build ids, so give replay the program with --binary"
# gperftools begins with the words 0, 3 and 0, of the machine's size and byte order.
_GPERFTOOLS = b"|".join(
    re.escape(b"".join(word.to_bytes(size, order) for word in (0, 3, 0)))
    for size in (4, 8)
    for order in ("little", "big")
)
_ADVICE = {
    _GPERFTOOLS: f"it is a CPU profile in gperftools' legacy format. Convert it with `{_TO_PPROF} FILE`. {_ADD_BINARY}",
    rb"heap profile: *\d+:": f"it is a heap profile in tcmalloc's text format. Convert it with `{_TO_PPROF} FILE`. "
    f"{_ADD_BINARY}",
    rb"heap_v2/\d": "it is a heap profile in jemalloc's text format. "
    f"Convert it with `{_TO_TCMALLOC} FILE > converted.heap && {_TO_PPROF} converted.heap`. {_ADD_BINARY}",
    rb"PERFILE2|2ELIFREP": "it is perf's perf.data. Convert it with `perf_to_profile -i FILE -o converted.pb`, "
    "from github.com/google/perf_data_converter",
}


def conversion_advice(head: bytes) -> str | None:
    return next((advice for start, advice in _ADVICE.items() if re.match(start, head)), None)
