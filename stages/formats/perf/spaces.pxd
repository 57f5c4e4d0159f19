cimport cython
ctypedef unsigned long long u64

@cython.final
cdef class Space:
    cdef tuple _columns
    cdef u64 _size
    cdef u64[::1] _starts, _limits, _mappings
    @cython.locals(low=u64, high=u64, middle=u64)
    cpdef u64 find(self, u64 address) except? 0xFFFFFFFF
