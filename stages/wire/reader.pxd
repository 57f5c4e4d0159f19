cimport cython
ctypedef unsigned long long u64
from symbolizer.common.arrays cimport Numbers

cdef u64 _VARINT, _FIXED64, _LEN, _START_GROUP, _END_GROUP, _FIXED32, _LOW_32_BITS, _ALL_BITS

@cython.final
@cython.no_gc
cdef class Reader:
    cdef readonly bytes data
    cdef readonly u64 at, end, tag, start, value_at, value
    cdef const unsigned char* _bytes
    cdef Reader _inner
    @cython.locals(tag=u64, second=u64)
    cpdef bint next(self) except -1
    cpdef bint find(self, u64 tag) except -1
    cpdef Reader inside(self)
    cpdef Reader between(self, u64 start, u64 end)
    cpdef bytes text(self)
    cpdef bytes head(self, u64 most)
    cpdef bytes tail(self, u64 most)
    @cython.locals(value=u64)
    cpdef u64 number(self, u64 tag) except? 0xFFFFFFFF
    cpdef u64 index(self) noexcept
    cpdef bint holds_numbers(self, u64 packed_tag) noexcept
    cpdef bint next_number(self) except -1
    @cython.locals(count=u64)
    cpdef int read_indices(self, Numbers indices) except -1
    @cython.locals(value=u64, byte=u64)
    cpdef inline u64 varint(self) except? 0xFFFFFFFF
    @cython.locals(value=u64, byte=u64, at=u64, place=u64)
    cpdef inline u64 fixed(self, u64 size) except? 0xFFFFFFFF
    cpdef inline int skip(self, u64 size) except -1
    cdef inline bytes _slice(self, u64 start, u64 end)
    @cython.locals(size=u64)
    cdef inline int _read_field(self) except -1
    cdef int _skip_group(self) except -1

cdef object _damage(str what)
