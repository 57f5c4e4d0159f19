cimport cython
ctypedef unsigned long long u64
from stages.frames cimport Frames
from stages.otlp.dictionary cimport Table
from stages.wire.reader cimport Reader
from symbolizer.common.arrays cimport Numbers

cdef u64 _SCOPES, _PROFILES, _SAMPLES, _STACK, _LOCATIONS

@cython.final
cdef class _Reach:
    cdef u64 resources, _bytes_left
    cdef Table _stacks
    cdef Frames _frames
    cdef Numbers _stack_seen, _location_seen
    cdef list of_resource(self, Reader resource)
    cdef int _add_stack(self, u64 index, list found) except -1
    cdef int _add_frames(self, Reader stack, list found) except -1
