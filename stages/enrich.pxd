cimport cython
ctypedef unsigned long long u64
from stages.additions cimport Additions
from stages.decode cimport Batch
from stages.frames cimport Frames
from stages.resolve cimport Answers
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer

cdef u64 _DICTIONARY, _LOCATIONS, _FUNCTIONS, _LINES, _FUNCTION_INDEX, _LINE

@cython.final
cdef class _Lines:
    cdef Answers _answers
    cdef Additions _additions
    cdef Frames _frames
    @cython.locals(had_lines=u64)
    cdef int write_location(self, Writer writer, Reader location, u64 index) except -1

cdef bytearray _improved_locations(Batch batch, Answers answers)
cdef bint _is_improved(Batch batch, u64 location, u64 depth, u64 line) except -1
@cython.locals(location=u64, is_improved=bint)
cdef int _copy_with_lines(Reader message, Writer others, Writer dictionary, _Lines lines, bytearray improved) except -1
