cimport cython
ctypedef unsigned long long u64
from stages.wire.reader cimport Reader
from symbolizer.common.arrays cimport Numbers

ctypedef const unsigned char* Source
ctypedef unsigned char* Target
cdef u64 _LONG_COPY, _LONGEST_VARINT

@cython.final
cdef class Writer:
    cdef readonly u64 size
    cdef u64 _room
    cdef bytearray _buffer
    cpdef int varint(self, u64 value) except -1
    cpdef int varints(self, u64 first, u64 second) except -1
    cpdef int number(self, u64 tag, u64 value) except -1
    cpdef int packed(self, u64 tag, Numbers numbers) except -1
    cpdef int pair(self, u64 tag, u64 first_tag, u64 first, u64 second_tag, u64 second) except -1
    cpdef int text(self, u64 tag, bytes value) except -1
    cpdef int part(self, u64 tag, bytes data, u64 start, u64 end) except -1
    cpdef int field(self, Reader field) except -1
    cpdef u64 begin(self, u64 tag) except? 0xFFFFFFFF
    cpdef int end(self, u64 start) except -1
    @cython.locals(source=Source, target=Target)
    cpdef int copy(self, bytes data, u64 start, u64 end) except -1
    @cython.locals(source=Source)
    cpdef bytes take(self)
    @cython.locals(target=Target)
    cdef int _move(self, u64 start, u64 distance) except -1
    @cython.locals(target=Target)
    cdef inline u64 _put_varint(self, u64 at, u64 value) noexcept
    cdef inline int _make_room(self, u64 size) except -1
