cimport cython
ctypedef unsigned long long u64

cdef u64 _TAGS

@cython.final
cdef class Field:
    cdef public Shape inner
    cdef public bint is_entry, is_packed_varints, is_packed_words
    cdef public u64 table

@cython.final
cdef class Shape:
    cdef readonly str name
    cdef readonly list fields
    cdef public bint holds_values, holds_strings
    cpdef Field field(self, u64 tag)
