cimport cython
ctypedef unsigned long long u64
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer

cdef u64 _LEN

@cython.locals(number=u64)
cdef bint _has(Reader message, tuple path, u64 depth, u64 tag) except -1
