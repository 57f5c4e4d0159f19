cimport cython
ctypedef unsigned long long u64
from stages.frames cimport Frames
from stages.otlp.dictionary cimport Dictionary
from stages.otlp.mappings cimport Attributes
from stages.wire.reader cimport Reader
from symbolizer.common.arrays cimport Numbers

cdef u64 _UNTYPED, _GO, _KERNEL, _KERNEL_BITS, _MAPPING_INDEX, _ADDRESS, _LINES, _ATTRIBUTES, _FUNCTION_INDEX, _LINE
cdef u64 _NAME, _SYSTEM_NAME, _START, _LIMIT, _FILE_OFFSET, _FILE_NAME
cdef int _NO_EXECUTABLE

@cython.final
cdef class Mapping:
    cdef readonly int executable
    cdef readonly u64 start, limit, file_offset, file_name
    cdef int read(self, Reader entry) except -1

@cython.final
cdef class Batch:
    cdef readonly bytes message
    cdef readonly Dictionary dictionary
    cdef readonly Frames frames
    cdef readonly list mappings, executables
    cdef readonly set kernels, dangling_functions
    cdef dict _names
    cpdef tuple sent_names(self, u64 location)

@cython.final
cdef class _Decoder:
    cdef Batch _batch
    cdef Dictionary _dictionary
    cdef Frames _frames
    cdef Attributes _attributes
    cdef Numbers _mapping_of
    cdef dict _positions
    cdef bint _kernel_frames
    cdef int read_locations(self) except -1
    @cython.locals(mapping=u64)
    cdef int _read_location(self, u64 index, Reader location) except -1
    @cython.locals(function=u64, has_number=bint)
    cdef int _read_line(self, u64 index, Reader line) except -1
    cdef bint _may_be_ours(self, u64 index, u64 kind) except -1
    cdef int _take(self, u64 index, u64 kind) except -1
    cdef int _add_mapping(self, u64 index) except -1
