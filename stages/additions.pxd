cimport cython
ctypedef unsigned long long u64
from stages.decode cimport Batch
from stages.frames cimport Frames
from stages.otlp.dictionary cimport Dictionary, Table
from stages.wire.writer cimport Writer
from symbolizer.common.arrays cimport Numbers
from symbolizer.index.functions cimport Functions

cdef u64 _FUNCTIONS, _STRINGS, _NAME, _SYSTEM_NAME, _FILE, _START_LINE, _LOW_32_BITS

@cython.final
cdef class Additions:
    cdef Writer _strings
    cdef Table _sent_functions
    cdef Functions _ours
    cdef bytes _texts
    cdef set _no_functions, _no_strings
    cdef Numbers _index_of_function, _index_of_string, _our_string, _our_function, _free
    cdef u64 _string_count, _reused
    cdef u64 function_index(self, u64 ours) except? 0xFFFFFFFF
    @cython.locals(ours=u64)
    cdef tuple tables(self)
    cdef u64 _next_place(self) except? 0xFFFFFFFF
    cdef int _write_function(self, Writer writer, u64 ours) except -1
    @cython.locals(index=u64)
    cdef int _find_free_places(self, Frames frames, bytearray improved) except -1
    cdef u64 _string_index(self, u64 ours) except? 0xFFFFFFFF
    cdef int _match_strings(self, const unsigned char[::1] message, Table table) except -1
    cdef int _match_functions(self, Dictionary dictionary) except -1
    @cython.locals(name=u64, system_name=u64, file=u64, start_line=u64)
    cdef int _match_function(self, u64 index, Dictionary dictionary) except -1
    cdef u64 _as_ours(self, u64 index) except? 0xFFFFFFFF

cdef bint _is_forbidden(u64 index, set forbidden) except -1
