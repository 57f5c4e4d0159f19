cimport cython
ctypedef unsigned long long u64
from stages.otlp.shapes cimport Field, Shape
from stages.wire.reader cimport Reader

cdef u64 _MAX_DEPTH

@cython.final
cdef class _Counter:
    cdef object _limits
    cdef u64 _entries, _numbers, _most_entries, _most_numbers
    cdef int count(self, Reader message, Shape shape, u64 depth) except -1
    cdef bint _rest_fits(self, u64 size) except -1
    cdef int _count_field(self, Reader message, Shape shape, u64 depth) except -1

cdef int _walk(Reader message, Shape shape, u64 depth, bint only_values) except -1
@cython.locals(count=u64)
cdef u64 _count_numbers(Reader numbers) except? 0xFFFFFFFF
