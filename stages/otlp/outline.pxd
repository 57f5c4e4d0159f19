cimport cython
ctypedef unsigned long long u64
from stages.wire.reader cimport Reader
from stages.wire.writer cimport Writer

cdef u64 _RESOURCES, _CHILDREN

@cython.locals(count=u64)
cdef u64 _count_below(Reader message, u64 levels) except? 0xFFFFFFFF
cdef tuple _split(Reader message)
cdef u64 _begin(Writer writer, u64 tag, bytes header) except? 0xFFFFFFFF
