cimport cython
ctypedef unsigned long long u64
from symbolizer.common.arrays cimport Numbering, Numbers
from symbolizer.index.functions cimport Functions
from symbolizer.index.tables cimport Tables

cdef u64 _USUAL_FUNCTIONS

@cython.final
cdef class Search:
    cdef readonly Numbers depths, firsts, function, lines
    cdef list _runs
    cdef Numbers _rows
    @cython.locals(owner=Tables, first=u64, count=u64)
    cdef int _find_rows(self, list tables, list counts, const u64[::1] addresses) except -1
    cpdef int read_frames(self) except -1
    @cython.locals(is_damaged=bint)
    cdef int _read_run(self, Tables tables, u64 first, u64 end) except -1
    cdef int _drop_damaged(self, Tables tables, u64 first, u64 end) except -1
    @cython.locals(tables=Tables, first=u64, end=u64, names=_Names)
    cpdef Functions read_names(self, object style, u64 most_bytes)
    cdef int _number_rows(self, Numbering rows, u64 first, u64 end) except -1

@cython.final
cdef class _Names:
    cdef Functions functions
    cdef bint _is_mangled, _is_short
    cdef Numbering _files
    cdef Numbers _string_of_file
    @cython.locals(name=u64, system_name=u64, file=u64)
    cdef u64 read_function(self, Tables tables, u64 run, u64 row) except? 0xFFFFFFFF
