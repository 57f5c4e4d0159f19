cimport cython
ctypedef unsigned long long u64
from stages.wire.reader cimport Reader
from symbolizer.common.arrays cimport Numbers

cdef u64 _DICTIONARY, _NAME, _SYSTEM_NAME, _FILE, _START_LINE, _LOW_32_BITS

@cython.final
cdef class Table:
    cdef readonly u64 tag, size
    cdef Reader _message
    cdef Numbers _edges
    cdef int add(self, Reader field) except -1
    cpdef Reader entry(self, u64 index)
    cpdef bytes text(self, u64 index)

@cython.final
cdef class Dictionary:
    cdef readonly list tables
    cdef readonly Table mappings, locations, functions, links, strings, attributes, stacks
    @cython.locals(name=u64, system_name=u64, file=u64, start_line=u64)
    cdef (u64, u64, u64, u64) function_fields(self, u64 index) except *
    @cython.locals(table=Table)
    cdef int _add_entries(self, Reader entries) except -1
