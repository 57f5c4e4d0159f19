cimport cython
ctypedef unsigned long long u64
from stages.decode cimport Batch
from stages.resolve cimport Answers
from symbolizer.common.arrays cimport Numbers

cdef u64 _OUTCOMES

@cython.locals(cell=u64, cells=list, at=Py_ssize_t)
cpdef list count_outcomes(Batch batch, Answers answers)
cpdef u64 outcome(Batch batch, Answers answers, u64 location) except? 0xFFFFFFFF
