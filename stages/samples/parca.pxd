cimport cython
ctypedef unsigned long long u64
from stages.otlp.dictionary cimport Dictionary, Table
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbers

cdef u64 _DICTIONARY, _LOCATIONS, _FUNCTIONS, _LINES, _FUNCTION_INDEX, _RESOURCES, _SCOPES, _HEADER

cdef int _copy_with_header(Reader field, Writer writer, bint holds_scopes) except -1

@cython.final
cdef class _Doubler:
    cdef Writer writer
    cdef Numbers _places
    cdef u64 _functions_written
    cdef bint _zero_is_empty
    @cython.locals(single=bytes, place=u64, index=u64)
    cdef int _place_pairs(self, Table functions) except -1
    cdef int copy_dictionary(self, Reader entries) except -1
    cdef int _copy_function(self, Reader field) except -1
    cdef int _copy_location(self, Reader location) except -1
    cdef int _copy_line(self, Reader line) except -1
