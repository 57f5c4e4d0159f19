cimport cython
ctypedef unsigned long long u64
ctypedef unsigned int u32

cdef u64 _ALL_BITS, _LOW_32_BITS, _FIRST_FACTOR, _SECOND_FACTOR

@cython.final
cdef class Numbers:
    cdef readonly u64 size
    cdef readonly u32[::1] items
    cdef u64 _room
    cdef object _array
    cpdef int append(self, u64 number) except -1
    cpdef int resize(self, u64 size) except -1
    @cython.locals(total=u64)
    cpdef u64 total(self) except? 0xFFFFFFFF
    cdef int _grow(self) except -1

@cython.final
cdef class Numbering:
    cdef readonly u64 size
    cdef readonly u64[::1] firsts, seconds
    cdef Numbers _slots
    cdef u64 _room, _shift
    cpdef u64 find(self, u64 first, u64 second) except? 0xFFFFFFFF
    cpdef u64 number(self, u64 first, u64 second) except? 0xFFFFFFFF
    cdef inline u64 _slot_of(self, u64 first, u64 second) except? 0xFFFFFFFF
    cdef int _make_room(self, u64 pairs) except -1
