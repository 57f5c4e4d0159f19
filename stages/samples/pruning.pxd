cimport cython
ctypedef unsigned long long u64
from stages.otlp.dictionary cimport Dictionary, Table
from stages.otlp.shapes cimport Field, Shape
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbers

cdef u64 _MAX_DEPTH, _LOW_32_BITS

@cython.final
cdef class _Renumbering:
    cdef Table table
    cdef Numbers used, _new
    cdef inline u64 new_index(self, u64 index) except? 0xFFFFFFFF

@cython.final
cdef class _Pruner:
    cdef list _tables
    cdef Numbers _indices
    @cython.locals(table=_Renumbering)
    cdef int copy(self, Writer writer, Reader message, Shape shape, u64 depth) except -1
    @cython.locals(table=_Renumbering)
    cdef int copy_table(self, Writer writer, u64 position, Field dictionary) except -1
