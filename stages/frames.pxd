cimport cython
ctypedef unsigned long long u64
from symbolizer.common.arrays cimport Numbers

cdef u64 _GO, _KERNEL, _OTHER

@cython.final
cdef class Frames:
    cdef readonly u64 size
    cdef readonly u64[::1] address
    cdef readonly Numbers mapping, lines, function, executable_of_mapping, lines_of_function
    cdef readonly unsigned char[::1] kind, has_placeholder, has_line_number
    cpdef bint is_ours(self, u64 location) except -1
    cpdef bint is_go(self, u64 location) except -1
    cpdef bint is_kernel(self, u64 location) except -1
    @cython.locals(plus_one=int)
    cpdef int executable(self, u64 location) except -2
