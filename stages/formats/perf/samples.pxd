cimport cython
ctypedef unsigned long long u64
from stages.formats.perf.records cimport Layout, word_at
from stages.formats.perf.spaces cimport Space
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbering, Numbers

ctypedef u64[::1] Words
cdef u64 _OTHER_KERNEL_MAPPING, _KERNEL_MODE, _USER_MODE, _KERNEL_CONTEXT, _USER_CONTEXT, _LOWEST_CONTEXT
cdef u64 _LARGEST, _ALL_BITS, _FULL, _FOR_AN_EVENT, _FOR_AN_ENTRY, _EVENT_KINDS
cdef u64 _SAMPLES, _STACK, _VALUES, _TIMESTAMPS

@cython.final
cdef class Samples:
    cdef readonly Numbering locations
    cdef readonly dict stacks, threads
    cdef readonly u64 count, size, first_time, last_time
    cdef Numbering _groups
    cdef Numbers _group_of
    cdef u64[::1] _times, _weights
    cdef Space _kernel
    cdef u64 _cost, _depth
    cdef object _machine
    cdef dict _by_id, _counters, _running
    cdef Writer _key
    cpdef bint is_full(self) except -1
    @cython.locals(event=Layout)
    cpdef u64 add(self, list entries, u64 start) except? 0xFFFFFFFF
    @cython.locals(groups=Numbering, ends=Numbers, event=u64, group=u64, start=u64, sorted_times=Words, weights=Words,
                   writers=dict, writer=Writer, own=bytes, timestamps=bytes)
    cpdef dict written(self, u64 clock_offset, list labels)
    @cython.locals(mode=u64, address=u64, weight=u64, counted=list, running=tuple, thread=u64, space=Space, stack=u64)
    cdef int _add_sample(self, u64 time, Reader record, Layout event) except -1
    @cython.locals(known=u64)
    cdef int _add_event(self, u64 thread, u64 event, u64 stack, u64 time, u64 weight) except -1
    @cython.locals(count=u64, _=u64)
    cdef list _read_counters(self, Reader record, Layout event)
    @cython.locals(context=u64, address=u64, is_return=bint, _=u64)
    cdef object _read_stack(self, Reader record, Layout event, Space user, u64 mode, u64 leaf)
    @cython.locals(mapping=u64)
    cdef int _add_frame(self, Space user, u64 mode, u64 address) except -1
