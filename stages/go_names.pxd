cimport cython
ctypedef unsigned long long u64
from stages.decode cimport Batch
from stages.deduplicate cimport Wanted
from symbolizer.common.arrays cimport Numbers
from symbolizer.index.functions cimport Functions
from symbolizer.index.search cimport Search

cdef u64 _LOW_32_BITS

@cython.locals(agrees_with=Numbers, is_contradicted=bytearray, location=u64, address=u64, sent=u64, depth=u64, outermost=u64)
cpdef int drop_contradicted(Wanted wanted, Search search, Functions functions) except -1
@cython.locals(name=u64, _=u64)
cdef bint _is_spelt_alike(Batch batch, u64 sent, Functions functions, u64 ours) except -1
