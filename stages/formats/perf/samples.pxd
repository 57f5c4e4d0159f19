cimport cython
ctypedef unsigned long long u64
from stages.formats.perf.records cimport Layout, word_at
from stages.formats.perf.spaces cimport Space
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbering

cdef u64 _OTHER_KERNEL_MAPPING, _KERNEL_MODE, _USER_MODE, _KERNEL_CONTEXT, _USER_CONTEXT, _LOWEST_CONTEXT
cdef u64 _LARGEST_WEIGHT, _FULL, _FOR_AN_EVENT, _FOR_AN_ENTRY

@cython.final
cdef class Samples:
    cdef readonly Numbering locations
    cdef readonly dict stacks, events
    cdef readonly u64 count
    cdef u64 _cost, _depth
    cdef object _machine
    cdef dict _by_id, _counters
    cdef Writer _key
    cpdef bint is_full(self) except -1
    @cython.locals(event=Layout)
    cpdef u64 add(self, list entries, u64 start) except? 0xFFFFFFFF
    @cython.locals(mode=u64, address=u64, weight=u64, counted=list)
    cdef int _add_sample(self, object time, Reader record, Layout event) except -1
    @cython.locals(found=tuple)
    cdef int _add_event(self, object thread, u64 event, object stack, object time, u64 weight) except -1
    @cython.locals(count=u64, _=u64)
    cdef list _read_counters(self, Reader record, Layout event)
    @cython.locals(kernel=Space, context=u64, address=u64, is_return=bint, _=u64)
    cdef object _read_stack(self, Reader record, Layout event, Space user, u64 mode, u64 leaf)
    @cython.locals(mapping=u64)
    cdef int _add_frame(self, Space kernel, Space user, u64 mode, u64 address) except -1
