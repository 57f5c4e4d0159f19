cimport cython
ctypedef unsigned long long u64
from stages.wire.reader cimport Reader

cdef u64 _HEADER_BYTES, _SAMPLE, _FIRST_TYPE_OF_PERF, _NO_TIME, _MOST_QUEUED_BYTES, _BYTES_FOR_AN_ENTRY

@cython.final
cdef class Layout:
    cdef readonly u64 ip_at, tid_at, time_at, period_at, id_at, rest_at, time_from_end, id_from_end, read_format
    cdef readonly bint has_counters, has_chain
    cdef public u64 number, default_period
    cdef public bint is_counted

@cython.final
cdef class Queue:
    cdef list _events, _entries
    cdef dict _by_id
    cdef u64 _size, _latest, _safe_until
    @cython.locals(reader=Reader, header=u64, size=u64)
    cpdef u64 take(self, bytes data, u64 start) except? 0xFFFFFFFF
    cpdef bint is_full(self) except -1
    @cython.locals(count=u64, least=u64, time=u64, record=bytes)
    cpdef list end_round(self)
    @cython.locals(record=Reader, event=Layout, time=u64)
    cdef int _add(self, bytes data, bint is_sample) except -1
    @cython.locals(first=Layout, event=Layout, at=u64, number=u64)
    cdef Layout _event_of(self, Reader record, bint is_sample)

cpdef u64 word_at(Reader reader, u64 at) except? 0xFFFFFFFF
