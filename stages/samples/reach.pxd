cimport cython
ctypedef unsigned long long u64
from stages.frames cimport Frames
from stages.otlp.dictionary cimport Table
from stages.wire.reader cimport Reader
from symbolizer.common.arrays cimport Numbers

cdef u64 _SCOPES, _PROFILES, _SAMPLES, _STACK, _LOCATIONS, _NO_SAMPLES, _UNTOUCHED, _TOUCHES

@cython.final
cdef class _Reach:
    cdef u64 resources, _bytes_left
    cdef Table _stacks
    cdef Frames _frames
    cdef Numbers _stack_seen, _location_seen
    cdef list of_resource(self, Reader resource)
    cdef int _add_stack(self, u64 index, list found) except -1
    cdef int _add_frames(self, Reader stack, list found) except -1

@cython.final
cdef class _Touch:
    cdef Table _stacks
    cdef Frames _frames
    cdef bytearray _wanted
    cdef Numbers _verdicts
    @cython.locals(verdict=u64, index=u64)
    cdef int of_resource(self, Reader resource) except -1
    @cython.locals(at=u64, position=int)
    cdef int _of_stack(self, Reader stack) except -1
