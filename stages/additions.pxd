cimport cython
ctypedef unsigned long long u64
from stages.decode cimport Batch
from stages.otlp.dictionary cimport Dictionary, Table
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbers
from symbolizer.index.functions cimport Functions

cdef u64 _FUNCTIONS, _STRINGS, _NAME, _SYSTEM_NAME, _FILE, _START_LINE, _LOW_32_BITS

@cython.final
cdef class Additions:
    cdef readonly Writer functions, strings
    cdef Functions _ours
    cdef bytes _texts
    cdef set _no_functions, _no_strings
    cdef Numbers _index_of_function, _index_of_string, _our_string
    cdef u64 _function_count, _string_count
    cdef u64 function_index(self, u64 ours) except? 0xFFFFFFFF
    cdef u64 _string_index(self, u64 ours) except? 0xFFFFFFFF
    cdef int _match_strings(self, const unsigned char[::1] message, Table table) except -1
    cdef int _match_functions(self, Dictionary dictionary) except -1
    @cython.locals(name=u64, system_name=u64, file=u64, start_line=u64)
    cdef int _match_function(self, u64 index, Dictionary dictionary) except -1
    cdef u64 _as_ours(self, u64 index) except? 0xFFFFFFFF

cdef u64 _skip(Writer writer, u64 tag, u64 index, set forbidden) except? 0xFFFFFFFF
