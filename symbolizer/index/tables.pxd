cimport cython
ctypedef unsigned long long u64
from symbolizer.common.arrays cimport Numbers
from symbolizer.common.strings cimport Strings

cdef u64 _ROW_COLUMNS, _CALLER_COLUMNS, _FUNCTION_COLUMNS, _FIRST_CALLER, _DEPTH, _SIZES, _START_LINE
cdef u64 _MAX_DEPTH, _LONGEST_STRING, _ALL_BITS

@cython.final
cdef class Tables:
    cdef readonly const unsigned int[::1] words
    cdef const unsigned char[::1] _strings
    cdef object _memory
    cdef u64 _strings_at
    cdef u64 functions, _base, _rows, _callers, _ranges, _string_bytes, _callers_at, _functions_at, _ranges_at
    @cython.locals(has_callers=bint)
    cdef int find_rows(self, const u64[::1] addresses, Numbers rows, Numbers depths, u64 first, u64 end) except -1
    cdef int list_frames(self, u64 row, u64 depth, Numbers frames, u64 at) except -1
    @cython.locals(total=u64, start=u64, size=u64)
    cdef u64 fetch_functions(self, u64[::1] functions, u64 first, u64 end) except? 0xFFFFFFFF
    cdef u64 start_line(self, u64 function) except? 0xFFFFFFFF
    @cython.locals(start=u64, size=u64)
    cdef u64 string_key(self, u64 function, u64 column) noexcept
    @cython.locals(start=u64, size=u64)
    cdef u64 add_string(self, u64 function, u64 column, Strings strings) except? 0xFFFFFFFF
    cpdef bint is_named(self, u64 address) except -1
    @cython.locals(depth=u64, first_caller=u64, function=u64)
    cpdef list names_at(self, u64 address)
    cpdef object function_start(self, u64 address)
    cdef inline (u64, u64) _span(self, u64 function, u64 column) noexcept
    cdef bytes _text(self, u64 function, u64 column)
    @cython.locals(found=u64)
    cdef u64 _search_one(self, u64 address, u64 column, u64 count) except? 0xFFFFFFFF
    cdef int _search(self, const u64[::1] addresses, Numbers found, u64 first, u64 end, u64 column, u64 count) except -1
