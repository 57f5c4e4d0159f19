cimport cython
ctypedef unsigned long long u64
from stages.decode cimport Batch, Mapping
from symbolizer.common.arrays cimport Numbering, Numbers

cdef u64 _ALL_BITS

@cython.final
cdef class Wanted:
    cdef readonly list handles, counts
    cdef readonly u64[::1] addresses
    cdef readonly Numbers address_of
    cdef readonly unsigned char[::1] is_mismatched

@cython.final
cdef class _Translation:
    cdef object index
    cdef bint fits
    cdef u64 handle, mask, start, limit, bias

@cython.locals(mapping=Mapping, translation=_Translation)
cpdef Wanted deduplicate(Batch batch, object handles)
cdef u64 _ask(Batch batch, u64 location, _Translation translation, Numbering distinct) except? 0xFFFFFFFF
@cython.locals(handle=u64)
cdef int _group_by_handle(Wanted wanted, Numbering distinct) except -1
