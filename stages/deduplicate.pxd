cimport cython
ctypedef unsigned long long u64
from stages.decode cimport Batch, Mapping
from symbolizer.common.arrays cimport Numbering, Numbers

cdef u64 _ALL_BITS

@cython.final
cdef class Wanted:
    cdef readonly Batch batch
    cdef readonly list handles, counts
    cdef readonly set contradicted
    cdef list _ends
    cdef readonly u64[::1] addresses
    cdef readonly Numbers address_of
    cdef readonly unsigned char[::1] is_mismatched
    cpdef tuple place_of(self, u64 location)

@cython.final
cdef class _Translation:
    cdef object index, other_biases
    cdef bint fits, is_too_large
    cdef u64 handle, executable, mask, start, limit, bias
    cdef int set_bias(self, object bias) except -1

@cython.locals(mapping=Mapping, translation=_Translation)
cpdef Wanted deduplicate(Batch batch, object handles)
@cython.locals(translation=_Translation, location=u64)
cdef int _weigh_evidence(Batch batch, list translations) except -1
cdef u64 _ask(Batch batch, u64 location, _Translation translation, Numbering distinct) except? 0xFFFFFFFF
@cython.locals(handle=u64)
cdef int _group_by_handle(Wanted wanted, Numbering distinct) except -1
