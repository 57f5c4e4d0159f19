cimport cython
ctypedef unsigned long long u64
from symbolizer.common.arrays cimport Numbering, Numbers

ctypedef const unsigned char[::1] Source
ctypedef unsigned char* Pointer
cdef u64 _LONGEST, _LOW_32_BITS
cdef unsigned short[::1] _FACTORS

@cython.final
cdef class Strings:
    cdef readonly bytearray data
    cdef readonly Numbers edges
    cdef readonly u64 size
    cdef Numbering _keys
    @cython.locals(clashes=u64)
    cpdef u64 find(self, Source source, u64 start, u64 size) except? 0xFFFFFFFF
    @cython.locals(clashes=u64, target=Pointer)
    cpdef u64 number(self, Source source, u64 start, u64 size) except? 0xFFFFFFFF
    cpdef bint equals(self, u64 number, Source source, u64 start, u64 size) except -1
    cpdef bytes text(self, u64 number)
    @cython.locals(ours=Pointer, differences=cython.uchar)
    cdef inline bint _equals(self, u64 number, Source source, u64 start, u64 size) except -1

@cython.locals(total=cython.uint)
cdef u64 _hash(Source source, u64 start, u64 size) except? 0xFFFFFFFF
