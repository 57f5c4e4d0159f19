cimport cython
ctypedef unsigned long long u64
from stages.otlp.dictionary cimport Dictionary, Table
from stages.otlp.shapes cimport Field, Shape
from stages.wire.reader cimport Reader

cdef u64 _STRING_TABLE, _MAX_DEPTH, _RESOURCES, _DICTIONARY

@cython.locals(table=Table)
cpdef set dangling_strings(bytes message, Dictionary dictionary)
cdef Shape _inner(Shape shape, u64 tag)

@cython.final
cdef class _Finder:
    cdef set found
    cdef u64 _strings
    cdef int search_table(self, Table table, Shape shape) except -1
    cdef int search(self, Reader message, Shape shape) except -1
    cdef int _walk(self, Reader message, Shape shape, u64 depth) except -1
