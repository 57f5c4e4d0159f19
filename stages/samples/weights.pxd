cimport cython
ctypedef unsigned long long u64
from stages.otlp.dictionary cimport Dictionary, Table
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbers

cdef u64 _STACK, _TIMESTAMPS, _LOCATIONS, _MAPPING, _LINES, _FUNCTION, _NAME, _SYSTEM_NAME, _FILE
cdef u64 _SIGN, _LONGEST_PLACEHOLDER, _NAMED, _UNNAMED

@cython.final
cdef class Weigher:
    cdef Table _stacks
    cdef Numbers _marks, _last_stack
    cdef Writer _key
    cdef u64 _values_tag
    cdef list _keys
    @cython.locals(sample=Reader, stack=u64, events=u64, weight=object)
    cpdef int add_up(self, list samples, dict totals) except -1
    @cython.locals(mark=u64)
    cdef bytes _key_of(self, u64 index)

@cython.locals(index=u64, mapping=u64, function=u64, is_named=bint, functions=bytearray)
cpdef Numbers marks_by_file(Dictionary dictionary, Numbers file_of)
@cython.locals(name=u64)
cdef bint _has_name(Dictionary dictionary, u64 index) except -1
