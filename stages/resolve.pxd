cimport cython
ctypedef unsigned long long u64
from stages.deduplicate cimport Wanted
from symbolizer.common.arrays cimport Numbers
from symbolizer.index.functions cimport Functions
from symbolizer.index.search cimport Search

@cython.final
cdef class Answers:
    cdef readonly Wanted wanted
    cdef readonly Functions functions
    cdef readonly Numbers first, depth, function, line
    cpdef int give(self, u64 location, u64 function) except -1

cdef Numbers _for_each_location(Wanted wanted, Numbers by_address)
